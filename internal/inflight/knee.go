package inflight

import (
	"cmp"
	"math"
	"time"
)

const (
	// An open window doubles each round trip, or about each doubleTime if that is longer, and
	// grows by at least minGrowth. All the calls in flight are refused when a limit is first met,
	// so that costs a near host few refusals, and a host with no limit only a moment.
	doubleTime = 0.1
	minGrowth  = 1.0 / 3

	// headroom is the window over the knee. It keeps the server busy when its work is uneven.
	headroom = 1.3
	// spare is added to the window. It favours small windows, so clients that share a server converge.
	spare = 0.3
	// minWindow lets one call overlap another's time on the network.
	minWindow = 2.0
	// Between dips, the window falls no lower than this share of what the last one found.
	maxDrift = 0.8
	// A sample moves the window by smoothing of the way, unless it is clearly off.
	smoothing = 0.3

	// Latency has changed if it has moved by the first factor. The second is
	// enough if the calls in flight have grown with it.
	changed = 1.5
	suspect = 1.2

	// A sample has minCalls, and a call for each in flight. It ends when its standard
	// error is within precision, and in any case at maxCalls.
	minCalls  = 10.0
	maxCalls  = 500.0
	precision = 0.05
	// It takes at least minSample, so that one hiccup on a fast host is not all of it.
	minSample = 25 * time.Millisecond
	// A latency counts as at most outlier times the last sample's mean.
	outlier = 4.0
)

type phase uint8

const (
	open    phase = iota // no queue is known, and the window grows with each round trip that fills it
	holding              // the window stays near the knee, or still while a first dip is prepared
	dipping              // it is lowered, as an experiment
)

// knee keeps a window of calls in flight that just fills the server. By Little's
// law that is its throughput times its base latency, which is that with no queue.
type knee struct {
	phase       phase
	queued      bool // the host has been seen to queue
	guarded     bool // the server has a limiter, so it needs no routine dips
	window      float64
	floor, roof float64 // of the window, until the next dip
	ramp        int32   // a lower window that rises with each answer, so that a dip ends in no burst
	clear       float64 // a level at which the host has been steady, with no sign of a queue

	lowest   float64 // base latency
	base     sample  // from the latest dips, or else the first calls
	current  sample
	last     sample  // what has been measured at this window, if anything
	quickest float64 // latency
	latest   float64 // the mean latency of the latest sample of any kind
	skip     int32   // answers still to come from before the window moved

	movedAt, sampledFrom time.Duration
	answeredAt           time.Duration
	stirredAt            time.Duration // of the last call or answer
	pressedAt            time.Duration // when the first waiting call becomes pressed for time
	firstUntil           time.Duration // calls that left by then are the first calls
	firstCalls           int32

	dip dip
}

func newKnee(now time.Duration) *knee {
	return &knee{window: startWindow, firstCalls: busyLevel - 1, answeredAt: now, dip: dip{endedAt: now}}
}

// held is the window when there is no dip.
func (k *knee) held() int32 { return int32(k.window + 0.5) }

func (k *knee) allowed() int32 {
	switch {
	case k.phase == dipping:
		return k.dip.window
	case k.ramp > 0:
		return min(k.ramp, k.held())
	}
	return k.held()
}

func (k *knee) sent(now time.Duration) {
	k.stirredAt = now
	if k.firstCalls < startWindow {
		k.firstCalls, k.firstUntil = k.firstCalls+1, now
	}
}

// first reports whether a call is among the first that made the host busy.
func (k *knee) first(t Ticket) bool { return k != nil && t.at <= k.firstUntil }

// outwaited reports whether answers have lately waited in a queue, and a call waited longer still.
func (k *knee) outwaited(took float64) bool {
	return k != nil && k.base.n > 0 && k.latest > changed*k.base.latency() && took > max(k.latest, shortestAge)
}

func (k *knee) answered(now time.Duration, t Ticket, took float64, inFlight int32) {
	k.quickest = min(cmp.Or(k.quickest, took), took)
	if k.phase == open && float64(2*t.level) > k.window {
		k.window += min(max(took/doubleTime, minGrowth), 1)
	}
	if k.ramp > 0 {
		k.ramp = (k.ramp + 1) % max(k.held(), k.ramp+1)
	}
	if k.latest > 0 {
		took = min(took, outlier*k.latest)
		if now-k.answeredAt > time.Second+duration(outlier*k.latest) {
			k.resume(now, inFlight)
		}
	}
	k.answeredAt, k.stirredAt = now, now
	if k.dip.dueAt != 0 && now >= k.dip.dueAt {
		k.beginDip(now, inFlight)
	}
	switch {
	case k.first(t) && k.dip.cost == 0:
		k.base.add(took, t.level)
	case k.skip > 0:
		k.skip--
	default:
		// Time spent in flight before the window moved says nothing of this one.
		k.measure(now, min(took, max(seconds(now-k.movedAt), minLatency)), t.level, inFlight)
	}
}

// measure adds a call to the current sample, and acts on that once it is complete.
func (k *knee) measure(now time.Duration, took float64, level, inFlight int32) {
	if k.current.n == 0 {
		k.sampledFrom = now
	}
	k.current.add(took, level)
	if k.current.n < minCalls || now-k.sampledFrom < minSample || !k.sampled() {
		return
	}
	s := k.current
	k.current, k.latest = sample{}, s.latency()
	if k.base.n == 0 {
		k.base = s
	}
	switch k.phase {
	case open:
		k.watch(now, s, inFlight)
	case holding:
		k.hold(now, s, inFlight)
	case dipping:
		k.endDip(now, s, inFlight)
	}
}

// sampled reports whether the current sample is complete.
func (k *knee) sampled() bool {
	s, within := &k.current, precision
	switch {
	case k.phase == open && int(s.n)%int(minCalls) != 0:
		return false // most calls end here, at no cost
	case k.phase == open && s.slowerThan(&k.base, changed, 2):
		return true // the window may be doubling, so this cannot wait
	case s.n < s.level():
		return false
	case s.n >= maxCalls:
		return true
	case k.phase == dipping:
		return k.dipSampled()
	case k.phase == holding && k.last.n == 0:
		if s.n >= 2*s.level() && s.slowerThan(&k.base, 2, 2) {
			return true
		}
		within = dipPrecision // a dip may be waiting for it
	}
	// The base has a say, since a sample that has met no slow call yet looks precise.
	return s.n >= max(s.callsFor(within), k.base.callsFor(within))
}

// resume starts afresh after a silence, across which nothing can be compared.
func (k *knee) resume(now time.Duration, inFlight int32) {
	if k.phase == dipping {
		k.phase, k.dip.dueAt = holding, tick(now, minInterval)
	}
	k.settle(now, inFlight)
}

// settle discards what was measured at another window, and the answers that are still to come from it.
func (k *knee) settle(now time.Duration, inFlight int32) {
	k.current, k.last, k.movedAt = sample{}, sample{}, now
	k.skip = inFlight + min(inFlight, k.allowed())/2
}

// watch looks for a reason to suspect a queue. If it finds one, the window stops growing until a dip has told.
func (k *knee) watch(now time.Duration, s sample, inFlight int32) {
	if k.base.slowerThan(&s, 1, 3) {
		k.base = s
	}
	level := s.level()
	grown := level > changed*max(k.clear, startWindow) && s.slowerThan(&k.base, suspect, 1)
	alarm := grown || s.slowerThan(&k.base, changed, 2)
	if !alarm && math.Abs(level-k.last.level()) < 0.1*level {
		k.clear = level
	}
	k.last = s
	if level < busyLevel || k.guarded && !grown || k.dip.harmful && !alarm || now < k.dip.affordableAt(&s, alarm, grown) {
		return
	}
	if !alarm {
		k.dip.soon(now, &s, commonInterval)
		return
	}
	k.phase, k.dip.grown = holding, grown
	k.settle(now, inFlight) // a sample that was picked for being slow would flatter the dip
	if k.dip.soon(now, &s, minInterval); grown {
		k.dip.dueAt = now
	}
}

// hold steers the window towards the knee.
func (k *knee) hold(now time.Duration, s sample, inFlight int32) {
	if k.last.n > 0 && k.last.agrees(&s, 1, 3) {
		k.last.merge(s, 2)
	} else {
		k.last = s
	}
	if !k.queued {
		return
	}
	if k.base.slowerThan(&s, 1, 3) {
		k.base = s
		k.dip.soon(now, &s, minInterval)
	} else if s.slowerThan(&k.base, changed*headroom, 2) {
		k.dip.soon(now, &s, minInterval)
	}
	before, target := k.window, k.target(s.throughput())
	if math.Abs(target-before) < 4*precision*before {
		target = before + smoothing*(target-before)
	}
	k.window = min(max(target, k.floor), k.roof)
	if math.Abs(k.window-before) > 2*precision*before {
		k.settle(now, inFlight)
	}
}

// target is the window for a throughput.
func (k *knee) target(throughput float64) float64 {
	return max(headroom*throughput*k.base.latency()+spare, minWindow)
}
