package circuit

import (
	"context"
	"errors"
	"net"

	"github.com/hostpace/hostpace/internal/attempt"
)

// Outcome is what one attempt showed of its host.
type Outcome uint8

const (
	// Abandoned showed nothing: it was cancelled, panicked or was never sent.
	Abandoned Outcome = iota
	// Success showed the host alive, as a refusal or a permanent error also does.
	Success
	// Failure may be the request's own fault, so it counts once for each call.
	Failure
	// DialFailure cannot be the request's fault, so it counts each time.
	DialFailure
	// Bare503 is a Failure that may be throttling, so it can open the circuit
	// only after a second without a success.
	Bare503
)

// OutcomeOf judges the error of a function that was called with ctx.
func OutcomeOf(ctx context.Context, err error) Outcome {
	if kind, _ := attempt.Inspect(err); kind != attempt.Failure {
		return Success
	}
	if ctx.Err() != nil {
		return Abandoned
	}
	if DialFailed(err) {
		return DialFailure
	}
	return Failure
}

// DialFailed reports whether err says that no connection was made.
func DialFailed(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && (op.Op == "dial" || op.Op == "proxyconnect")
}
