package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/adapt"
	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/queue"
)

// learnedRate is the pace that a part's learner has found. It may still rise, so
// it is never held against a call in advance.
type learnedRate partState

func (l *learnedRate) ReadyAt(now time.Duration, _ int) time.Duration {
	if l.slots {
		return now
	}
	if (*partState)(l).pooled() {
		return l.trouble.share.ReadyAt()
	}
	return l.learner.ReadyAt(now)
}

func (l *learnedRate) take(now time.Duration, cost int, p *Permit) {
	if t := l.trouble; t != nil && t.share.Take(now, cost) && p != nil && l.learner.Rate() > 0 {
		p.host.link.Announce(now)
	}
	// Slots may prove wrong at the next answer, so the learner is left to finish its recovery.
	if l.slots && !l.learner.Recovering() || (*partState)(l).pooled() {
		l.learner.Suspend()
	} else if p == nil || p.sample.owed {
		l.learner.Sent(now, cost, nil)
	} else {
		p.sample.begin(now, (*partState)(l), cost)
	}
}

func (l *learnedRate) forecast(_, _ time.Duration, _ int, _ queue.Backlog) bound {
	return bound{cause: Cause{Kind: LearnedRate, Name: l.name, Part: (*partState)(l).label()}}
}

// pooled reports whether the part goes at a share of its fleet's pace, and not at its own learner's.
func (s *partState) pooled() bool { return s.trouble != nil && s.trouble.share.Paced() }

// A sample is an attempt whose outcome is owed to its part's learner.
type sample struct {
	owed       bool
	generation uint32
	adapt.Sample
}

func (s *sample) begin(now time.Duration, p *partState, cost int) {
	s.owed, s.generation = true, p.generation
	p.learner.Sent(now, cost, &s.Sample)
}

// teach gives the learner the outcome of a permit's attempt, and returns its rate if that has changed.
func (h *Host) teach(now time.Duration, permit *Permit, o *attempt.Outcome, e *attempt.Effects) (newRate float64) {
	p, s := permit.part, &permit.sample
	if heard := e.Learn || e.Overload && o.Kind.Refusal(); !heard {
		o = untaught(o)
	}
	if p.trouble != nil && o.Kind.Refusal() {
		p.trouble.share.Refuse(permit.since, permit.cost, o.Wait)
	}
	if !s.owed && h.learn && !p.slots && !p.pooled() && o.Kind == attempt.Refused {
		// A nested request looked fine, yet the caller found a refusal in it.
		s.begin(now, p, 0)
	}
	if !s.owed || s.generation != p.generation {
		return 0
	}
	s.owed = false
	before := p.learner.Rate()
	p.learner.Done(now, &s.Sample, o)
	if rate := p.learner.Rate(); rate != before && !p.slots {
		return rate
	}
	return 0
}

// untaught is what the learner hears of an outcome that says nothing of the limit:
// only whether the call may have used the server's capacity.
func untaught(o *attempt.Outcome) *attempt.Outcome {
	if o.Kind.Refusal() || o.Kind == attempt.Unreached {
		return &attempt.Outcome{Kind: attempt.Unreached}
	}
	return &attempt.Outcome{}
}
