// Package backoff says how long to wait before trying again.
//
// [Policy] is the arithmetic, for callers that count their own attempts.
// [PerKey] counts them for each item of a work queue. Neither sleeps: package
// retry has the loop.
package backoff

import (
	"math/rand/v2"
	"time"
)

const (
	defaultInitial = 100 * time.Millisecond
	defaultMax     = 30 * time.Second
)

// A Policy is a jittered exponential backoff: a ceiling starts at Initial and
// doubles up to Max, and each delay is drawn from the upper half below it, so
// that clients which failed together do not come back together.
//
// The zero value is 100 ms doubling to 30 s. A Policy holds no state, and may
// be shared freely.
type Policy struct {
	// Initial is the ceiling of the first delay. Zero or less means 100 ms.
	Initial time.Duration
	// Max is the ceiling of every delay. Zero or less means 30 s, or Initial
	// if that is longer.
	Max time.Duration
}

// Delay returns the wait before a retry, of which the first is attempt 0.
// The result is in (0, Max] for any attempt, however large.
func (p Policy) Delay(attempt int) time.Duration {
	ceiling := p.ceiling(max(attempt, 0))
	return ceiling - rand.N(ceiling/2+1)
}

func (p Policy) ceiling(attempt int) time.Duration {
	if p.Initial <= 0 {
		p.Initial = defaultInitial
	}
	if p.Max <= 0 {
		p.Max = max(defaultMax, p.Initial)
	}
	// Shifting Max down cannot overflow, as shifting Initial up would.
	if p.Initial > p.Max>>attempt {
		return p.Max
	}
	return p.Initial << attempt
}
