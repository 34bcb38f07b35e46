package pace

import (
	"math"
	"time"
)

const (
	// MaxPause is the longest that a server can stop us for at a time.
	MaxPause = 24 * time.Hour

	// A pause ends in a ramp, so that those who waited do not all arrive at once.
	// Calls start at most rampGap apart, and the gap halves every rampHalfLife.
	rampGap      = 50 * time.Millisecond
	rampHalfLife = 200 * time.Millisecond
	rampLength   = 12 * rampHalfLife

	// rampCredit keeps a late timer from slowing a ramp whose gaps are tiny.
	rampCredit = 2 * time.Millisecond
)

// A pause is a Retry-After being obeyed. The zero value is none.
type pause struct {
	until time.Duration
	next  time.Duration // the earliest next call
	gap   time.Duration
}

// extend never shortens the pause. perSecond is the pace that would follow it
// anyway, if one is known: the ramp need not be slower than that.
func (p *pause) extend(until time.Duration, perSecond float64) {
	if until > p.until {
		*p = pause{until: until, next: until, gap: rampGap}
		if perSecond*rampGap.Seconds() > 1 {
			p.gap = time.Duration(float64(time.Second) / perSecond)
		}
	}
}

func (p *pause) active(now time.Duration) bool { return p.until > 0 && now < p.until+rampLength }

// take spaces the next call, and reports whether this one is the first since the pause.
func (p *pause) take(now time.Duration) (first bool) {
	if !p.active(now) {
		return false
	}
	first = p.next == p.until
	halvings := float64(now-p.until) / float64(rampHalfLife)
	p.next = max(p.next, now-rampCredit) + time.Duration(float64(p.gap)*math.Exp2(-halvings)) + 1
	return first
}

// readyAt spares a prepaid call the ramp, which its outer call has been through.
func (p *pause) readyAt(c *Call) time.Duration {
	if c.prepaid && c.scopeCost == 0 {
		return p.until
	}
	return p.next
}
