package adapt

import "math"

// planner shapes each cycle's curve.
type planner struct {
	settled float64 // the rate after its last move
	movedAt float64
}

// movedShare is how far a rate must change to have moved.
const movedShare = 0.2

func (p *planner) next(c *cycle, e *estimate, g gauge) curve {
	switch {
	case e.cycles == 1, !e.proof.found:
		return searchCurve(c, e, g)
	case e.cycles == 2:
		p.settled, p.movedAt = e.rate, math.Inf(-1)
	case math.Abs(e.rate-p.settled) > movedShare*p.settled:
		p.settled, p.movedAt = e.rate, c.end.at
	}
	switch {
	case c.pause > 0:
		return pausedCurve(c, e, c.end.at-p.movedAt, g)
	case e.window.size > 0:
		return windowCurve(c, e, g)
	}
	return bucketCurve(c, e, g)
}

const (
	// A search's time constant is searchShare of the time that the first guess
	// was taken over, up to maxSearch.
	searchShare = 0.66
	maxSearch   = 3.0
	// A guess that includes a Retry-After is far too low as a rule, so these hold instead.
	pausedSearchShare = 0.55
	maxPausedSearch   = 1.0
)

// searchCurve climbs from twice a first guess, and at least a call a second.
func searchCurve(c *cycle, e *estimate, g gauge) curve {
	span := e.bucket.size / e.rate
	tau := min(searchShare*span, maxSearch)
	if c.pause > 0 {
		tau = min(pausedSearchShare*span, maxPausedSearch)
	}
	return curve{push: max(e.rate, g.unit), tau: tau}
}

const (
	// A hold is holdTrust times the trust in the rate, and at least minHoldCalls and minHoldTrips.
	minHoldTrips = 8.0
	holdTrust    = 6.0
	minHoldCalls = 20.0
	// At most it is holdCalls, so that about one call in so many is refused. A
	// window has windowHoldCalls, since there each refusal also loses a place.
	holdCalls       = 230.0
	windowHoldCalls = 700.0
	// Where rivals share a bucket, each one's probe draws refusals for all. So a
	// hold is longer by contestedHolds if every cycle ends in a surprise, and hardly if a few do.
	contestedHolds = 3.0
	// A fast host may still have fastHostHold, and a slow one only slowHostHold.
	fastHostHold = 0.7
	slowHostHold = 28.0
	// A distant one may have holdTrips round trips: its probes overshoot for one.
	holdTrips = 45.0
	// In a dip, a hold misses no more than dipCalls if the peak returns, and as
	// many again for each dipTime that it has lasted.
	dipCalls = 25.0
	dipTime  = 40.0
	// tauShare is a curve's time constant, as a share of its hold.
	tauShare = 0.17
)

// holdFor weighs the refusals that probes cost against being late to see a rise.
func holdFor(e *estimate, calls float64, g gauge) float64 {
	longest := max(min(g.calls(calls)/e.rate, slowHostHold), fastHostHold, holdTrips*g.trip)
	if e.peak > e.rate {
		longest = min(longest, g.calls(dipCalls)*(1+e.trust/dipTime)/(e.peak-e.rate))
	}
	trusted := holdTrust * e.trust
	shortest := min(g.calls(minHoldCalls)/e.top(), max(slowHostHold, trusted))
	return max(min(trusted, longest), shortest, minHoldTrips*g.trip)
}

// pushCalls is how far a probe has got ahead by the end of the hold, besides making up for the rest.
const pushCalls = 1.2

func bucketCurve(c *cycle, e *estimate, g gauge) curve {
	hold := holdFor(e, holdCalls*(1+contestedHolds*e.contested*e.contested), g)
	tau := tauShare * hold
	return curve{hold: hold, tau: tau, push: (g.calls(pushCalls) + c.rest*e.rate) / tau}
}

const (
	// A window echoes any unevenness, so its hold and time constant cover at least so many of its lengths.
	holdWindows = 2.0
	tauWindows  = 0.5
	// windowPush is the push, as a share of the rate.
	windowPush = 0.013
	// lagPush is the share of the last lag that the probe makes up.
	lagPush = 0.5
)

func windowCurve(c *cycle, e *estimate, g gauge) curve {
	length := e.window.size / e.top()
	hold := max(holdFor(e, windowHoldCalls, g), holdWindows*length)
	tau := max(tauShare*hold, tauWindows*length)
	return curve{hold: hold, tau: tau, push: windowPush*e.top() + lagPush*c.lag*e.rate/tau}
}

const (
	// Where each probe costs a pause, a hold is counted in the time that one
	// loses: dipLosses in a dip, and otherwise from minLosses to maxLosses, as
	// near as it can to settledShare of the time since the rate moved.
	dipLosses    = 5.0
	minLosses    = 12.0
	maxLosses    = 100.0
	settledShare = 0.4
	// dearCalls is the fewest that a cycle must accept for its rate to be held so long.
	dearCalls = 10.0
	// Such a probe's time constant is dearTau pauses, and its push at most dearPush of the rate.
	dearTau  = 0.6
	dearPush = 0.1
	// A cycle of under oneWindow times the burst was a fixed window. The next is
	// entered late, pauses being whole seconds, and latePush of the rate makes that up.
	oneWindow = 1.5
	latePush  = 0.2
)

// pausedCurve makes probes rare if the Retry-After that ends one wastes the
// server's time. One that only waits out a window wastes none.
func pausedCurve(c *cycle, e *estimate, settledFor float64, g gauge) curve {
	ahead := c.accepted()/e.rate - (c.first.at - c.start.at)
	loss, drain := c.pause-max(ahead, 0), e.bucket.size/e.top()
	cheap := loss <= c.pause/2 || c.pause <= drain/2
	if cheap && c.accepted() < oneWindow*e.bucket.size {
		return curve{push: latePush * e.rate, tau: drain}
	}
	usual, calls := bucketCurve(c, e, g), c.accepted()/g.unit
	if cheap || calls < dearCalls {
		return usual
	}
	hold := min(max(settledShare*settledFor, minLosses*loss), min(calls, maxLosses)*loss)
	if e.rate < (1-movedShare)*e.peak {
		hold = dipLosses * loss
	}
	tau := max(usual.tau, dearTau*c.pause)
	return curve{hold: max(usual.hold, hold), tau: tau, push: min(e.bucket.size/tau, dearPush*e.top())}
}
