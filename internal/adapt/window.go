package adapt

import "math"

const (
	// A run of calls is a lump if the server then had no room for lumpShare of the time.
	lumpShare = 0.2
	// A run of under echoShare of a lump, within a window's length of it, is no new lump.
	echoShare = 0.25
	// A bucket has room again within one gap. A server that had none for
	// blockedCalls gaps counts in a window.
	blockedCalls = 3.0
	// lumpCycles is for how many cycles a lump can be compared with the rate.
	lumpCycles = 4
	// burstlessCalls is the size under which a bucket saves nothing up.
	burstlessCalls = 1.5
	// A server that takes slotShare of its memory to answer may have slots, and
	// is taken to after slotRises cycles in a row with more room than expected.
	slotShare = 0.6
	slotRises = 2
	// edgeCalls is the fewest calls that the edge is measured over.
	edgeCalls = 3.0
	// The rate keeps a margin below the edge: marginShare of it, marginCalls in
	// each window, and marginNoise times the noise, which blurs a small window's edge.
	marginNoise = 0.6
	marginShare = 0.0025
	marginCalls = 0.011
	// strikeGrowth multiplies the margin for each surprise in a row, up to maxStrikes.
	strikeGrowth = 1.6
	maxStrikes   = 5
	// Rival clients of a bucket make small lumps. So a window of under smallCalls is
	// disproved by maxStrikes surprises, or if its edge leaps by overrunShare.
	smallCalls   = 20.0
	overrunShare = 0.1
	// A larger one takes largeStrikes, since it echoes its own lump as a run of surprises.
	largeStrikes = 15
	// recoveryWeight is how far a long stop's end is believed over its last refusal.
	recoveryWeight = 0.2
)

// window measures a server that accepts so much in any stretch of time, or in
// each, and saves nothing up. A bucket with no burst is one, and so are slots
// with a steady service time. A cycle's mean says too little of these, as
// every wait is lost. But at a refusal the last window's worth of calls was
// too dense, and only just: that is the edge.
type window struct {
	size    float64 // 0 if the server seems to be a bucket
	lastLag float64 // by which the last cycle may have been late
	strikes float64 // cycles in a row that ended in a surprise

	lump      lump    // the latest
	lumpAge   int     // in cycles
	lumpSince float64 // the recovery after it
}

// A lump is a run of calls that a server took quickly, and then no more for a while.
type lump struct {
	found         bool
	from          mark
	size, blocked float64
}

// findLump looks at the run of calls that a cycle's stop ended.
func (w *window) findLump(c *cycle, t *trace, g gauge) lump {
	w.lastLag = c.lag
	w.lumpAge++
	from := t.densest(w.lumpSince, c.last, g.unit)
	l := lump{from: from, size: c.last.n - from.n, blocked: c.blocked}
	likelyBlocked := c.blocked + c.lag/2 // room came back at some time in the last wait
	l.found = l.size > g.calls(2) && c.blocked > 0 && likelyBlocked > lumpShare*(c.last.at-from.at) && !w.echoes(l, c.end.at)
	if l.found {
		w.lump, w.lumpAge, w.lumpSince = l, 0, c.end.at
	}
	return l
}

// echoes reports whether a run is a small part of the last lump, leaving a
// sliding window as unevenly as it came in.
func (w *window) echoes(l lump, now float64) bool {
	length := w.lumpSince - w.lump.from.at
	return l.size < echoShare*w.lump.size && now < w.lumpSince+length
}

// classify decides, as a stop begins, whether the server counts in a window.
func (w *window) classify(refusal mark, e *estimate, g gauge) {
	rate := min(e.rate, e.start.rateTo(mark{refusal.at, refusal.n - g.calls(2)}))
	switch burstless := e.bucket.size < g.calls(burstlessCalls); {
	case w.size >= g.calls(burstlessCalls): // only strikes undo it
	case w.lumpAge < lumpCycles && w.lump.blocked*rate > g.calls(blockedCalls):
		w.size, w.strikes = w.lump.size, 0
	case burstless:
		w.size = g.unit
	default:
		w.size = 0
	}
}

// mayHaveSlots reports whether what the server takes at once may just be the calls in service.
func (e *estimate) mayHaveSlots(g gauge) bool {
	return (g.latency-g.trip)*e.rate >= slotShare*e.bucket.size
}

// afterRise catches a window that has shown no lump. Measured as a bucket, it
// has more room than expected in cycle after cycle. It returns the rate to use.
func (w *window) afterRise(c *cycle, e *estimate, t *trace, g gauge) float64 {
	if e.bucket.rises < slotRises || !e.mayHaveSlots(g) {
		return e.rate
	}
	e.bucket.rises, w.size, w.strikes = 0, max(e.bucket.size, g.calls(edgeCalls)), 0
	return max(e.rate, w.measure(c, e.rate, lump{}, t, g))
}

// measure returns the rate in the light of a cycle.
func (w *window) measure(c *cycle, old float64, l lump, t *trace, g gauge) float64 {
	if l.found {
		w.size = l.size
	}
	span := max(w.size, g.calls(edgeCalls))
	if c.resumed && c.accepted() < span {
		return old // its last window's worth would reach back across the silence
	}
	carried := t.densest(c.start.at, c.end, span).rateTo(c.end)
	var edge float64
	if c.blocked > 0 {
		edge = t.back(c.last, w.size).rateTo(c.last)
		edge -= recoveryWeight * max(edge-carried, 0)
	} else {
		edge = min(max(t.back(c.onset, span).rateTo(c.onset), old), c.pace)
	}

	w.strikes++
	if !c.early {
		w.strikes = 0
	}
	margin := (marginShare + g.calls(marginCalls)/w.size) * math.Pow(strikeGrowth, min(w.strikes, maxStrikes))
	margin += marginNoise * min(c.noise, g.unit/w.size)
	disproved := w.strikes >= largeStrikes
	if w.size < g.calls(smallCalls) {
		disproved = w.strikes >= maxStrikes || edge > (1+overrunShare)*old
	}
	if disproved && c.lag == 0 {
		w.size = 0
	}
	// No margin need go below what the window has just carried.
	floor := max(min(carried, edge*(1-marginShare)), c.start.rateTo(c.end)/2)
	return max(edge*max(1-margin, 0.5), floor)
}
