package adapt

import "math"

const (
	calmDoubt  = 0.1
	timerSlack = 0.002
)

type pacer struct {
	next    float64
	holding bool
}

type doubt struct {
	level, noise float64
	test         uint8
}

type cycle struct {
	start   mark
	count   int
	starved bool
}

type stop struct {
	on            bool
	at, backoffAt float64
	refusal       mark
	lag, pause    float64
	pace          float64
}

// learner is the state of a host that has refused.
type learner struct {
	trace  *trace
	broken brokenRoutes
	pacer  pacer
	doubt  doubt
	cycle  cycle
	stop   stop

	rate, burst, peak, rtt float64
	sumN, sumT, lastLag    float64
	first                  trace
	firstEnd               mark
	clock, hold, tau, push float64
}

func (l *learner) pace() float64 {
	return l.rate + l.push*math.Exp(min((l.clock-l.hold)/l.tau, 30))
}

func (l *learner) send(t *Ticket) {
	if l.stop.on && (l.rate == 0 || l.stop.lag > 0 || l.stop.pause > 0) {
		l.pacer.next = t.at + 1.5*l.rtt
		if l.rate > 0 {
			l.pacer.next = max(l.pacer.next, t.at+t.cost/l.rate)
		}
		return
	}
	if l.rate == 0 {
		return
	}
	gap := t.cost / l.pace()
	if l.stop.on {
		gap = t.cost / l.rate
	}
	late := t.at - l.pacer.next
	if late > gap+0.02 {
		l.cycle.starved = true
	} else if late <= timerSlack {
		l.clock += gap
	}
	if l.doubt.test > 0 {
		t.test = l.doubt.test
		l.doubt.test = (l.doubt.test + 1) % 6
		gap *= [...]float64{0, 0, 0, 2, 2, 2}[t.test]
	}
	l.pacer.next = max(l.pacer.next, t.at-timerSlack) + gap
}

func (l *learner) refused(now float64, t Ticket, pause float64) {
	l.trace.refuse(t.at, t.cost)
	l.rtt = max(now-t.at, 1e-4)
	s := &l.stop
	if t.at < s.backoffAt {
		return
	}
	if s.on {
		d, n := now-s.at, s.refusal.n-l.cycle.start.n
		switch {
		case l.rate > 0:
			s.lag = max(0.4*d, 0.2*l.burst/l.rate)
		case n > 0:
			s.lag = max(0.4*d, min(0.2*n*d, 10*d, 1))
		default:
			s.lag = min(0.4*d, 1)
		}
		s.lag = min(s.lag, 30)
		s.backoffAt, s.pause = now, s.pause+pause
		l.pacer.next = now + max(s.lag, pause)
		return
	}
	d := &l.doubt
	d.level++
	if t.test > 0 {
		d.level++
	}
	expected := d.noise < 0.001 && l.cycle.count >= 2 && l.clock > 0.3*l.hold
	if pause == 0 && !expected && d.level < 2+40*d.noise-0.05 {
		if d.test == 0 && l.rate > 0 && t.test == 0 {
			d.test = 1
		}
		return
	}
	d.test = 0
	*s = stop{on: true, at: now, backoffAt: now, pause: pause, refusal: mark{t.at, t.before - l.trace.lost + t.cost}}
	wait := l.rtt / 2
	if l.rate > 0 {
		wait, s.pace = max(0.25/l.rate, 0.2*l.rtt), l.pace()
	}
	l.pacer.next = max(l.pacer.next, now) + wait
}

func (l *learner) accepted(t Ticket, latency float64) {
	d := &l.doubt
	d.level *= 0.75
	d.noise *= 1 - 1.0/400
	if t.test == 5 && d.level < 1 {
		d.noise += 1.0 / 400
	}
	if l.stop.on && t.at >= l.stop.at {
		end := mark{t.at, t.before - l.trace.lost}
		l.measure(end, latency)
		l.stop.on, l.clock, d.level = false, 0, 0
		l.cycle.start, l.cycle.starved = end, false
	}
}

func (l *learner) measure(end mark, latency float64) {
	s, start := l.stop, l.cycle.start
	n, span := end.n-start.n, end.at-start.at
	if n <= 0 || span <= 0 {
		return
	}
	l.cycle.count++
	if l.cycle.count == 1 {
		l.burst, l.rate = n, n/max(span, 10*l.rtt)
		l.hold, l.push, l.tau = 0, l.rate, max(n/(1.5*l.rate), 3*l.rtt)
		l.first, l.firstEnd = *l.trace, end
		if s.lag == 0 && s.pause == 0 {
			l.firstEnd = end
		}
		return
	}
	old := l.rate
	off, slack := n-old*span, 2+0.005*n+old*(0.2*l.rtt+s.lag+l.lastLag)
	l.lastLag = s.lag
	switch {
	case off > slack || l.cycle.starved || s.pause > 0 || l.cycle.count == 2:
		e := end
		if s.lag == 0 && s.pause > 0 {
			e = s.refusal
		}
		for range 4 {
			l.rate = max(n/span, l.trace.leastRate(start.at, e, l.burst))
			if l.cycle.count > 2 {
				break
			}
			l.burst = l.firstFill(l.rate)
		}
		if s.pause > 0 && s.pace > 1.03*old {
			l.rate = max(l.rate, old)
		}
		l.sumN = min(n, 25+l.rate*l.rtt)
		l.sumT = l.sumN / l.rate
	case off < -slack:
		l.sumN, l.sumT, l.hold = n, span, l.hold/2
		l.rate = n / span
	default:
		l.sumN, l.sumT, l.hold = l.sumN/2+n, l.sumT/2+span, l.hold*2
		l.rate = l.sumN / l.sumT
	}
	l.peak *= math.Exp(-span / 180)
	if n > 100+2*l.burst {
		l.peak = max(l.peak, n/span)
	}
	top := max(l.rate, l.peak)
	if s.pause == 0 {
		l.burst = l.firstFill(top)
	}
	l.hold = max(min(l.hold, max(300/top, 1)), 10*latency, max(25, min(2*l.burst, 300))/top)
	l.tau = l.hold / 5
	l.push = 0.025*top + 0.1*s.lag*l.rate/l.tau
	if loss := s.pause - max(0, n/l.rate-(s.refusal.at-start.at)); loss > s.pause/2 {
		l.hold = max(l.hold, 30*loss)
		l.tau = max(l.tau, s.pause)
		l.push = min(l.burst/l.tau, 0.1*top)
	}
}

func (l *learner) firstFill(rate float64) float64 {
	deepest := l.first.fill(l.firstEnd, rate)
	for _, m := range l.first.marks[:l.first.len] {
		deepest = max(deepest, l.first.fill(m, rate))
	}
	return max(deepest, 1)
}
