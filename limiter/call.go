package limiter

import (
	"context"
	"errors"
	"time"

	"github.com/hostpace/hostpace/internal/pace"
)

// A call is one Wait, Do or request, through all its attempts.
// This file is how it waits, and how it gives up waiting.
type call struct {
	ctx      context.Context
	limiter  *Limiter
	settings *settings
	host     *pace.Host
	job      *Job
	outer    *nest // the enclosing Do on the same host
	ask      pace.Call
	patience pace.Patience // Max is what is left of MaxSleep

	lastStatus  int // of the last refusal
	lastErr     error
	lastFailure int           // the status of the last response, if it was a failure
	throttled   time.Duration // in the queue, and not yet told to the observer
	result      Result        // if the call were to end now
}

func (c *call) init(ctx context.Context, l *Limiter, s *settings, h *pace.Host, o *options, cost int) {
	c.ctx, c.limiter, c.settings, c.host = ctx, l, s, h
	c.ask.Cost, c.patience.Max = cost, s.MaxSleep
	if o == nil {
		return
	}
	c.ask.Scope, c.ask.Urgent = o.scope, o.priority
	if o.hasMaxSleep {
		c.patience.Max = o.maxSleep
	}
	if o.job != nil && o.job.limiter == l {
		c.job, c.ask.Party = o.job, &o.job.party
	}
	c.outer = o.nest.find(l, h.Key())
	if c.outer != nil {
		c.ask.Outer = &c.outer.pass
	}
}

// queue waits for the host to admit one attempt.
func (c *call) queue(pass *pace.Pass) error {
	if err := validScope(c.ask.Scope); err != nil {
		return ours(err)
	}
	waited, err := c.host.Wait(c.ctx, &c.ask, c.patience, pass)
	if waited > 0 {
		c.patience.Max -= waited
		c.throttled += waited
	}
	if err == nil {
		return nil
	}
	if late, ok := errors.AsType[*pace.LateError](err); ok {
		return c.outOfTime(late.ByDeadline, late.RetryIn, whyLate(late))
	}
	if errors.Is(err, pace.ErrCancelled) {
		return contextError(c.ctx)
	}
	return ours(inField(c.host.Key(), err))
}

// sleep waits between two attempts, for a time that is known to fit.
func (c *call) sleep(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	c.patience.Max -= d
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-c.ctx.Done():
		return contextError(c.ctx)
	}
}

// outOfTime gives the call up. Running out of MaxSleep aborts its job too,
// whereas a deadline is the caller's own business.
func (c *call) outOfTime(byDeadline bool, retryIn time.Duration, why string) error {
	if byDeadline {
		return c.waitError(context.DeadlineExceeded, ResultDeadline, retryIn, why)
	}
	err := c.waitError(ErrMaxSleep, ResultMaxSleep, retryIn, why)
	c.host.Count(0, 1)
	if c.job != nil && c.job.end(err) {
		c.settings.Logger.Error("job aborted", "host", err.Host, "job", c.job.party.Name, "reason", why, "retry_at", err.RetryAt)
	}
	return err
}

func (c *call) waitError(cause error, result Result, retryIn time.Duration, why string) *WaitError {
	c.result = result
	return &WaitError{
		Host: c.host.Key(), RetryAt: time.Now().Add(retryIn), StatusCode: c.lastStatus,
		cause: cause, why: why, last: c.lastErr, lastFailure: c.lastFailure,
	}
}
