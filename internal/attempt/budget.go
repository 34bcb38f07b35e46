package attempt

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/hostpace/hostpace/backoff"
)

// NoRetries is the MaxRetries that retries no failure.
const NoRetries = -1

const defaultMaxTime = 30 * time.Second

// Config has the fields of retry.Config, which converts to it and documents them.
type Config struct {
	Backoff    backoff.Policy
	MaxTime    time.Duration
	MaxRetries int
}

// Validate returns an error that begins with the name of the field at fault.
func (c Config) Validate() error {
	switch b := c.Backoff; {
	case b.Initial < 0:
		return fmt.Errorf("Backoff.Initial is %v: it must not be negative", b.Initial)
	case b.Max < 0:
		return fmt.Errorf("Backoff.Max is %v: it must not be negative", b.Max)
	case b.Max > 0 && b.Max < b.Initial:
		return fmt.Errorf("Backoff.Max is %v: it must not be below Backoff.Initial, %v", b.Max, b.Initial)
	case c.MaxTime < 0:
		return fmt.Errorf("MaxTime is %v: it must not be negative", c.MaxTime)
	case c.MaxRetries < NoRetries:
		return fmt.Errorf("MaxRetries is %d: it must be a count, 0 for no limit by count, or -1 for no retries", c.MaxRetries)
	}
	return nil
}

// Patience is how old an outage a caller with this Config waits out at an open
// breaker: about as long as it would have gone on retrying.
func (c Config) Patience() time.Duration {
	switch {
	case c.MaxRetries == NoRetries:
		return 0
	case c.MaxTime > 0:
		return c.MaxTime
	case c.MaxRetries == 0:
		return defaultMaxTime
	}
	// Delays double, so together they come to about one more.
	return c.Backoff.Delay(c.MaxRetries)
}

// A Budget is what one call has spent on trying again. The zero value has
// spent nothing.
type Budget struct {
	failures, refusals int
	since              time.Duration // the first failure, moved on by the time that does not count
}

// Failed records a failure, and says whether to try again and after how long.
// The last delay is cut short, so that the last try comes as the time runs out.
func (b *Budget) Failed(c Config, now time.Duration) (delay time.Duration, again bool) {
	retries := b.failures
	if b.failures++; retries == 0 {
		b.since = now
	}
	if c.MaxRetries != 0 && retries >= c.MaxRetries {
		return 0, false
	}
	left := b.Left(c, now)
	if left <= 0 {
		return 0, false
	}
	return min(c.Backoff.Delay(retries), left), true
}

// Left returns what remains of the retry time, once a failure has started it.
func (b *Budget) Left(c Config, now time.Duration) time.Duration {
	if c.MaxTime == 0 && c.MaxRetries > 0 {
		return math.MaxInt64
	}
	return cmp.Or(c.MaxTime, defaultMaxTime) - (now - b.since)
}

// Refused records a refusal that asked for a wait of after, and returns how
// long to back off. That wait is no part of the retry time.
func (b *Budget) Refused(after time.Duration) time.Duration {
	delay := max(after, backoff.Policy{}.Delay(b.refusals))
	b.refusals++
	b.Exclude(delay)
	return delay
}

// Exclude takes d, which the call spent in a queue, out of its retry time.
func (b *Budget) Exclude(d time.Duration) { b.since += d }
