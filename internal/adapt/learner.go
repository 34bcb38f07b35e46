package adapt

const (
	// expectShare is the part of a hold after which one refusal is believed.
	expectShare = 0.25
	// youngCalls is the trust under which one is believed at any time.
	youngCalls = 8.0
	// testableCalls is the smallest window that has room for a test.
	testableCalls = 20.0
	slidShare     = 0.03
	// silentTrips is how many round trips without a refusal mean that a call was accepted.
	silentTrips = 2.0
)

// learner is the state of a host that has refused.
type learner struct {
	trace   *trace
	gauge   gauge
	broken  brokenRoutes
	pacer   pacer
	doubt   doubt
	est     estimate
	planner planner
	cap     capper

	stopped bool
	stop    stop
	onset   mark // of the refusals now in doubt

	serial uint64 // of the last call sent
	fresh  uint64 // of the first sent since a refusal was last acted on
}

func newLearner(t *trace, first, cost, latency float64) *learner {
	l := &learner{trace: t, gauge: gauge{unit: max(cost, 1), latency: latency}}
	l.est.start.at = first
	return l
}

func (l *learner) untroubled() bool { return !l.stopped && !l.doubt.raised() }

func (l *learner) pace() float64 {
	if l.est.rate == 0 {
		return 0
	}
	return max(l.est.rate+l.pacer.extra(), l.est.proven)
}

func (l *learner) sent(t *Ticket) {
	l.serial++
	t.serial = l.serial
	l.gauge.sent(t.cost)
	if l.stopped {
		l.scout(t)
	}
	switch {
	case l.cap.limit > 0:
		t.calm = l.cap.extra == 0
	case l.stopped:
		l.spaceScouts(t)
	case l.est.rate > 0:
		gap := t.cost / l.pace()
		t.calm = l.pacer.early()
		t.gained = float32(l.pacer.age(t.at, gap))
		l.pacer.space(t.at, gap*l.doubt.shape(t))
	}
}

// scout notes the first call after a wait. Where successes are slow, it has
// been accepted once its refusal is overdue.
func (l *learner) scout(t *Ticket) {
	s, silence := &l.stop, silentTrips*l.gauge.trip
	if !s.sent {
		s.scout, s.sent = *t, true
	} else if l.gauge.latency > silence && t.at > s.scout.at+silence {
		l.recover(s.scout)
	}
}

// spaceScouts lets each call's refusal return before the next, unless the
// server should have room again already.
func (l *learner) spaceScouts(t *Ticket) {
	t.calm = false
	if l.est.rate > 0 {
		l.pacer.space(t.at, t.cost/l.est.rate)
	}
	if l.est.rate == 0 || l.stop.stuck() {
		l.pacer.next = max(l.pacer.next, t.at+scoutTrips*l.gauge.trip)
	}
}

func (l *learner) accepted(now float64, t Ticket, latency float64) {
	l.gauge.accepted(now-t.at, latency)
	l.doubt.accepted(t)
	switch {
	case l.cap.limit > 0:
		if t.serial >= l.fresh {
			l.cap.accepted(t)
		}
	case l.stopped:
		if t.serial >= l.stop.serial {
			l.recover(t)
			if l.stop.stuck() || l.est.cycles <= 1 {
				l.pacer.next = min(l.pacer.next, max(now, t.at+t.cost/max(l.pace(), tick)))
			}
		}
	case l.est.rate > 0 && l.pacer.overdueBy() > 0:
		l.est.proven = max(l.est.proven, l.trace.leastRate(l.est.start.at, l.trace.markOf(t), 2*l.est.memory()))
	}
}

// unknown takes back what was presumed of a call.
func (l *learner) unknown(t Ticket) {
	l.pacer.rewind(float64(t.gained))
	if t.serial == l.stop.scout.serial {
		l.stop.sent = false
	}
}

func (l *learner) refused(now float64, t Ticket, o Outcome, lastOK uint64) {
	here, pause := l.trace.refuse(t), o.Pause.Seconds()
	l.gauge.trip = max(now-t.at, minTrip)
	broken := o.Kind == Unavailable && l.broken.repeats(o.Route) && o.Route != lastOK
	if t.serial < l.fresh {
		return // one overshoot makes one slowdown
	}
	if l.stopped {
		l.stop.outage = l.stop.outage && o.Kind == Unavailable
		l.refusedAgain(now, here, t, pause)
		return
	}
	if broken || !l.believe(here, t) && pause == 0 {
		return
	}
	l.fresh = l.serial + 1
	if l.cap.limit > 0 {
		if l.cap.refused(pause, l.gauge); l.cap.limit == 0 {
			l.est.start, l.est.wasFull, l.pacer.next = here, here, now
		}
		return
	}
	if l.est.rate > 0 && pause == 0 {
		l.est.window.classify(here, &l.est, l.gauge)
	}
	l.stopped, l.stop = true, stop{
		began: now, serial: l.fresh, first: here, last: here, level: t.level, pace: l.pace(), early: t.calm,
		outage: o.Kind == Unavailable, rest: restAfter(&l.est, l.gauge), pause: pause,
	}
	l.pacer.next = max(l.pacer.next, now) + l.stop.rest
}

// believe reports whether a refusal is the limit's doing, and tests it if unsure.
func (l *learner) believe(here mark, t Ticket) bool {
	if !l.doubt.raised() {
		l.onset = here
	}
	e, g := &l.est, l.gauge
	if l.cap.limit > 0 || e.rate == 0 {
		return l.doubt.refused(t, l.cap.extra > 0)
	}
	young := e.trust*e.rate < g.calls(youngCalls)
	if l.doubt.refused(t, young || l.pacer.clock >= expectShare*l.pacer.hold) {
		return true
	}
	if e.window.size == 0 || e.window.size >= g.calls(testableCalls) {
		l.doubt.startTest()
	} else if e.rate > (1-slidShare)*e.peak && e.peak > 0 {
		l.doubt.suspects = 0
	}
	return false
}

func (l *learner) refusedAgain(now float64, here mark, t Ticket, pause float64) {
	s := &l.stop
	s.last, s.level, s.sent, s.lag = here, min(s.level, t.level), false, 0
	if s.pause += pause; pause == 0 {
		s.lag = s.nextLag(now, &l.est, l.trace, l.gauge)
	}
	l.fresh, l.pacer.next = l.serial+1, now+s.lag
}

// recover ends the stop, and with it the cycle, at a call that was accepted.
func (l *learner) recover(t Ticket) {
	c := cycle{stop: l.stop, start: l.est.start, wasFull: l.est.wasFull, onset: l.onset, idle: l.pacer.idle, noise: l.doubt.noise}
	c.end = l.trace.markOf(t)
	if c.last.at > c.end.at { // a slow success, overtaken by later refusals
		c.end.n = max(c.end.n, c.first.n)
		c.last = c.end
	}
	if c.lag > 0 {
		c.blocked = max(c.last.at-l.trace.back(c.last, l.gauge.unit).at-jitterTrips*l.gauge.trip, 0)
	}
	l.stopped, l.pacer.idle = false, 0
	if !l.est.learn(&c, l.trace, l.gauge) {
		return
	}
	// A surprise must not put off the probe, or noise could keep a low rate for ever.
	age := 0.0
	if c.early && !c.stuck() && l.pacer.hold > 0 {
		age = l.pacer.clock / l.pacer.hold
	}
	l.pacer.curve = l.planner.next(&c, &l.est, l.gauge)
	l.pacer.clock = carryShare * age * l.pacer.hold
	if l.est.cycles > 1 && l.cap.consider(&c, l.gauge) {
		l.pacer.next = 0
	}
}

const (
	carryShare = 0.8
)
