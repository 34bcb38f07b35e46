package limiter

import (
	"errors"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/logbook"
	"github.com/hostpace/hostpace/internal/pace"
	"github.com/hostpace/hostpace/internal/part"
)

// attempts is a call that sees how each attempt ends, and may make another. It is
// the limiter's attempt.Pacer: it takes each attempt through the breaker and the
// host's queue, and applies what is decided about it. Do and the transport share it.
type attempts struct {
	call
	loop       attempt.Loop
	guard      guard
	permit     *pace.Permit // for the next attempt
	idempotent bool         // by its method, or because the user says so
	keepSlot   bool         // past the end of this attempt
	refusals   pace.Refusals
	subject    logbook.Subject // of the last attempt
	traits     part.Traits     // once described is set
	described  bool
}

// An adapter embeds attempts, and adds what it takes to send one kind of call.
type adapter interface {
	attempt.Pacer
	attempt.Sender
}

// run makes the call's attempts. With a nil error, the caller gets the result of the last.
func (a *attempts) run(s adapter) error {
	a.ask.Refusals, a.ask.MaxOutage = &a.refusals, a.retry.MaxOutage
	if a.retry != (*attempt.Config)(&a.settings.Retry) {
		if err := a.retry.Validate(); err != nil {
			return ours(inField("WithRetry", err))
		}
	}
	a.initGuard()
	if a.settings.observer != nil {
		defer a.tellEnd(a.tellStart())
	}
	return a.loop.Run(a.retry, s, s)
}

// describeCaller begins the call's traits. The account counts unless the context names one.
func (a *attempts) describeCaller(account uint64) {
	if a.account != nil {
		account = a.account.digest
	}
	a.traits.SetCaller(a.ask.Scope, account)
	a.traits.Cost, a.described = a.ask.Cost, true
}

func (a *attempts) Now() time.Duration { return a.limiter.hosts.Now() }

func (a *attempts) Acquire() (queued time.Duration, err error) {
	for urgent := a.ask.Urgent; a.ctx.Err() == nil; {
		probe, behindProbe, err := a.enterBreaker()
		if err != nil {
			return 0, err
		}
		a.ask.Urgent = urgent || probe
		waited, err := a.queue(a.permit)
		a.ask.Urgent = urgent
		switch queued += behindProbe + waited; {
		case err == nil && a.breaker().Send(&a.guard.Call):
			return queued, nil
		case err == nil: // the breaker opened at this very moment
			a.permit.Done(&attempt.Outcome{}, &attempt.Effects{}, false)
		case !errors.Is(err, pace.ErrHeld):
			a.breaker().Withdraw(&a.guard.Call)
			return 0, err
		}
	}
	a.breaker().Withdraw(&a.guard.Call)
	return 0, contextError(a.ctx)
}

func (a *attempts) Evidence(o *attempt.Outcome) (ev attempt.Evidence) {
	if o.Kind.Refusal() || o.Kind == attempt.Failed {
		ev = a.permit.Evidence(o)
	}
	ev.Outage = a.assess(o)
	return ev
}

// Release tells the breaker first, so that the calls which the freed slot lets go
// find it up to date. It logs last, since a logger may panic or be slow.
func (a *attempts) Release(o *attempt.Outcome, e *attempt.Effects) {
	transitions := a.report(o, e)
	change := a.permit.Done(o, e, a.keepSlot)
	if change.Store {
		a.host.Store(a.ctx.Done())
	}
	a.remember(o)
	a.logBreaker(transitions)
	a.logChange(&change)
}

// remember keeps what events and errors will say of an attempt.
func (a *attempts) remember(o *attempt.Outcome) {
	switch {
	case o.Kind == attempt.Answered && o.Err == nil:
		a.result = ResultOK
		return
	case o.Kind.Refusal():
		a.result, a.lastRefusal = ResultRefusal, o.Status
	default:
		a.result = ResultError
	}
	if a.lastErr, a.lastFailure = attempt.Unmarked(o.Err), 0; o.Kind.Failure() {
		a.lastFailure = o.Status
	}
}

// Affords hands back a failure, whose result says more than a WaitError would.
func (a *attempts) Affords(last *attempt.Outcome, delay time.Duration) error {
	left, byDeadline := a.timeout.Within(a.ctx)
	switch {
	case delay <= max(left, 0):
		return nil
	case last.Kind.Failure():
		return attempt.ErrHandBack
	}
	return a.outOfTime(byDeadline, delay, "the server keeps refusing the call")
}

func (a *attempts) BackOff(delay time.Duration) error {
	a.host.Count(pace.Totals{Retried: 1})
	a.tell(CallRetried, a.result, delay)
	a.resends++
	a.logLongRun(delay)
	if a.timeout.Max -= delay; !attempt.Sleep(a.ctx, delay) {
		return contextError(a.ctx)
	}
	return nil
}

// gaveUp reports whether err is a nested call's WaitError, which has already
// waited all that it may and says nothing new of the host.
func gaveUp(err error) bool { return is[*WaitError](err) }
