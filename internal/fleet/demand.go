package fleet

import (
	"math"
	"time"

	"github.com/hostpace/hostpace/internal/meter"
)

const (
	demandMemory = time.Second // the time constant of the average
	demandMargin = 1.25        // so that uneven calls seldom wait
	costMemory   = 2 * time.Second

	// A process that has used up its share for this long asks for all it can get.
	starvedAfter = busyEvery / 2
)

// demand estimates how much of a limit the process could use. The zero value is idle.
type demand struct {
	tokens, seconds float64 // decaying sums
	at              time.Duration

	hungry      bool
	hungrySince time.Duration

	cost   int // the largest of late
	costAt time.Duration
}

func (d *demand) saw(now time.Duration, cost int) {
	if cost >= d.cost || now-d.costAt > costMemory {
		d.cost, d.costAt = cost, now
	}
}

// estimate takes in what was used since it was last called. Hungry means that a
// call is held back although the share is being spent.
func (d *demand) estimate(now time.Duration, used int, share float64, hungry bool) float64 {
	elapsed := max(now-d.at, 1).Seconds()
	decay := math.Exp(-elapsed / demandMemory.Seconds())
	d.tokens, d.seconds, d.at = d.tokens*decay+float64(used), d.seconds*decay+elapsed, now
	if hungry && !d.hungry {
		d.hungrySince = now
	}
	d.hungry = hungry

	cost := float64(max(d.cost, 1))
	// An average is slow to fall, and others may be waiting for the share.
	d.tokens = min(d.tokens, 2*(float64(used)+cost)/elapsed*d.seconds)
	rate := demandMargin*d.tokens/max(d.seconds, busyEvery.Seconds()) + cost
	switch {
	case !hungry:
		return rate
	case now-d.hungrySince >= starvedAfter:
		return meter.MaxCount
	}
	return max(rate, 2*share, cost/busyEvery.Seconds())
}
