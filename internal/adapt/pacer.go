package adapt

import "math"

const (
	// timerSlack is how late a timer may be, and have the time made up.
	timerSlack = 0.002
	// earlyShare is the part of a hold in which a refusal comes as a surprise.
	earlyShare = 0.75
	// expectShare is the part of a hold after which one refusal is believed all the same.
	expectShare = 0.25
	// carriedShare of the progress through a hold is kept after a surprise. With all
	// of it, the next probe would meet a server that a rival has just filled.
	carriedShare = 0.5
	// maxStep bounds what one call adds to the exponent past the hold, so that a
	// pace of one call a minute does not leap to a flood.
	maxStep = 0.7
	// maxExponent keeps the pace finite on a host whose limit is gone.
	maxExponent = 30
)

// A curve is how much faster than the estimate to go as a cycle ages: next to
// nothing during the hold, then exponentially more. That is the probe.
type curve struct {
	hold float64 // the age at which a refusal is expected
	push float64 // the extra rate at that age
	tau  float64 // its time constant
}

// pacer spaces calls evenly along a curve.
type pacer struct {
	curve
	next float64 // the earliest time of the next call
	// clock is the age on the curve. It runs while the pace holds calls back,
	// and backwards while they leave it unused, so low demand raises nothing.
	clock float64
	from  float64 // where it started
	idle  float64 // time left unused in this cycle
}

// early reports whether the probe has yet to begin.
func (p *pacer) early() bool { return p.clock < earlyShare*p.hold }

// expectant reports whether the pace has run for long enough to have filled the server.
func (p *pacer) expectant() bool { return !p.early() || p.clock >= p.from+expectShare*p.hold }

// overdue reports whether the probe has gone well past the expected refusal.
func (p *pacer) overdue() bool { return p.clock > p.hold+p.tau }

// extra is the rate to add to the estimate.
func (p *pacer) extra() float64 {
	return p.push * math.Exp(min((p.clock-p.hold)/p.tau, maxExponent))
}

// follow starts on a new curve. Surprises must not put off the probe for long, or
// noise could keep a low rate for ever, so after one it starts part of the way through the hold.
func (p *pacer) follow(next curve, surprised bool) {
	share := 0.0
	if surprised && p.hold > 0 {
		share = carriedShare * min(p.clock/p.hold, 1)
	}
	p.curve, p.clock, p.from = next, share*next.hold, share*next.hold
}

// age moves the clock for a call that leaves at a time, and returns its gain.
func (p *pacer) age(at, gap float64) float64 {
	if unused := at - p.next - timerSlack; unused > 0 {
		p.idle += unused
		p.rewind(unused)
		return 0
	}
	gain := min(gap, max(p.hold-p.clock, 0)+maxStep*p.tau)
	p.clock += gain
	return gain
}

func (p *pacer) rewind(d float64) { p.clock = max(p.clock-d, 0) }

// space puts a gap after a call that leaves at a time.
func (p *pacer) space(at, gap float64) { p.next = max(p.next, at-timerSlack) + gap }
