package limiter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/internal/pace"
)

// ErrMaxSleep matches the [*WaitError] of a call that would have waited longer
// than MaxSleep. If that was its job's MaxSleep, the job has been cancelled.
var ErrMaxSleep = errors.New("max sleep exceeded")

// A WaitError reports a call that was given up rather than kept waiting.
//
// It matches one of [ErrMaxSleep], [context.DeadlineExceeded] and
// [retry.ErrOpen], and also the error of the call's last attempt, if any.
type WaitError struct {
	Host       string
	RetryAt    time.Time // the earliest that it is worth trying again
	StatusCode int       // of the last refusal, if there was one

	cause       error
	why         string
	last        error
	lastFailure int
	body        string // a slice would make the type incomparable
}

// Body returns the first 4 KiB of the last refusal's body, where a server may say
// why it refuses. The error's text leaves it out, since it may hold secrets.
func (e *WaitError) Body() []byte { return append([]byte(nil), e.body...) }

func (e *WaitError) Error() string {
	var b strings.Builder
	b.WriteString("limiter: ")
	if e.Host != "" {
		b.WriteString(e.Host + ": ")
	}
	fmt.Fprintf(&b, "%v: %s", e.cause, e.why)
	if e.lastFailure != 0 {
		fmt.Fprintf(&b, " (last failed with status %d)", e.lastFailure)
	} else if e.StatusCode != 0 {
		fmt.Fprintf(&b, " (last refused with status %d)", e.StatusCode)
	}
	// Other errors are left out, since they may quote a URL.
	if op, ok := errors.AsType[*net.OpError](e.last); ok {
		fmt.Fprintf(&b, " (%v)", op)
	} else if dns, ok := errors.AsType[*net.DNSError](e.last); ok {
		fmt.Fprintf(&b, " (%v)", dns)
	}
	fmt.Fprintf(&b, "; try again at %s", e.RetryAt.UTC().Format(time.RFC3339))
	if e.Timeout() {
		b.WriteString("; the deadline is too near to wait, so raise or remove the client's Timeout or the context's deadline")
	}
	return b.String()
}

// Unwrap returns why the call was given up.
func (e *WaitError) Unwrap() error {
	if e.last == nil {
		return e.cause
	}
	return errors.Join(e.cause, e.last)
}

// Timeout reports whether the call's deadline was the cause, as [net.Error] asks.
func (e *WaitError) Timeout() bool { return errors.Is(e.cause, context.DeadlineExceeded) }

// RetryAfter returns the time left until RetryAt. It is always positive,
// since a reconciler reads zero as "never requeue".
func (e *WaitError) RetryAfter() time.Duration { return max(time.Until(e.RetryAt), time.Millisecond) }

// whyLate says what held a call back.
func whyLate(late *pace.LateError) string {
	limit, name := hostbucket.Limit(late.Limit), late.Cause.Name
	var what string
	switch late.Cause.Kind {
	case pace.HostLimit:
		what = fmt.Sprintf("the host's limit of %v", limit)
	case pace.JobLimit:
		what = fmt.Sprintf("the limit of %v set by job %.80q", limit, name)
	case pace.ScopeLimit:
		what = fmt.Sprintf("the limit of %v", limit)
	case pace.FleetLimit:
		what = "a limit shared with other processes"
	case pace.GlobalLimit:
		what = fmt.Sprintf("the global limit of %v", limit)
	case pace.Paused:
		what = "a pause that the server asked for"
	case pace.EmptyQuota:
		what = "a quota that is used up"
	case pace.LearnedRate:
		what = "the pace learned from the server's refusals"
	case pace.LearnedInFlight:
		what = "the number of calls in flight that the server is found to bear"
	case pace.InFlightCap:
		what = "the cap on calls in flight"
	case pace.UnreadBodies:
		return "deadlock: with HoldSlotUntilClose, every slot of Caps.InFlight is held by a response body that nobody reads"
	case pace.Abandoned:
		what = "refusals that have gone on for too long, and kept the workers from other calls"
	case pace.OtherCalls:
		what = "its turn"
	}
	if name != "" && late.Cause.Kind != pace.JobLimit {
		what += fmt.Sprintf(" in scope %.80q", name)
	}
	if late.Cause.Part != "" {
		what += " (" + late.Cause.Part + ")"
	}
	if late.Ahead > 0 {
		return fmt.Sprintf("too many calls are queued (%d) for %s", late.Ahead, what)
	}
	return "held by " + what
}
