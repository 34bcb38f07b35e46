package limiter

import (
	"time"

	"github.com/hostpace/hostpace/internal/adapt"
	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/circuit"
	"github.com/hostpace/hostpace/internal/pace"
)

// attempts is a call that sees how each attempt ends, and may make another.
// Do and the transport share it: begin, send, end, then ask for the next.
type attempts struct {
	call
	guard    guard
	budget   attempt.Budget
	spared   int // refusals that were left to the learned pace
	bare503s bare503s
}

// sparedRefusals is how often a call is sent again with no backoff of its own
// while a learned pace spaces it. A lone worker that slept would idle the host.
const sparedRefusals = 2

// A verdict is what one attempt showed. The zero value is that it showed
// nothing, as after a cancel or a panic, and that there will be no other.
type verdict struct {
	pace.Result
	health circuit.Outcome
	err    error // of the attempt
	paced  bool  // a learned rate or cap will space the next

	throttled bool // a bare 503 that the learned limit explains
}

func (v *verdict) refused() bool { return v.Kind == adapt.Refused }

func (v *verdict) result() Result {
	switch {
	case v.Kind == adapt.Refused, v.Kind == adapt.Unavailable:
		return ResultRefusal
	case v.Kind == adapt.Accepted && v.err == nil:
		return ResultOK
	}
	return ResultError
}

// mark classes an attempt by an error that the user may have marked.
func (v *verdict) mark(err error) {
	switch kind, after := attempt.Inspect(err); kind {
	case attempt.Success:
		v.Kind, v.health = adapt.Accepted, circuit.Success
	case attempt.Permanent:
		v.health = circuit.Success
	case attempt.Throttled:
		v.Kind, v.Pause, v.health = adapt.Refused, min(after, pace.MaxPause), circuit.Success
	case attempt.Failure:
		v.Failed, v.health = true, circuit.Failure
		if circuit.DialFailed(err) {
			v.health = circuit.DialFailure
		}
	}
}

// gaveUp reports whether err is a nested call's WaitError, which has already
// waited all that it may and says nothing new of the host.
func gaveUp(err error) bool { return is[*WaitError](err) }

// begin waits until the breaker and the host both let an attempt go.
// After a nil error the caller owes an end.
func (a *attempts) begin(pass *pace.Pass) error {
	a.ask.Tracked = true
	for {
		if a.ctx.Err() != nil {
			return contextError(a.ctx)
		}
		if err := a.enterBreaker(); err != nil {
			return err
		}
		before := a.patience.Max
		if err := a.queue(pass); err != nil {
			a.report(circuit.Abandoned)
			return err
		}
		a.budget.Exclude(before - a.patience.Max)
		if a.breaker().Good(&a.guard.ticket) {
			return nil
		}
		pass.Done(&pace.Result{}) // the breaker opened while this call was queued
	}
}

// end tells the breaker and the host how an attempt went. The breaker hears
// first, so that the calls which the freed slot releases find it up to date.
func (a *attempts) end(pass *pace.Pass, v *verdict) {
	if v.health == circuit.Bare503 {
		a.bare503s.weigh(a.limiter.hosts.Now(), pass, v)
	}
	turn := a.report(v.health)
	change := pass.Done(&v.Result)
	a.result, v.paced = v.result(), change.Paced
	a.logTurn(turn) // only now, since a logger may panic or be slow
	if change.Paused > 0 {
		a.settings.Logger.Warn("host paused", a.where(change.Scope, "for", change.Paused)...)
	}
	if change.SlowedTo > 0 {
		a.settings.Logger.Info("host slowed", a.where(change.Scope, "rate", change.SlowedTo)...)
	}
}

func (a *attempts) where(scope string, more ...any) []any {
	if scope != "" {
		more = append([]any{"scope", scope}, more...)
	}
	return append([]any{"host", a.host.Key()}, more...)
}

// next says whether to try again after a refusal or failure, and how soon.
// With neither again nor an error, the caller gets the attempt's own result.
func (a *attempts) next(v *verdict) (delay time.Duration, again bool, err error) {
	if !v.refused() && !v.Failed {
		return 0, false, nil
	}
	a.lastErr = attempt.Unmarked(v.err)
	left, byDeadline := a.patience.Within(a.ctx)
	spare := v.paced && v.result() == ResultRefusal && a.spared < sparedRefusals
	if spare {
		a.spared++
	}
	// Throttling spends none of the retry time, though it obeys a count of retries.
	if v.Failed && (!v.throttled || a.settings.Retry.MaxRetries != 0) {
		delay, again = a.budget.Failed(attempt.Config(a.settings.Retry), a.limiter.hosts.Now())
		if spare {
			delay = 0
		}
		return delay, again && delay <= left, nil
	}
	a.lastStatus = v.Status
	if spare {
		return 0, true, nil
	}
	delay = a.budget.Refused(0)
	if delay <= v.Pause {
		a.budget.Exclude(-delay)
		return 0, true, nil // the queue does the waiting, and knows if it is too long
	}
	if delay > left {
		return 0, false, a.outOfTime(byDeadline, delay, "the server keeps refusing the call")
	}
	return delay, true, nil
}

// backOff waits for the attempt that next has promised.
func (a *attempts) backOff(delay time.Duration) error {
	a.host.Count(1, 0)
	a.tell(CallRetried, a.result, 0)
	return a.sleep(delay)
}
