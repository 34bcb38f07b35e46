package adapt

import "math"

const (
	// timerSlack is how late a timer may be, and have the time made up.
	timerSlack = 0.002
	// overdueAfter is how long past its hold a probe is plainly finding room,
	// in units of its slow time constant.
	overdueAfter = 1.0
	// maxStep bounds one call's growth of a probe's exponent, so that a pace
	// of one call a minute does not leap to a flood.
	maxStep = 0.7
	// maxExponent keeps a probe finite on a host whose limit is gone.
	maxExponent = 30
	// earlyShare is the part of a hold in which a refusal comes as a surprise.
	earlyShare = 0.6
)

// A curve is how much faster than the estimate to go as a cycle ages: next to
// nothing during the hold, then exponentially more. It grows slowly where a
// refusal is expected, to find the edge precisely, and fast once that is overdue.
type curve struct {
	hold       float64 // until the refusal is expected
	push       float64 // the extra rate at that time
	slow, fast float64 // time constants
}

// pacer spaces calls evenly along a curve.
type pacer struct {
	curve
	next float64 // the earliest time of the next call
	// clock is the age on the curve. It runs while the pace holds calls back,
	// and backwards while they leave it unused, so low demand raises nothing.
	clock float64
	idle  float64 // time left unused in this cycle
}

func (p *pacer) early() bool { return p.clock < earlyShare*p.hold }

func (p *pacer) overdueBy() float64 { return p.clock - p.hold - overdueAfter*p.slow }

// extra is the rate to add to the estimate.
func (p *pacer) extra() float64 {
	exponent := (p.clock - p.hold) / p.slow
	if late := p.overdueBy(); late > 0 {
		exponent = overdueAfter + late/p.fast
	}
	return p.push * math.Exp(min(exponent, maxExponent))
}

// age moves the clock for a call that leaves at a time, and returns its gain.
func (p *pacer) age(at, gap float64) float64 {
	if unused := at - p.next - timerSlack; unused > 0 {
		p.idle += unused
		p.rewind(unused)
		return 0
	}
	gain := min(gap, max(-p.overdueBy(), 0)+maxStep*p.fast)
	p.clock += gain
	return gain
}

func (p *pacer) rewind(d float64) { p.clock = max(p.clock-d, 0) }

// space puts a gap after a call that leaves at a time.
func (p *pacer) space(at, gap float64) { p.next = max(p.next, at-timerSlack) + gap }
