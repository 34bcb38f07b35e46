package pace

import (
	"iter"
	"slices"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/part"
)

// This file gives each Retry-After to a part, by package part's question.

// widenAfter is how many parts in a row must be told to pause before all are.
const widenAfter = 3

// A streak is parts that were given like long pauses, with nothing accepted in between.
type streak struct {
	parts    []*partState
	refusals []part.Refusal
	serial   uint64 // of the host's latest admission when it began
}

func (s *streak) endAt(accepted uint64) {
	if accepted > s.serial {
		s.parts, s.refusals = nil, nil
	}
}

func (p *Permit) refusal(now time.Duration, o *attempt.Outcome) *part.Refusal {
	unavailable := o.Status == attempt.StatusUnavailable // which servers also say of one file on tape
	return &part.Refusal{
		Traits: *p.host.traitsOf(p.subject), Status: o.Status, SentAt: p.since, At: now, Wait: min(o.Wait, MaxPause),
		Resource: unavailable || o.Kind == attempt.Failed || p.refusals.passedOver > 0,
		Wrapped:  p.wrapped,
	}
}

// obey pauses the part that was refused, and all of its scope if that is plainly meant.
func (h *Host) obey(now time.Duration, scope, own *partState, r *part.Refusal, change *Change) {
	if own.pause.logIf(h.pauseFor(now, &own.pause, own, r)) {
		change.Paused = r.Wait
	}
	h.tellWholeFleet(now, own, r)
	t := scope.trouble
	// A path that has never worked would be refused anyway, and says nothing of the rest.
	if node := own.trouble.node; r.Wait < part.LongPause || t.node.Size() == 1 || node.Like() != node {
		return
	}
	s := &t.streak
	if len(s.parts) == 0 || !s.refusals[0].SameLimit(r) {
		*s = streak{serial: h.admitted}
	}
	if !slices.Contains(s.parts, own) {
		s.parts, s.refusals = append(s.parts, own), append(s.refusals, *r)
	}
	if q := t.wide.question; len(s.parts) < widenAfter && (q == nil || !q.Settled(r)) {
		return
	}
	for i := range s.refusals {
		if t.wide.logIf(h.pauseFor(now, &t.wide, scope, &s.refusals[i])) {
			change.Part, change.Paused = "", r.Wait
		}
	}
	*s = streak{}
}

// pauseFor extends a pause that a part owns, and reports whether a new one began.
func (h *Host) pauseFor(now time.Duration, p *pause, owner *partState, r *part.Refusal) (began bool) {
	if p.question == nil {
		p.question = new(part.Question[*partState])
	}
	opened := p.question.Add(owner.trouble.node, *r, int(owner.inFlight))
	began = h.extend(now, p, r.Until(), owner, h.boundBy(p, owner))
	if opened {
		h.review(now, p, owner)
	}
	return began
}

// boundBy yields the waiters that a pause may hold.
func (h *Host) boundBy(p *pause, owner *partState) iter.Seq[*waiter] {
	if p != &owner.pause || owner == &h.whole && len(h.scopes) > 0 {
		return h.waiters()
	}
	return owner.waiters.All()
}

// review follows news about a pause. It looks for a waiter to ask with, and fails
// those whose wait is now certain, and too long.
func (h *Host) review(now time.Duration, p *pause, owner *partState) {
	for w := range h.boundBy(p, owner) {
		if !p.question.Wanted() {
			break
		}
		if w.asks == nil && h.volunteer(now, &w.Call) {
			h.leave(w)
			h.join(w)
			break
		}
	}
	h.failHopeless(now, h.boundBy(p, owner))
}

// volunteer makes a call the question about the one pause that holds it, if that is
// wanted. A call whose quota is empty is passed over, since all would wait for its reset.
func (h *Host) volunteer(now time.Duration, c *Call) bool {
	var only *pause
	for _, p := range h.pauses(c) {
		if p == nil || p.until <= now {
			continue
		}
		if only != nil {
			return false
		}
		only = p
	}
	if !c.tracked || c.asks != nil || only == nil || only.question == nil || !only.question.Wanted() {
		return false
	}
	if c.quota.emptyAt(now, now+part.LongPause) || !only.question.Ask(now, h.traitsOf(c.Subject)) {
		return false
	}
	c.asks = only
	return true
}

// withdraw is for a call that gives up waiting. The next dispatch looks for another to ask with.
func (h *Host) withdraw(c *Call) {
	if p := c.asks; p != nil && p.question != nil && c.tracked {
		p.question.Withdraw()
		h.waiting.unasked = append(h.waiting.unasked, p)
	}
	c.asks = nil
}

// asksInVain reports whether a call's question has been answered while it waited,
// or is about a pause that no longer binds it.
func (h *Host) asksInVain(now time.Duration, c *Call) bool {
	if c.asks == nil || !c.tracked { // an untracked call only shares the question of the call around it
		return false
	}
	pauses := h.pauses(c)
	return c.asks.until <= now || !slices.Contains(pauses[:], c.asks) || !h.inDoubt(now, c.asks, c)
}

// inDoubt reports whether a call may yet be let off a pause. One that reports no
// outcome cannot ask, but gains by another's asking.
func (h *Host) inDoubt(now time.Duration, p *pause, c *Call) bool {
	return p.question != nil && p.question.InDoubt(now, h.traitsOf(c.Subject))
}

func (h *Host) witness(now time.Duration, pause *pause, owner *partState, p *Permit, o *attempt.Outcome) {
	q := pause.question
	if pause.until <= now || q == nil {
		return
	}
	if p.opaque && !p.lent {
		q.HoldOpaque() // it made no request through the limiter, so it has a client that the pause cannot hold
	}
	if p.asks != nil || !q.Witness(p.since, o.Kind == attempt.Answered) {
		return
	}
	h.review(now, pause, owner)
	if at := q.WitnessesCountAt(); at > now {
		time.AfterFunc(at-now, func() { h.askAgain(pause) }) // the attempts still in flight may never end
	}
}

// askAgain looks, from outside the lock, for a waiter to ask about a pause with.
func (h *Host) askAgain(p *pause) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiting != nil {
		h.waiting.unasked = append(h.waiting.unasked, p)
		h.dispatch(h.registry.Now())
	}
}

// answer takes in how the call that asked has ended.
func (h *Host) answer(now time.Duration, p *Permit, o *attempt.Outcome, change *Change) {
	pause, q := p.asks, p.asks.question
	if q == nil || q.Part() == nil {
		return // the pause has been lifted, or has moved
	}
	owner := q.Part().State
	switch {
	case o.Kind.Refusal():
		q.Refused(p.refusal(now, o))
	case o.Kind != attempt.Answered || !q.Accepted(p.since):
		q.Withdraw()
	case pause != &owner.pause:
		q.Close()
		h.lift(pause)
		return
	default:
		h.narrow(now, owner, h.traitsOf(p.subject), change)
		return
	}
	h.review(now, pause, owner)
}

// narrow moves each refusal of a part's pause to a trait that an accepted call lacks.
func (h *Host) narrow(now time.Duration, owner *partState, accepted *part.Traits, change *Change) {
	node := owner.trouble.node
	for _, r := range owner.pause.question.Refusals() {
		if name, differs := node.Differ(&r.Traits, accepted, true); differs && node.Find(&r.Traits) == node {
			h.split(now, owner, &r.Traits, name, change)
		}
	}
	if len(change.Found) > 0 {
		h.reassign(now, owner)
	} else {
		owner.pause.question.Withdraw()
	}
}

// reassign gives each refusal of a part's pause to the part that it now belongs to.
func (h *Host) reassign(now time.Duration, owner *partState) {
	p, node := &owner.pause, owner.trouble.node
	if p.until <= now || p.question == nil ||
		!slices.ContainsFunc(p.question.Refusals(), func(r part.Refusal) bool { return node.Find(&r.Traits) != node }) {
		return
	}
	refusals, logged := p.question.Close(), p.logged
	h.lift(p)
	for i := range refusals {
		to := node.Find(&refusals[i].Traits).State
		h.pauseFor(now, &to.pause, to, &refusals[i])
		to.pause.logged = max(to.pause.logged, logged)
	}
}

func (h *Host) lift(p *pause) {
	*p = pause{question: p.question, filed: p.filed, lifted: true}
	h.notBefore.Store(0)
	h.recheck(p)
}
