package attempt

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/hostpace/hostpace/internal/quota"
)

// A Kind is what an attempt showed of its host.
type Kind uint8

const (
	// Abandoned showed nothing: the caller cancelled, panicked or was at fault.
	Abandoned Kind = iota
	// Answered is any final answer, a "not found" as much as a success.
	Answered
	// Refused is a "slow down": nothing was applied, and the host wants less.
	Refused
	// Unavailable is a bare 503, which may be a limit, an outage or one bad request.
	Unavailable
	// Failed is something that broke. The call may or may not have been applied.
	Failed
	// Unreached is a failure before anything was sent, such as a failed dial.
	Unreached
)

// Refusal reports whether the kind is, or may be, a limit's doing.
func (k Kind) Refusal() bool { return k == Refused || k == Unavailable }

// Alive reports whether the kind shows its host to be up, as a refusal also does.
func (k Kind) Alive() bool { return k == Answered || k == Refused }

// Failure reports whether the kind is, or may be, a fault.
func (k Kind) Failure() bool { return k >= Unavailable }

// StatusUnavailable is HTTP 503. Programs with no HTTP link this package, so it cannot ask net/http.
const StatusUnavailable = 503

// An Outcome is what one attempt showed. Once its adapter has made it, nobody
// changes it. The zero value is an abandoned attempt.
type Outcome struct {
	Kind   Kind
	Err    error         // of the attempt, if it has one
	Status int           // of the response, if there was one
	Wait   time.Duration // that the server, or the error, asked for
	Quota  quota.Report

	Stalled time.Duration // of silence that ended the attempt, and that the default retry time leaves out

	Idempotent bool // the call does no harm if it is applied twice
	Final      bool // the call cannot be sent again, whatever its kind
}

// OfCall is the outcome of a user's function that was called with ctx.
func OfCall(ctx context.Context, err error) Outcome {
	o := Outcome{Err: err, Idempotent: true}
	if o.Kind, o.Wait = Classify(err); o.Kind.Failure() && ctx.Err() != nil {
		o.Kind = Abandoned
	}
	return o
}

// Classify returns the kind of an error that the user may have marked, and the
// wait that it asks for. Of several marks, the outermost counts.
func Classify(err error) (Kind, time.Duration) {
	if err == nil {
		return Answered, 0
	}
	if m, ok := errors.AsType[*mark](err); ok && m.kind != Failed {
		return m.kind, m.wait
	}
	if t, ok := errors.AsType[timed](err); ok {
		return Failed, t.RetryAfter()
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return Unreached, 0
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return Unreached, 0
	}
	return Failed, 0
}

// timed is a failure that says for how long another attempt would be in vain.
type timed interface {
	error
	RetryAfter() time.Duration
}

// mark gives an error a Kind, and changes neither its text nor what it matches.
type mark struct {
	err  error
	kind Kind
	wait time.Duration
}

func (m *mark) Error() string {
	if m.err == nil {
		return "throttled"
	}
	return m.err.Error()
}

func (m *mark) Unwrap() error { return m.err }

// Mark has Classify take err for a kind, with a wait.
func Mark(err error, kind Kind, wait time.Duration) error { return &mark{err, kind, max(wait, 0)} }

// Unmarked hides err's marks from Classify, for an error that has been acted on
// and is now only being quoted. It still matches all that it did.
func Unmarked(err error) error {
	if _, marked := errors.AsType[*mark](err); marked {
		return &mark{err: err, kind: Failed}
	}
	return err
}
