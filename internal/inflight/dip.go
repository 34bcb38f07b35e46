package inflight

import (
	"math"
	"math/bits"
	"time"
)

const (
	// A dip divides the calls in flight by depth, or by up to maxDepth if latency
	// rose that much as they grew. Near a known knee, holdDepth is enough.
	depth     = 2.0
	maxDepth  = 4.0
	holdDepth = 1.7

	// A dip's sample costs throughput, so it is coarser than others, and ends after
	// dipRounds round trips if it has dipCalls.
	dipPrecision = 0.08
	dipRounds    = 12.0
	dipCalls     = 24.0

	// A dip that keeps freeShare of the throughput cost nothing, and goes deeper.
	// One that keeps under costlyShare has plainly met no long queue.
	freeShare   = 0.85
	costlyShare = 0.7
	// A dip has found a queue if latency fell by this factor.
	queueFactor = 1.05
	// While dips agree within sameFactor, the base latency is the mean of enough of
	// them for basePrecision, and at most baseMemory.
	sameFactor    = 1.1
	basePrecision = 0.035
	baseMemory    = 4.0
	// The lowest base is believed less by this factor at each dip, since work can grow heavier for good.
	lowestCreep = 1.15
	// A queue is gone after so many dips in a row that find none, with the window unfilled.
	maxMisses = 3

	// These are the shares of throughput that dips may cost.
	grownBudget   = 0.1   // latency has risen with the calls in flight
	joinBudget    = 0.05  // once: other clients may be waiting for this one to dip with them
	holdBudget    = 0.025 // the host has a queue
	alarmBudget   = 0.015 // latency has risen by itself
	firstBudget   = 0.007 // once: the host may have had a queue from the start
	routineBudget = 0.002 // nothing has changed

	// Dips begin on multiples of minInterval, about 4 s. Every client that suspects
	// a queue of others' making dips on those of commonInterval, about 17 s.
	minInterval    = time.Duration(1 << 32)
	commonInterval = 4 * minInterval
	// Routine dips are at least minRoutine apart, and none are over maxInterval.
	minRoutine  = 15 * time.Second
	maxInterval = 20 * time.Minute
)

// A dip lowers the calls in flight for one sample. If latency falls there was a
// queue, and if it does not, the work itself is that slow.
type dip struct {
	window      int32
	before      sample  // at the window before
	throughput  float64 // the best since it began
	grown       bool    // it was called because latency rose with the calls in flight
	descended   bool    // it has gone deeper
	lookedTwice bool    // it has discarded its first sample

	joined           bool // some dip has begun on a common tick
	harmful          bool // one may have cost a call its deadline, so no more are routine
	misses           int  // dips in a row that found no queue
	beganAt, endedAt time.Duration
	dueAt            time.Duration // of the next, or 0
	interval         time.Duration // between them
	cost             float64       // of the last, in seconds of the full throughput
}

// length is about how long a dip takes, after a sample like s.
func length(s *sample) float64 {
	return s.latency() * depth * (1 + max(minCalls, s.callsFor(dipPrecision))/s.level())
}

// affordableAt is when the budget allows a dip on a host with no known queue.
func (d *dip) affordableAt(s *sample, alarm, grown bool) time.Duration {
	var wait float64
	switch likely := length(s) / depth; {
	case grown:
		wait = d.cost / grownBudget
	case alarm:
		wait = d.cost / alarmBudget
	case !d.joined && s.level() > changed*startWindow:
		wait = max(likely, d.cost) / joinBudget
	case d.cost == 0:
		wait = max(likely/firstBudget, seconds(minRoutine))
	default:
		wait = max(max(likely, d.cost)/routineBudget, seconds(minRoutine))
	}
	return d.endedAt + duration(min(wait, seconds(maxInterval)))
}

// soon brings the next dip forward, to a tick of at least the given interval.
func (d *dip) soon(now time.Duration, s *sample, least time.Duration) {
	d.interval = min(max(duration(length(s)), least), maxInterval)
	if at := tick(now, d.interval); d.dueAt == 0 || at < d.dueAt {
		d.dueAt = at
	}
}

// tick returns the next multiple of the largest power of two within an interval.
// Clients with different intervals thus share every tick of the longest.
func tick(now, interval time.Duration) time.Duration {
	step := time.Duration(1) << (bits.Len64(uint64(max(interval, minInterval))) - 1)
	return now.Truncate(step) + step
}

// beginDip starts the dip that is due, if there is a sample to compare it with.
func (k *knee) beginDip(now time.Duration, inFlight int32) {
	d, by := &k.dip, depth
	switch {
	case k.last.n == 0:
		if !d.grown && seconds(now-d.dueAt) > k.latest/2 {
			d.dueAt = tick(now, duration(2*k.latest)) // too late to join other clients
		}
		return
	case d.grown:
		by = min(max(k.last.latency()/k.base.latency(), depth), maxDepth)
	case k.queued:
		by = holdDepth
	}
	d.joined = d.joined || !d.grown && d.dueAt%commonInterval == 0
	d.dueAt, d.descended, d.lookedTwice, d.throughput = 0, false, false, k.last.throughput()
	k.lower(now, k.last, by, inFlight)
}

func (k *knee) lower(now time.Duration, before sample, by float64, inFlight int32) {
	d := &k.dip
	k.phase, d.beganAt, d.before, d.window = dipping, now, before, max(int32(before.level()/by), 1)
	k.settle(now, inFlight)
}

// kept reports whether a sample clearly has a share of the throughput before the dip.
func (d *dip) kept(s *sample, share, errors float64) bool {
	return d.before.slowerThan(s, share*d.before.level()/s.level(), errors)
}

// dipSampled reports whether the dip's sample is precise, or has already settled the matter.
func (k *knee) dipSampled() bool {
	s, d := &k.current, &k.dip
	calls := max(s.callsFor(dipPrecision), d.before.callsFor(dipPrecision), k.base.callsFor(dipPrecision))
	switch {
	case s.n >= min(calls, max(dipRounds*s.level(), dipCalls)):
		return true
	case k.queued && !d.descended:
		return d.kept(s, freeShare, 3) // this is asked after every answer, so luck has many chances
	case d.kept(s, freeShare, 2), (d.grown || d.descended) && d.kept(s, freeShare, 1):
		return true
	}
	return !k.queued && !d.lookedTwice && !d.kept(s, costlyShare, -1) && !d.before.slowerThan(s, headroom, 0)
}

func (k *knee) endDip(now time.Duration, s sample, inFlight int32) {
	d := &k.dip
	kept := s.throughput() / d.throughput
	d.throughput = max(d.throughput, s.throughput())
	found := d.descended || d.before.slowerThan(&s, queueFactor, 2)
	// Near a known knee, a dip that seems free is more often luck.
	if free := kept > freeShare && (d.descended || !k.queued || d.kept(&s, freeShare, 1)); found && free && d.window > 1 {
		d.descended, k.queued = true, true
		k.window = max(d.before.level(), minWindow)
		k.floor, k.roof = minWindow, k.window
		k.lower(now, s, depth, inFlight)
		return
	}
	// The large calls of an overshoot can keep a server busy for long, so such a dip looks twice.
	risen := d.grown && d.before.slowerThan(&k.base, 2, 1)
	if risen && !d.lookedTwice && kept < freeShare {
		d.lookedTwice = true
		return
	}
	d.endedAt, d.cost = now, seconds(now-d.beganAt)*max(1-kept, 1-freeShare)

	// A queue that is mostly other clients' hardly falls in a dip, but it rose as this one grew.
	// If latency went on rising with fewer calls, it is the work that grows.
	shared := d.grown && !s.slowerThan(&d.before, queueFactor, 2) && (risen || d.before.slowerThan(&k.base, changed, 2))
	if found || shared {
		d.misses = 0
	} else if d.before.level() < 0.9*float64(k.held()) {
		d.misses++
	}
	if found || shared || k.queued && d.misses < maxMisses {
		k.holdAfter(now, s)
	} else {
		k.phase, k.queued, k.clear, k.base = open, false, d.before.level(), d.before
		k.base.merge(s, math.Inf(1))
	}
	d.grown, k.ramp = false, d.window+1
	k.settle(now, k.held())
}

// abandoned ends a routine dip once it may have cost a call its deadline. The dip
// would lose its slowest calls that way, and take the rest for a fall in latency.
func (k *knee) abandoned(now time.Duration, t Ticket, inFlight int32) {
	d := &k.dip
	if k.phase != dipping || k.queued || t.at < d.beganAt || d.before.slowerThan(&k.base, suspect, 1) {
		return
	}
	k.phase, k.ramp = open, d.window+1
	d.harmful, d.grown, d.endedAt, d.cost = true, false, now, seconds(now-d.beganAt)
	k.settle(now, inFlight)
}

// holdAfter sets the window from a dip's sample, and plans the next dip.
func (k *knee) holdAfter(now time.Duration, s sample) {
	d := &k.dip
	known := k.queued && d.interval > 0
	if !k.queued {
		k.lowest = k.base.latency()
	}
	k.lowest = min(lowestCreep*k.lowest, s.latency())
	k.roof = math.Inf(1)
	if known && !d.descended && s.slowerThan(&k.base, sameFactor, 2) {
		k.roof = k.window // it may be another client's queue, so the window waits for a second dip
	}
	if known && s.agrees(&k.base, sameFactor, 2) {
		k.base.merge(s, min(s.callsFor(basePrecision)/s.n, baseMemory-1))
	} else {
		k.base, d.interval = s, 0
	}
	k.phase, k.queued, k.window = holding, true, min(k.target(d.throughput), k.roof)
	k.floor = max(maxDrift*k.window, minWindow)

	// A new finding is checked soon, and then less and less often. A tick comes after half to all of its interval.
	took := now - d.beganAt
	d.interval = min(max(2*d.interval, 4*took), duration(2*d.cost/holdBudget), maxInterval)
	if s.latency() > changed*k.lowest || !d.before.slowerThan(&s, suspect, 0) {
		d.interval = min(d.interval, max(commonInterval, 2*took)) // other clients' queue may be in the base
	}
	d.dueAt = tick(now+took, d.interval)
}
