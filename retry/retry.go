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
// If an error has several marks, the outermost counts.
//
// [Do] runs that loop for one call. A [Breaker] runs it for all the calls to one
// source, so that they wait out an outage together. Package limiter does both
// for each host, and paces the attempts too.
package retry

import (
	"context"
	"time"

	"github.com/hostpace/hostpace/backoff"
	"github.com/hostpace/hostpace/internal/attempt"
)

// NoRetries, as [Config.MaxRetries], hands back the first failure, and as
// [Config.MaxRefusals] the first refusal.
const NoRetries = -1

// Config says how failures are retried. The zero value retries for 30 s, with
// delays that start near 100 ms and double, and behind a breaker waits out an
// outage of 15 minutes. Refusals count only against MaxRefusals.
type Config struct {
	// Backoff spaces the retries.
	Backoff backoff.Policy
	// MaxTime is how long after the first failure the last retry may start.
	// Zero means 30 s, unless MaxRetries is set, which is then the only bound.
	MaxTime time.Duration
	// MaxRetries is how many tries may follow the first. Zero means as many as
	// MaxTime allows; for none, use NoRetries.
	MaxRetries int
	// MaxOutage is how long calls wait at a breaker for a source that has worked
	// and is now down. One that has never worked gets only the retry time.
	// Zero means 15 minutes, or the retry time if MaxTime, MaxRetries or any field
	// of the BreakerConfig is set. [Do] has no breaker, and ignores it.
	// A limiter also waits at least this long for a tenant or route that refuses every call.
	MaxOutage time.Duration
	// MaxRefusals is how many times a refused call is sent again. Zero means for as
	// long as it may wait. With NoRetries a limiter still slows down and pauses.
	MaxRefusals int
}

// Validate returns an error that begins with the name of the field at fault, or nil.
func (c Config) Validate() error { return attempt.Config(c).Validate() }

// Permanent marks err as not worth retrying, though the source is healthy: a
// missing document, say. The result reads and matches as err does. Nil stays nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return attempt.Mark(err, attempt.Answered, 0)
}

// Throttled marks err as a refusal: nothing was applied, and the source asks
// for a wait of after, or zero if it did not say. The result reads and matches
// as err does. It is a refusal even if err is nil.
func Throttled(err error, after time.Duration) error {
	return attempt.Mark(err, attempt.Refused, after)
}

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
	c := &call{ctx: ctx, fn: fn, cfg: attempt.Config(cfg), start: time.Now()}
	return c.run()
}
