package adapt

import "math"

const (
	// firstTrips is the least time, in round trips, that a first guess is taken over.
	firstTrips = 10.0
	// surgeShare of the densest rate tells the surge that met the limit from the calm before it.
	surgeShare = 0.1
	// peakLife is the time constant with which the peak is forgotten.
	peakLife = 300.0
	// peakCalls is how many calls a rate must have carried to count as a peak,
	// and peakTime for how long. A large burst can look like a rate for less.
	peakTime  = 1.0
	peakCalls = 25.0
	// In the first settlingCycles the rate is rough, and surprises are the rule.
	settlingCycles = 5
	// One that later falls to staleShare is not the rate at which the bucket first filled.
	staleShare = 0.5
	// A stop is an outage if it outlasts minOutage, and outageMemories times what the limit could explain.
	minOutage      = 1.0
	outageMemories = 2.0
	// longestWindow is the longest that 503s are taken to be a window's doing.
	longestWindow = 60.0
)

// A cycle is what happened between two recoveries, the first calls to be
// accepted after a stop.
type cycle struct {
	stop
	start, end mark
	wasFull    mark    // the last refusal before start
	onset      mark    // where the refusals that led to the stop began
	resumed    bool    // it began after a silence, not a stop
	idle       float64 // time in which demand left the pace unused
	noise      float64 // the share of calls that are refused for no reason
	blocked    float64 // time for which the server is known to have had no room
}

func (c *cycle) accepted() float64 { return c.end.n - c.start.n }
func (c *cycle) length() float64   { return c.end.at - c.start.at }

func (c *cycle) span() mark { return mark{c.length(), c.accepted()} }

// estimate is what is believed of the server's rate.
type estimate struct {
	rate   float64
	proven float64 // by this cycle so far, if its probe is overdue
	peak   float64 // a recent higher rate, to which a dip may return
	trust  float64 // for how long probes have borne the rate out
	cycles int     // that were learned from

	contested float64 // the share of recent cycles that ended in a surprise

	start, wasFull mark // of this cycle
	resumed        bool // it began after a silence
	excused        bool // the last one ended in an outage
	by503          bool // the last one that taught anything ended in bare 503s

	proof  proof
	bucket bucket
	window window
}

func (e *estimate) top() float64 { return max(e.rate, e.peak) }

// memory is how much the server can take at once.
func (e *estimate) memory() float64 { return max(e.bucket.size, e.window.size) }

func (e *estimate) resume(at mark) {
	e.start, e.wasFull, e.window.lumpSince, e.resumed = at, at, at.at, true
}

// learn takes in a cycle, and reports whether it taught anything.
func (e *estimate) learn(c *cycle, t *trace, g gauge) bool {
	e.start, e.wasFull, e.resumed = c.end, c.last, false
	e.excused = e.isOutage(c, g)
	if e.excused || c.accepted() <= 0 || c.length() <= 0 {
		e.window.lumpSince, e.wasFull = c.end.at, c.end
		return false
	}
	lump := e.window.findLump(c, t, g)
	if lump.found {
		e.wasFull = c.end // the wait after a lump is no part of the next cycle
	}
	e.cycles++
	e.by503 = c.outage
	if e.cycles == 1 {
		e.guess(c, t, g)
		e.proof.weigh(c, true, false)
		return true
	}

	old, windowed := e.rate, e.window.size > 0 && c.pause == 0
	if windowed {
		e.rate = e.window.measure(c, old, lump, t, g)
		e.bucket.restart(c, e.rate, g)
	} else {
		e.rate = e.bucket.measure(c, e, t, g)
		if whole := lump.from.rateTo(c.end); lump.found && whole > e.rate {
			e.rate = whole
			e.bucket.restart(c, whole, g)
		}
		e.rate = e.window.afterRise(c, e, t, g)
	}
	e.proven = 0
	e.weigh(c, old, g)
	stale := e.cycles > settlingCycles && e.top() < staleShare*e.bucket.sizedAt
	if c.pause == 0 && !stale {
		e.bucket.resize(e.top(), g)
	}
	return true
}

// guess makes do with the first cycle, which cannot tell a rate from a burst.
func (e *estimate) guess(c *cycle, t *trace, g gauge) {
	densest := t.densest(c.start.at, c.end, min(g.calls(startWindow), c.accepted()))
	_, from := t.fill(c.start.at, c.first, surgeShare*densest.rateTo(c.end))
	if from.n >= c.end.n {
		from = c.start
	}
	e.bucket.open(c, t, c.end.n-from.n)
	e.rate = e.bucket.size / max(c.end.at-from.at, firstTrips*g.trip)
}

// isOutage reports whether a stop was too long to be the limit's doing. Two in
// a row are the limit after all.
func (e *estimate) isOutage(c *cycle, g gauge) bool {
	switch {
	case c.blocked < minOutage, e.excused && c.first.at-c.start.at < longestWindow:
		return false
	case e.rate == 0:
		return c.outage
	}
	return e.trust > minOutage && c.blocked*e.rate > outageMemories*(e.memory()+g.calls(2))
}

// shutOutCalls is for how many calls' time rivals may keep a client from its share.
const shutOutCalls = 100.0

// longestDrought is how long the limit, or rivals for it, may let no call through.
func (e *estimate) longestDrought(g gauge) float64 {
	return min(gapAt(outageMemories*e.memory()+g.calls(shutOutCalls), e.rate), longestWindow)
}

const (
	// sameShare is how far a rate may move, and be the same rate.
	sameShare = 0.03
	// freshCalls is the trust in a rate that has moved.
	freshCalls = 35.0
	// contestGain is the weight of one cycle in how contested the limit is.
	contestGain = 0.2
)

// weigh settles how far to trust the new rate. Only a probe can bear it out:
// a cycle that noise cuts short measures no more than our own pace.
func (e *estimate) weigh(c *cycle, old float64, g gauge) {
	n := c.accepted()
	same := math.Abs(e.rate-old) < sameShare*old+g.calls(2)/c.length() // a call at each end
	e.contested *= 1 - contestGain
	if c.early && e.cycles > settlingCycles {
		e.contested += contestGain
	}
	e.proof.weigh(c, e.cycles == 2, same && e.cycles > 2)
	switch {
	case !same || e.cycles == 2:
		e.trust = min(n, g.calls(freshCalls)+e.rate*g.trip) / e.rate
	case !c.early:
		e.trust += c.length()
	}
	e.peak *= math.Exp(-c.length() / peakLife)
	borneOut := same && e.trust > peakTime && n > max(g.calls(peakCalls), e.window.size)
	// With pauses there are few cycles, so one that is well past any burst will do.
	if borneOut || c.pause > 0 && n > g.calls(peakCalls)+2*e.memory() {
		e.peak = max(e.peak, e.rate)
	}
}
