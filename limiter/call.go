package limiter

import (
	"context"
	"errors"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/circuit"
	"github.com/hostpace/hostpace/internal/pace"
)

// A call is one Wait, Do or request, through all its attempts.
// This file is how it waits, and how it gives up waiting.
type call struct {
	ctx      context.Context
	limiter  *Limiter
	settings *settings
	retry    *attempt.Config
	host     *pace.Host
	job      *Job     // that running out of MaxSleep aborts
	outer    *nest    // the enclosing Do on the same host
	account  *account // that the context names
	ask      pace.Call
	timeout  pace.Timeout // Max is what is left of MaxSleep

	maxSleep    time.Duration
	lastRefusal int    // its status
	lastBody    []byte // and the start of its body
	lastErr     error
	lastFailure int    // the status of the last response, if it was a failure
	result      Result // if the call were to end now
	progress
}

func (c *call) init(ctx context.Context, l *Limiter, s *settings, h *pace.Host, o *options, cost int) {
	c.ctx, c.limiter, c.settings, c.host = ctx, l, s, h
	c.ask.Cost, c.ask.Explain, c.timeout.Max = cost, s.observer != nil, s.MaxSleep
	c.maxSleep, c.retry = s.MaxSleep, (*attempt.Config)(&s.Retry)
	if o == nil {
		return
	}
	c.ask.Scope, c.ask.Urgent, c.account = o.scope, o.priority, o.account
	if o.retry != nil {
		c.retry = (*attempt.Config)(o.retry)
	}
	if o.hasMaxSleep {
		c.timeout.Max, c.maxSleep = o.maxSleep, o.maxSleep
	}
	if o.job != nil && o.job.limiter == l {
		c.ask.Flow = &o.job.flow
		if !o.ownMaxSleep {
			c.job = o.job
		}
	}
	c.outer = o.nest.find(l, h.Key())
	if c.outer != nil {
		c.ask.Outer = &c.outer.permit
	}
}

// queue waits for the host to admit one attempt, which is tracked if it brings a permit.
func (c *call) queue(permit *pace.Permit) (waited time.Duration, err error) {
	if err := validScope(c.ask.Scope); err != nil {
		return 0, ours(err)
	}
	waited, err = c.host.Wait(c.ctx, &c.ask, c.timeout, permit)
	c.timeout.Max -= waited
	c.noteWait(&c.throttled, waited)
	if err == nil || errors.Is(err, pace.ErrHeld) {
		return waited, err
	}
	if late, ok := errors.AsType[*pace.LateError](err); ok {
		c.host.Store(c.ctx.Done()) // the program may exit at this error, whichever call drew the pause
		if late.Cause.Kind == pace.Abandoned {
			return waited, c.waitError(circuit.ErrOpen, ResultBreakerOpen, late.RetryIn, whyLate(late))
		}
		return waited, c.outOfTime(late.ByDeadline, late.RetryIn, whyLate(late))
	}
	if errors.Is(err, pace.ErrCancelled) {
		return waited, contextError(c.ctx)
	}
	return waited, ours(inField(c.host.Key(), err))
}

// outOfTime gives the call up. Running out of MaxSleep aborts its job too,
// whereas a deadline or a MaxSleep of the call's own is the caller's business.
func (c *call) outOfTime(byDeadline bool, retryIn time.Duration, why string) error {
	if byDeadline {
		return c.waitError(context.DeadlineExceeded, ResultDeadline, retryIn, why)
	}
	err := c.waitError(ErrMaxSleep, ResultMaxSleep, retryIn, why)
	c.host.Count(pace.Totals{Aborted: 1})
	if c.job != nil && c.job.end(err) {
		c.settings.Logger.Error("job aborted", "host", err.Host, "job", c.job.flow.Name, "reason", why, "retry_at", err.RetryAt)
	}
	return err
}

func (c *call) waitError(cause error, result Result, retryIn time.Duration, why string) *WaitError {
	c.result = result
	return &WaitError{
		Host: c.host.Key(), RetryAt: time.Now().Add(retryIn), StatusCode: c.lastRefusal,
		cause: cause, why: why, last: c.lastErr, lastFailure: c.lastFailure, body: string(c.lastBody),
	}
}
