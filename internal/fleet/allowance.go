package fleet

import (
	"time"

	"github.com/hostpace/hostpace/internal/meter"
)

// lateTimerCredit is how far a share may catch up. The ledger leaves room for it.
const lateTimerCredit = 10 * time.Millisecond

// A drip paces calls at a rate that keeps changing and may be zero. It has no
// burst, and a cost above 1 becomes debt.
type drip struct {
	rate   float64
	tokens float64
	at     time.Duration

	// These show whether the rate is being used, and are reset by each report.
	accrued, spilled float64
}

func (d *drip) advance(now time.Duration) {
	gain := d.rate * (now - d.at).Seconds()
	over := max(0, d.tokens+gain-1-d.rate*lateTimerCredit.Seconds())
	d.tokens, d.at = d.tokens+gain-over, now
	d.accrued, d.spilled = d.accrued+gain, d.spilled+over
}

func (d *drip) setRate(now time.Duration, rate float64) {
	d.advance(now)
	d.rate = rate
}

func (d *drip) readyAt() time.Duration {
	if d.tokens >= 1 {
		return d.at
	}
	return d.at + timeFor(1-d.tokens, d.rate)
}

func (d *drip) take(now time.Duration, cost int) {
	d.advance(now)
	d.tokens -= float64(cost)
}

// A lease is tokens that the ledger has set aside for a short while.
type lease struct {
	tokens, atOnce, taken int
	rate                  float64
	from, until           time.Duration
}

// readyAt is Never if the lease does not cover the call.
func (l *lease) readyAt(now time.Duration, cost int) time.Duration {
	if l.taken+cost > l.tokens || now >= l.until {
		return meter.Never
	}
	return l.tokenAt(l.taken + cost)
}

func (l *lease) tokenAt(n int) time.Duration {
	if n <= l.atOnce {
		return l.from
	}
	return l.from + timeFor(float64(n-l.atOnce), l.rate)
}

// timeFor returns how long it takes to gain some tokens, rounded up.
func timeFor(tokens, rate float64) time.Duration {
	return time.Duration(min(tokens/rate*1e9+1, float64(meter.Never)))
}
