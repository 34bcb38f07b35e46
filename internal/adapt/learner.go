package adapt

import (
	"fmt"

	"github.com/hostpace/hostpace/internal/attempt"
)

// A phase is what the learner is doing. A refusal that the noise filter
// confirms leads from any of the first four to recovering, now and then by
// way of checking, and the next success leads back.
type phase uint8

const (
	unpaced    phase = iota // no rate is known
	searching               // speeding up from a guess
	holding                 // sending at the estimated rate
	probing                 // speeding up from it, to find the limit again
	checking                // sending a burst, to see whether pace is the cause of the refusals
	recovering              // backing off until the server accepts a call
)

func (p phase) String() string {
	return [...]string{"unpaced", "searching", "holding", "probing", "checking", "recovering"}[p]
}

// learner is the state of a server that has refused.
type learner struct {
	phase phase

	cycle    // the one under way
	pacer    pacer
	noise    noiseFilter
	check    check
	estimate estimate

	batch       int     // calls in a row that the pace has held back
	metFull     bool    // the server refused before it had accepted anything
	measuredAt  float64 // when the latest cycle ended
	pausedUntil float64
	acceptedAt  float64 // of the latest success
	saved       float64 // the cost that a restored limit lets go at once
	owedUntil   float64 // when the pace will have caught up with that

	serial uint64 // of the last call sent
	fresh  uint64 // of the first sent since a refusal was last acted on
}

func newLearner(h *history, first mark, cost, latency float64) *learner {
	return &learner{cycle: cycle{history: h, stats: stats{unit: max(cost, 1), mean: max(cost, 1), latency: latency}, start: first}}
}

func (l *learner) String() string {
	e := &l.estimate
	if e.rate == 0 {
		return l.phase.String()
	}
	return fmt.Sprintf("%v: %v of %.3g at %.4g/s, hold %.3g s, noise %.0f%%",
		l.phase, e.model(), e.model().burst(), e.rate, l.pacer.hold, 100*l.noise.share)
}

// readyAt is when the next call may go.
func (l *learner) readyAt() float64 {
	if l == nil {
		return 0
	}
	return l.pacer.next
}

// pace is the rate at which to send, or 0 if there is none.
func (l *learner) pace() float64 {
	if l.estimate.rate == 0 {
		return 0
	}
	return l.estimate.rate + l.pacer.extra()
}

// followCurve sets the phase from the pacer's place on its curve.
func (l *learner) followCurve() {
	switch {
	case l.estimate.rate == 0:
		l.phase = unpaced
	case l.pacer.hold == 0:
		l.phase = searching
	case l.pacer.clock < probeShare*l.pacer.hold:
		l.phase = holding
	default:
		l.phase = probing
	}
}

// resume begins the cycle again at the first call after an idle gap, which says
// nothing of the server and would dilute every mean.
func (l *learner) resume(call *Sample) {
	if l.phase == recovering || l.phase == checking {
		l.followCurve()
	}
	here := l.history.markOf(call)
	l.begin(here, here)
	l.resumed, l.noise.evidence, l.estimate.window.runSince = true, 0, here.at
}

// sent records a call, and says by its phase when the next may go.
func (l *learner) sent(call *Sample) {
	l.serial++
	call.serial = l.serial
	l.stats.sent(call.cost)
	switch {
	case l.phase == checking && l.check.sent == checkCalls:
		l.endCheck(call)
	case l.phase == recovering && l.presumeAccepted(call, &l.stats):
		l.endCycle(&l.probe)
	}
	call.probing = l.phase != unpaced && l.phase != holding
	if l.saved > 0 && l.spendSaved(call) {
		return
	}
	switch l.phase {
	case unpaced:
	case checking:
		l.check.sent, l.check.sentAt = l.check.sent+1, call.at
		l.pacer.space(call.at, l.check.gap(&l.stats))
	case recovering:
		l.pacer.space(call.at, l.gap(call.cost, &l.stats))
	case searching, holding, probing:
		call.test = l.noise.nextInTest()
		gap := call.cost / l.pace() * testGap(call.test)
		l.age(call)
		l.pacer.space(call.at, gap)
	}
}

const (
	// A call that something else delays by under heldShare of a gap was still held back by the pace.
	heldShare = 0.25
	// batchTaus is how far along the curve a batch that drew no refusal moves the next.
	batchTaus = 2.0
	// At unlimitedCalls a second above the estimate, the server is taken to have no limit.
	unlimitedCalls = 50_000
)

// age moves the pacer along its curve if it has held a call back, and otherwise
// back again, so that low demand raises nothing. Short batches would then never
// probe. So once the last measurement is maxHold old, each batch starts higher than the last.
func (l *learner) age(call *Sample) {
	p, e := &l.pacer, &l.estimate
	unused, stale := p.unused(call.at), call.at > l.measuredAt+max(maxHold, p.hold)
	gap := call.cost / l.pace()
	held := unused <= heldShare*gap
	switch {
	case held:
		call.gained = p.advance(gap)
		l.batch++
	case !stale:
		p.rewind(unused)
	case l.batch >= busyCalls:
		p.clock = max(p.clock, p.hold) + batchTaus*p.tau
	default:
		p.rewind(l.calls(float64(l.batch)) / l.pace())
	}
	if l.idle += unused; !held {
		l.batch = 0
	}
	switch extra := p.extra(); {
	case extra > max(e.top(), l.calls(unlimitedCalls)):
		l.forget(l.history.marks()[0].mark) // a window may be filling with the calls so far
	case extra > e.top() && p.tau > maxSearchTau:
		// At twice the estimate the limit has gone, or moved far: search for it.
		p.follow(curve{push: extra, tau: min(p.tau, max(maxSearchTau, e.burst()/extra))})
	}
	l.followCurve()
}

// forget drops the estimate, and begins a first cycle again.
func (l *learner) forget(here mark) {
	l.estimate = estimate{window: window{runSince: here.at}}
	l.begin(here, here)
}

func (l *learner) accepted(now float64, call *Sample, latency float64) {
	l.latency = latency
	l.noise.accepted(call)
	l.acceptedAt = now
	switch {
	case l.phase == unpaced:
		l.pacer.next = 0
	case call.test == testCalls && l.phase != recovering && l.noise.decisive:
		l.restorePace(l.history.markOf(call), l.pace(), min(l.history.lost/call.before, maxProven))
	case call.test == testCalls && l.phase != recovering && l.estimate.burst() < l.calls(smallBurst):
		e := &l.estimate
		e.bucket.size = max(e.bucket.size, l.history.deepest(l.start.at, l.history.markOf(call), e.rate)+l.unit)
	case l.phase == checking && call.serial >= l.recovery.serial:
		l.check.passed += call.cost
	case l.phase == recovering && call.serial >= l.recovery.serial:
		if took := now - call.at; took < l.rtt/2 {
			l.rtt = max(took, minRTT) // the refusal had to connect, or met a stall
		}
		l.endCycle(call)
		if l.noise.test == 0 && (l.waited() || l.estimate.cycles <= 1) {
			// The gap after this call was the time for its answer, which is here.
			l.pacer.next = min(l.pacer.next, max(now, call.at+timeFor(call.cost, l.pace())))
		}
	case l.pacer.overdue() && call.serial%busyCalls == 0:
		e := &l.estimate // a fixed window can take twice its size at once
		e.shown = max(e.shown, l.history.leastRate(l.start.at, l.history.markOf(call), 2*e.burst()))
	}
}

// unknown takes back what was presumed of a call.
func (l *learner) unknown(now float64, call *Sample, unserved bool) {
	l.pacer.rewind(float64(call.gained))
	if neverLeft := now-call.at < l.rtt/4; unserved || neverLeft || l.phase == recovering {
		l.history.refuse(call) // any other has most likely used the server's capacity
	}
	if l.phase == recovering && call.serial == l.probe.serial {
		// It may never have left, so the next need not wait for its answer.
		l.probe, l.pacer.next = Sample{}, min(l.pacer.next, call.at)
	}
}

// refused takes in a refusal. One that has a known cause apart from the limit starts no recovery.
func (l *learner) refused(now float64, call *Sample, o *attempt.Outcome) {
	here, pause, bare503 := l.history.refuse(call), min(o.Wait.Seconds(), maxWait), o.Kind == attempt.Unavailable
	l.stats.refused(now-call.at, call.cost)
	l.noise.extendRun()
	l.pausedUntil = max(l.pausedUntil, now+pause)
	switch {
	case call.serial < l.fresh:
		l.refusals++
		return // one overshoot makes one slowdown
	case l.phase == checking && pause == 0:
		l.last = here
		return
	case l.phase == recovering, l.phase == checking:
		l.phase = recovering
		l.extend(here, pause, bare503)
		if pause == 0 {
			l.backOff(now, &l.estimate)
		}
		l.pacer.next = now + l.backoff
	case pause == 0 && !l.confirm(here, call):
		return
	default:
		if l.estimate.cycles > 0 && pause == 0 {
			l.estimate.chooseModel(&l.cycle, here)
		}
		l.phase, l.recovery = recovering, recovery{
			began: now, serial: l.serial + 1, first: here, last: here, pace: l.pace(),
			refusals: 1, early: !call.probing, bare503: bare503, pause: pause,
		}
		l.plan(&l.estimate, &l.stats)
		l.pacer.next = max(l.pacer.next, now) + l.rest
		if pause == 0 && l.check.start(l.estimate.rate) {
			l.phase, l.pacer.next = checking, now
		}
	}
	l.fresh = l.serial + 1
}

const (
	// roughCalls is how many calls must have borne a rate out before a refusal at that rate is a surprise.
	roughCalls = 8.0
	// edgeShare is how far below its peak a window's rate must be for a refusal to count as
	// noise. That is for one of under edgeSize calls, whose edge jitter blurs.
	edgeShare = 0.04
	edgeSize  = 40.0
)

// confirm reports whether a refusal is the limit's doing, and starts a burst test if it cannot tell.
func (l *learner) confirm(here mark, call *Sample) bool {
	e := &l.estimate
	if !l.noise.suspicious() {
		l.onset = here
	}
	if l.phase == unpaced {
		return l.noise.refused(call, false)
	}
	rough := e.trust*e.rate < l.calls(roughCalls)
	doubtful := !call.probing && !e.windowed() && l.noise.explainsAll()
	confirmed := l.noise.refused(call, !doubtful && (rough || l.pacer.mayHaveFilled()))
	if l.noise.decisive = doubtful && !confirmed; confirmed {
		return true
	}
	switch {
	case !e.windowed():
		l.noise.startTest()
	case e.peak > 0 && e.rate > (1-edgeShare)*e.peak && e.window.size < l.calls(edgeSize):
		// A window has no room for a burst, and at its edge refusals only look random.
		l.noise.pending = 0
	}
	return false
}

// endCheck restores the pace if it is not the cause of the refusals, and otherwise goes on to recover.
func (l *learner) endCheck(call *Sample) {
	here, rate := l.history.markOf(call), max(l.check.top, l.unit)
	share := l.check.finish(here, &l.cycle, l.estimate.rate)
	l.fresh = call.serial
	if share == 0 {
		l.phase, l.recovery.serial = recovering, call.serial
		return
	}
	l.restorePace(here, rate, share)
}

// restorePace drops a rate that was measured from noise, and speeds up from another until there is no pace.
func (l *learner) restorePace(here mark, rate, noise float64) {
	l.noise.share, l.noise.proven, l.noise.decisive = noise, noise, false
	l.forget(here)
	l.estimate.rate = rate
	l.pacer.follow(curve{push: rate, tau: min(l.calls(busyCalls)/rate, pausedSearchTau)})
	l.followCurve()
}

// A bucket that was full when we met it seems to hold under smallBurst calls. Where
// that may be so, it is left for the time of drainCalls, and then given a burst test.
const (
	smallBurst = 2.5
	drainCalls = 4.0
)

// endCycle ends the recovery at a call that was accepted, and plans the next cycle.
func (l *learner) endCycle(call *Sample) {
	c, e := &l.cycle, &l.estimate
	c.finish(l.history.markOf(call))
	l.measuredAt, l.firstTook = call.at, 0
	disproved := e.window.disproved
	l.metFull = l.metFull || e.cycles == 0 && c.first.n <= c.start.n
	if !e.learn(c) {
		l.pacer.follow(l.pacer.curve)
		l.followCurve()
		c.begin(c.end, c.end)
		return
	}
	l.check.record(c, e)
	l.pacer.follow(plan(c, e))
	l.followCurve()
	c.begin(c.end, c.last)
	if doubtful := e.cycles == 2 && l.metFull || e.window.disproved && !disproved; doubtful && e.burst() < c.calls(smallBurst) {
		l.pacer.next += c.calls(drainCalls) / e.rate
		l.noise.startTest()
	}
}

// Rivals may keep a client from its share for the time of shutOutCalls, up to maxShutOut.
const (
	shutOutCalls = 100.0
	maxShutOut   = 300.0
)

// explains503 reports whether the limit is known to refuse with bare 503s, and
// could have kept every call out since the last success.
func (l *learner) explains503(now float64) bool {
	e := &l.estimate
	shutOut := min(timeFor(l.calls(shutOutCalls), e.rate), maxShutOut)
	closed := min(timeFor(outageBursts*e.burst(), e.rate)+shutOut, longestWindow)
	return e.by503 && now <= l.acceptedAt+max(closed, shutOut)
}

// timeFor is the time that a cost takes at a rate, or 0 if there is no rate.
func timeFor(cost, rate float64) float64 {
	if rate == 0 {
		return 0
	}
	return cost / rate
}
