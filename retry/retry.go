// Package retry tries a call again when it fails, and stops calling a source
// that keeps failing. It knows nothing of HTTP.
//
// An attempt ends in one of four ways, told apart by the error it returns:
//
//   - nil is success.
//   - [Permanent] marks an error that another try would only repeat.
//   - [Throttled] marks a refusal: the source is healthy, and wants less.
//   - Any other error is a failure, and is retried.
//
// [Do] runs that loop for one call. A [Breaker] runs it for all the calls to one
// source, so that they wait out an outage together. Package limiter does both
// for each host, and paces the attempts too.
package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hostpace/hostpace/backoff"
	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/circuit"
)

// NoRetries, as [Config.MaxRetries], hands back the first failure.
const NoRetries = attempt.NoRetries

// maxThrottled bounds one call's waits after refusals. It outlasts an hourly quota.
const maxThrottled = 90 * time.Minute

// Config says how failures are retried. The zero value retries for 30 s, with
// delays that start near 100 ms and double. Refusals count against neither bound.
type Config struct {
	// Backoff spaces the retries.
	Backoff backoff.Policy
	// MaxTime is how long after the first failure the last retry may start.
	// Zero means 30 s, unless MaxRetries is set, which is then the only bound.
	MaxTime time.Duration
	// MaxRetries is how many tries may follow the first. Zero means as many as
	// MaxTime allows; for none, use NoRetries.
	MaxRetries int
}

// Validate returns an error that begins with the name of the field at fault, or nil.
func (c Config) Validate() error { return attempt.Config(c).Validate() }

// Permanent marks err as not worth retrying, though the source is healthy: a
// missing document, say. The result reads and matches as err does. Nil stays nil.
func Permanent(err error) error { return attempt.MarkPermanent(err) }

// Throttled marks err as a refusal: nothing was applied, and the source asks
// for a wait of after, or zero if it did not say. The result reads and matches
// as err does. It is a refusal even if err is nil.
func Throttled(err error, after time.Duration) error { return attempt.MarkThrottled(err, after) }

// Do calls fn until it succeeds, returns a [Permanent] error, or has failed for
// as long as cfg allows, and returns fn's last error. Refusals are waited out
// for up to 90 minutes in all.
//
// A failure with a method RetryAfter() time.Duration, as a limiter's WaitError
// has, is retried no sooner than that. If that is past the retry time, or over
// 90 minutes away, it is returned at once.
//
// When ctx ends, or its deadline would pass during the next wait, Do returns at
// once with an error that matches both the context's error and fn's last.
func Do(ctx context.Context, cfg Config, fn func(context.Context) error) error {
	return run(ctx, cfg, nil, time.Now(), fn)
}

// run is Do behind a breaker, which may be nil, on a clock that began at start.
func run(ctx context.Context, cfg Config, b *circuit.Breaker, start time.Time, fn func(context.Context) error) error {
	if err := cfg.Validate(); err != nil {
		return fmt.Errorf("retry: Config.%w", err)
	}
	var (
		rules     = attempt.Config(cfg)
		budget    attempt.Budget
		ticket    circuit.Ticket
		throttled time.Duration
		last      error
	)
	latest := circuit.Forever
	if deadline, ok := ctx.Deadline(); ok {
		latest = deadline.Sub(start)
	}
	defer b.Report(&ticket, circuit.Abandoned) // in case fn panics as the probe

	for ctx.Err() == nil {
		if err := b.Enter(ctx, &ticket, rules.Patience(), latest); err != nil {
			return stopped(err, last)
		}
		last = fn(ctx)
		b.Report(&ticket, circuit.OutcomeOf(ctx, last))

		var delay time.Duration
		again := false
		switch kind, after := attempt.Inspect(last); kind {
		case attempt.Success, attempt.Permanent:
			return last
		case attempt.Throttled:
			delay = budget.Refused(after)
			throttled = circuit.Add(throttled, delay)
			again = throttled <= maxThrottled
		case attempt.Failure:
			now := time.Since(start)
			delay, again = budget.Failed(rules, now)
			if soonest := retryAfter(last); soonest > delay {
				delay, again = soonest, again && soonest <= min(budget.Left(rules, now), maxThrottled)
			}
		}
		if ctx.Err() != nil {
			break
		}
		if !again {
			return last
		}
		if circuit.Add(time.Since(start), delay) > latest {
			return stopped(context.DeadlineExceeded, last)
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return stopped(ctx.Err(), last)
}

// retryAfter returns how long err says that another try would be in vain, or zero.
func retryAfter(err error) time.Duration {
	type timed interface {
		error
		RetryAfter() time.Duration
	}
	if t, ok := errors.AsType[timed](err); ok {
		return t.RetryAfter()
	}
	return 0
}

// stopped is the error of a call that reason ended, after last if it was ever tried.
func stopped(reason, last error) error {
	switch {
	case last == nil:
		return reason
	case errors.Is(last, reason):
		return last
	}
	return fmt.Errorf("%w; last attempt: %w", reason, last)
}
