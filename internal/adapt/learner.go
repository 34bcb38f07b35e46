package adapt

const (
	// youngCalls is the trust under which one refusal is believed at any time.
	youngCalls = 8.0
	// slidShare is how far below its peak a window's rate must be for a refusal to count as noise.
	slidShare = 0.04
	// mostCycles is the share of them that must end in a surprise for tests to be suspected.
	mostCycles = 0.5
)

// learner is the state of a host that has refused. At any time it has no rate
// yet, paces, is stopped, or has left the matter to a cap.
type learner struct {
	trace   *trace
	gauge   gauge
	broken  brokenRoutes
	pacer   pacer
	doubt   doubt
	est     estimate
	planner planner
	cap     capper

	stopped     bool
	stop        stop
	onset       mark // of the refusals now in doubt
	pausedUntil float64
	acceptedAt  float64 // of the latest success

	serial uint64 // of the last call sent
	fresh  uint64 // of the first sent since a refusal was last acted on
}

func newLearner(t *trace, first mark, cost, latency float64) *learner {
	l := &learner{trace: t, gauge: gauge{unit: max(cost, 1), latency: latency}}
	l.est.start = first
	return l
}

func (l *learner) untroubled() bool { return !l.stopped && !l.doubt.raised() }

// pace is the rate at which to send, or 0 if there is none.
func (l *learner) pace() float64 {
	if l.est.rate == 0 {
		return 0
	}
	return max(l.est.rate+l.pacer.extra(), l.est.proven)
}

// resume begins the cycle again at the first call after a silence, which says
// nothing of the server and would dilute every mean.
func (l *learner) resume(t Ticket) {
	l.stopped, l.pacer.idle, l.doubt.level = false, 0, 0
	l.est.resume(l.trace.markOf(t))
}

func (l *learner) sent(t *Ticket) {
	l.serial++
	t.serial = l.serial
	l.gauge.sent(t.cost)
	if l.stopped && l.stop.scoutGotThrough(*t, l.gauge) {
		l.recover(l.stop.scout)
	}
	switch {
	case l.cap.limit > 0:
		t.calm = l.cap.extra == 0
	case l.stopped:
		t.calm = false
		l.pacer.space(t.at, l.stop.gapAfter(t.cost, l.gauge))
	case l.est.rate > 0:
		gap := t.cost / l.pace()
		t.calm = l.pacer.early()
		t.gained = float32(l.pacer.age(t.at, gap))
		l.pacer.space(t.at, gap*l.doubt.shape(t))
	}
}

func (l *learner) accepted(now float64, t Ticket, latency float64) {
	l.gauge.accepted(now-t.at, latency)
	l.doubt.accepted(t)
	l.acceptedAt = now
	switch e := &l.est; {
	case l.cap.limit > 0:
		if t.serial >= l.fresh {
			l.cap.accepted(t)
		}
	case l.stopped:
		if t.serial < l.stop.serial {
			return
		}
		l.recover(t)
		if l.stop.stuck() || e.cycles <= 1 {
			l.pacer.next = min(l.pacer.next, max(now, t.at+gapAt(t.cost, l.pace())))
		}
	case e.rate == 0:
		l.pacer.next = 0
	case l.pacer.overdue():
		// A fixed window can take twice its size at once.
		e.proven = max(e.proven, l.trace.leastRate(e.start.at, l.trace.markOf(t), 2*e.memory()))
	}
}

// unknown takes back what was presumed of a call.
func (l *learner) unknown(now float64, t Ticket) {
	l.pacer.rewind(float64(t.gained))
	if neverLeft := now-t.at < l.gauge.trip/4; neverLeft || l.stopped {
		l.trace.refuse(t) // any other has most likely used the server's capacity
	}
	if l.stopped && t.serial == l.stop.scout.serial {
		// It may never have left, so the next need not wait for its answer.
		l.stop.scout, l.pacer.next = Ticket{}, min(l.pacer.next, t.at)
	}
}

func (l *learner) refused(now float64, t Ticket, o Outcome, lastOK uint64) {
	here, pause, bare503 := l.trace.refuse(t), o.Pause.Seconds(), o.Kind == Unavailable
	l.gauge.refused(now-t.at, t.cost)
	l.pausedUntil = max(l.pausedUntil, now+pause)
	broken := bare503 && l.broken.repeats(o.Route) && o.Route != lastOK
	switch {
	case t.serial < l.fresh:
		l.stop.refusals++
		return // one overshoot makes one slowdown
	case l.stopped:
		l.stop.extend(here, t.level, pause, bare503)
		if pause == 0 {
			l.stop.lag = l.stop.nextLag(now, &l.est, l.trace, l.gauge)
		}
		l.pacer.next = now + l.stop.lag
	case broken && lastOK == 0 && l.est.rate == 0 && now < l.est.start.at+minOutage:
		// Until something succeeds, a broken path looks just like a limit that is
		// quicker to refuse than to serve. Only give the successes time to return.
		l.pacer.next = now + min(now-l.est.start.at, outageLag)
		return
	case broken, !l.believe(here, t) && pause == 0:
		return
	case l.cap.limit > 0:
		l.cap.refused(pause, l.gauge)
		if l.cap.limit == 0 {
			l.est.start, l.est.wasFull, l.pacer.next = here, here, now
		}
	default:
		if l.est.rate > 0 && pause == 0 {
			l.est.window.classify(here, &l.est, l.gauge)
		}
		l.stopped, l.stop = true, stop{
			began: now, serial: l.serial + 1, first: here, last: here, level: t.level, pace: l.pace(),
			route: o.Route, refusals: 1, early: t.calm, outage: bare503, pause: pause,
		}
		l.stop.plan(&l.est, l.gauge)
		l.pacer.next = max(l.pacer.next, now) + l.stop.rest
	}
	l.fresh = l.serial + 1
}

// believe reports whether a refusal is the limit's doing, and tests it if unsure.
func (l *learner) believe(here mark, t Ticket) bool {
	if !l.doubt.raised() {
		l.onset = here
	}
	e := &l.est
	if l.cap.limit > 0 || e.rate == 0 {
		return l.doubt.refused(t, l.cap.extra > 0)
	}
	young := e.trust*e.rate < l.gauge.calls(youngCalls)
	switch {
	case l.doubt.refused(t, young || l.pacer.expectant()):
		return true
	case e.window.size == 0:
		// Slots fail every test, so there each random refusal would lower the rate.
		if e.contested < mostCycles || !e.mayHaveSlots(l.gauge) {
			l.doubt.startTest()
		}
	case e.peak > 0 && e.rate > (1-slidShare)*e.peak:
		// A window has no room for a test, and at its edge jitter looks like noise.
		l.doubt.suspects = 0
	}
	return false
}

// recover ends the stop, and with it the cycle, at a call that was accepted.
func (l *learner) recover(t Ticket) {
	c := cycle{
		stop: l.stop, start: l.est.start, end: l.trace.markOf(t), wasFull: l.est.wasFull,
		onset: l.onset, resumed: l.est.resumed, idle: l.pacer.idle, noise: l.doubt.noise,
	}
	if c.last.at > c.end.at { // a slow success, overtaken by later refusals
		c.end.n = max(c.end.n, c.first.n)
		c.last = c.end
	}
	if c.lag > 0 {
		lastAccepted := l.trace.back(c.last, l.gauge.unit)
		c.blocked = max(c.last.at-lastAccepted.at-jitterTrips*l.gauge.trip, 0)
	}
	l.stopped, l.pacer.idle = false, 0
	if !l.est.learn(&c, l.trace, l.gauge) {
		return
	}
	l.pacer.follow(l.planner.next(&c, &l.est, l.gauge), c.early && !c.stuck())
	if l.est.cycles > 1 && l.cap.consider(&c, l.gauge) {
		l.pacer.next = 0
	}
}

// gapAt is the time that a cost takes at a rate, or 0 if there is no rate.
func gapAt(cost, rate float64) float64 {
	if rate == 0 {
		return 0
	}
	return cost / rate
}
