// Package meter says when a limit lets the next call go.
//
// Everything here is a pure state machine: the caller holds the lock and passes
// now, a duration since its own start, which must never run backwards.
package meter

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"
)

const (
	// MaxCount bounds every count, rate, burst and cost.
	MaxCount = 1_000_000_000

	// Never is later than any time that matters, and small enough to add to one.
	Never = 100 * 365 * 24 * time.Hour

	// A period longer than this is a quota, to be spent as the caller likes.
	longestPacedPeriod = time.Minute

	// lateTimerCredit is how far a Per limit may catch up after a late timer.
	// It is paid for from the rate, so short periods get at most a hundredth.
	lateTimerCredit = 2 * time.Millisecond
)

type kind uint8

const (
	none kind = iota
	window
	bucket
)

// Limit is the representation behind hostbucket.Limit. The zero value is no limit.
type Limit struct {
	kind   kind
	count  float64 // calls a period for a window, calls a second for a bucket
	period time.Duration
	burst  int
}

// Per is at most n in any period.
func Per(n int, period time.Duration) Limit {
	l := Limit{kind: window, count: float64(n), period: period, burst: 1}
	if period > longestPacedPeriod {
		l.burst = n
	}
	return l
}

// Rate is a token bucket.
func Rate(r rate.Limit, burst int) Limit {
	if r >= rate.Inf {
		return Limit{kind: bucket, count: float64(rate.Inf)}
	}
	return Limit{kind: bucket, count: float64(r), burst: burst}
}

// WithBurst lets n go back to back.
func (l Limit) WithBurst(n int) Limit {
	switch l.kind {
	case window:
		l.burst = min(n, int(l.count))
	case bucket:
		return Rate(rate.Limit(l.count), n)
	}
	return l
}

// Window returns the arguments of Per, and false for any other limit.
func (l Limit) Window() (n int, period time.Duration, ok bool) {
	if l.kind != window {
		return 0, 0, false
	}
	return int(l.count), l.period, true
}

// Burst is how many may go back to back.
func (l Limit) Burst() int { return l.burst }

// PerSecond is the rate in the long run.
func (l Limit) PerSecond() float64 {
	if l.kind == window {
		return l.count / l.period.Seconds()
	}
	return l.count
}

// Binds reports whether the limit can hold a call back at all.
func (l Limit) Binds() bool { return l.kind != none && l.count != float64(rate.Inf) }

// Validate names the field that makes the limit unusable.
func (l Limit) Validate() error {
	inRange := l.count > 0 && l.count <= MaxCount // false for NaN
	switch {
	case !l.Binds():
		return nil
	case l.kind == bucket && !inRange:
		return fmt.Errorf("rate must be above 0 and at most 1e9, not %v", l.count)
	case !inRange:
		return fmt.Errorf("count n must be above 0 and at most 1e9, not %.0f", l.count)
	case l.kind == window && (l.period <= 0 || l.period > Never):
		return fmt.Errorf("period must be above 0 and at most 100 years, not %v", l.period)
	case l.burst <= 0 || l.burst > MaxCount:
		return fmt.Errorf("burst must be above 0 and at most 1e9, not %d", l.burst)
	}
	return nil
}

// ValidateCost checks what one call counts as.
func ValidateCost(cost int) error {
	if cost < 0 || cost > MaxCount {
		return costError(cost)
	}
	return nil
}

func costError(cost int) error { return fmt.Errorf("cost must be from 0 to 1e9, not %d", cost) }

// isQuota reports whether the whole of a long period's count may go at once.
func (l Limit) isQuota() bool { return l.period > longestPacedPeriod && l.burst == int(l.count) }

// refill returns the token rate that enforces l, and how early a call may go.
func (l Limit) refill() (perSecond rate.Limit, credit time.Duration) {
	if l.kind == bucket || l.count == 1 {
		return rate.Limit(l.PerSecond()), 0
	}
	credit = min(lateTimerCredit, l.period/100)
	if l.burst == 1 {
		// No log guards the ceiling, so the rate has to leave room for the credit.
		return rate.Limit(l.count / (l.period + credit).Seconds()), credit
	}
	inBurst := duration(float64(l.burst-1) / l.PerSecond())
	return rate.Limit(l.PerSecond()), max(0, credit-inBurst)
}

// duration converts seconds to the nearest nanosecond, without overflow.
func duration(seconds float64) time.Duration {
	return time.Duration(min(max(seconds*1e9+0.5, 0), float64(Never)))
}
