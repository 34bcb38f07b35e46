package adapt

import "math"

const (
	// The search after the first cycle starts searchPush above the guess, or a
	// call a second. It grows with a time constant of searchShare of the guess's
	// own time, between searchTrips round trips and maxSearch.
	searchPush  = 1.0
	searchShare = 0.66
	searchTrips = 3.0
	maxSearch   = 3.0
	// After a Retry-After the guess is far too low as a rule, and these hold instead.
	pausedShare     = 0.5
	maxPausedSearch = 1.0

	// A hold is holdTrust times the trust in the rate, within these bounds.
	holdTrust    = 4.5
	minHoldCalls = 20.0
	minHoldTrips = 6.0
	holdCalls    = 200.0 // about one call in so many is refused
	holdTrips    = 30.0  // a probe costs a round trip's worth of its excess
	fastHostHold = 0.7   // a fast host is probed no more often than this
	slowHostHold = 40.0  // and a slow one at least so often

	// slowShare is a curve's slow time constant, as a share of its hold.
	slowShare = 0.15
	// A probe has sent pushCalls too many by the end of the hold, besides making up for the rest.
	pushCalls = 1.3
	// dipPush is added to the push, as a share of the way back to the peak.
	dipPush = 0.025
	// The fast time constant is the longest of fastTrips round trips, fastCalls
	// gaps, and fastMemories of the time that the server takes to drain.
	fastTrips    = 10.0
	fastCalls    = 4.0
	fastMemories = 1.0
)

// searchCurve looks for the rate when there is only a first guess.
func searchCurve(c *cycle, e *estimate, g gauge) curve {
	tau := min(searchShare*e.bucket.size/e.rate, maxSearch)
	if c.pause > 0 {
		tau = min(pausedShare*e.bucket.size/e.rate, maxPausedSearch)
	}
	tau = max(tau, searchTrips*g.trip)
	return curve{push: max(searchPush*e.rate, g.unit), slow: tau, fast: tau}
}

// holdFor weighs the refusals that probes cost against being late to see a rise.
func holdFor(e *estimate, calls float64, g gauge) float64 {
	top := e.top()
	longest := max(min(g.calls(calls)/top, slowHostHold), fastHostHold, holdTrips*g.trip*e.rate/top)
	return max(min(holdTrust*e.trust, longest), min(g.calls(minHoldCalls)/top, max(slowHostHold, 4*e.trust)), minHoldTrips*g.trip)
}

func bucketCurve(c *cycle, e *estimate, g gauge) curve {
	top, hold := e.top(), holdFor(e, holdCalls, g)
	slow := slowShare * hold
	return curve{
		hold: hold, slow: slow,
		push: (g.calls(pushCalls)+c.rest*e.rate)/slow + dipPush*(top-e.rate),
		fast: min(slow, max(fastTrips*g.trip, g.calls(fastCalls)/top, fastMemories*e.bucket.size/top)),
	}
}

const (
	// A window's holds and time constants cover at least so many of its lengths,
	// since it echoes any unevenness for ever.
	holdWindows = 2.0
	slowWindows = 0.5
	fastWindows = 0.7
	// These take the place of holdCalls and fastCalls, as each refusal also loses a place.
	windowHoldCalls = 300.0
	windowFastCalls = 15.0
	// windowPush is the push as a share of the rate, and lagPush the share of
	// the last lag that the probe makes up.
	windowPush = 0.015
	lagPush    = 0.5
)

func windowCurve(c *cycle, e *estimate, g gauge) curve {
	top := e.top()
	length := e.window.size / top
	hold := max(holdFor(e, windowHoldCalls, g), holdWindows*length)
	slow := max(slowShare*hold, slowWindows*length)
	return curve{
		hold: hold, slow: slow,
		push: windowPush*top + lagPush*c.lag*e.rate/slow,
		fast: min(slow, max(fastTrips*g.trip, g.calls(windowFastCalls)/top, fastWindows*length)),
	}
}

const (
	// Where each probe costs a pause, a hold is counted in the time that one loses.
	// It is dipLosses in a dip, and otherwise settledShare of the time since the
	// rate last moved by movedShare, between minLosses and maxLosses.
	dipLosses    = 5.0
	minLosses    = 12.0
	maxLosses    = 100.0
	settledShare = 0.4
	movedShare   = 0.2
	// dearCalls is the fewest that a cycle must accept to be worth holding so long.
	dearCalls = 10.0
	// Such a probe's time constant is dearSlow pauses, and its push at most dearPush of the rate.
	dearSlow = 0.6
	dearPush = 0.1
	// latePush, a share of the rate, uses up a window that a Retry-After in whole seconds entered late.
	latePush = 0.2
)

// planner shapes each cycle's curve.
type planner struct {
	settled float64 // the rate after its last move
	movedAt float64
}

func (p *planner) next(c *cycle, e *estimate, g gauge) curve {
	switch {
	case e.cycles == 1:
		return searchCurve(c, e, g)
	case e.cycles == 2:
		p.settled, p.movedAt = e.rate, math.Inf(-1)
	case math.Abs(e.rate-p.settled) > movedShare*p.settled:
		p.settled, p.movedAt = e.rate, c.end.at
	}
	if e.window.size > 0 && c.pause == 0 {
		return windowCurve(c, e, g)
	}
	return p.spareThePause(bucketCurve(c, e, g), c, e, g)
}

// spareThePause makes probes rare if the Retry-After that ends one wastes the
// server's time. One that only waits out a window wastes none.
func (p *planner) spareThePause(k curve, c *cycle, e *estimate, g gauge) curve {
	ahead := c.accepted()/e.rate - (c.first.at - c.start.at)
	loss := c.pause - max(ahead, 0)
	if drain := e.bucket.size / e.top(); c.pause > 0 && (loss <= c.pause/2 || c.pause <= drain/2) {
		return curve{push: latePush * e.rate, slow: drain, fast: drain}
	}
	if c.pause == 0 || c.accepted() < g.calls(dearCalls) {
		return k
	}
	hold := min(max(settledShare*(c.end.at-p.movedAt), minLosses*loss), min(c.accepted()/g.unit, maxLosses)*loss)
	if e.rate < (1-movedShare)*e.peak {
		hold = dipLosses * loss
	}
	slow := max(k.slow, dearSlow*c.pause)
	return curve{hold: max(k.hold, hold), push: min(e.bucket.size/slow, dearPush*e.top()), slow: slow, fast: slow}
}
