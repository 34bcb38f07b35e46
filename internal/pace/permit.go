package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/inflight"
	"github.com/hostpace/hostpace/internal/part"
	"github.com/hostpace/hostpace/internal/quota"
)

// A Permit is a tracked call in flight. Its fields are under its host's lock.
type Permit struct {
	host        *Host
	scope, part *partState
	serial      uint64 // of the host's admissions
	since       time.Duration
	cost        int
	slot        bool
	lent        bool // a nested call has been made, so no other may use what it paid
	reported    bool // a nested call reports how the host answered, and knows better
	ended       bool
	explain     bool
	opaque      bool
	wrapped     bool // it is a request inside an opaque call

	load     inflight.Ticket
	sample   sample
	subject  part.Subject
	refusals *Refusals
	asks     *pause

	request     bool
	quota       quotaLeft // that issued the ticket
	quotaTicket quota.Ticket
}

// A Change is what the end of a call did that may be worth a line in a log.
type Change struct {
	Scope, Part string
	Found       []string      // the labels of new parts
	Abandoned   string        // the label of a part that is waited for no longer
	Paused      time.Duration // a pause of this length began
	Rate        float64       // the learned rate, if it has moved
	InFlight    int           // the learned limit on calls in flight, likewise
	Store       bool          // Host.Store must follow
}

func (p *Permit) begin(now time.Duration, h *Host, c *Call) {
	*p = Permit{} // a literal would be built elsewhere and copied, at a tenth of a request's cost
	p.host, p.scope, p.part, p.since, p.serial = h, c.scope, c.part, now, h.admitted
	p.cost, p.slot, p.request = c.Cost, c.slot, c.Request
	p.subject, p.refusals, p.asks, p.explain = c.Subject, c.Refusals, c.asks, c.Explain
	p.opaque, p.wrapped = c.Opaque, c.Request && c.Outer != nil && c.Outer.opaque
	p.countInFlight(1)
	if c.slot {
		h.inFlight++
	}
	if c.prepaid && c.Outer.part == c.part {
		// It is the request that the outer call was admitted for, and knows better how it went.
		p.sample, c.Outer.sample = c.Outer.sample, sample{}
		p.load, c.Outer.load = c.Outer.load, inflight.Ticket{}
	}
}

func (p *Permit) countInFlight(n int32) {
	p.part.inFlight += n
	p.scope.users += n
}

// Done must be called once, however the call ends. With keepSlot, FreeSlot must follow.
func (p *Permit) Done(o *attempt.Outcome, e *attempt.Effects, keepSlot bool) Change {
	h := p.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.registry.Now()
	p.ended = true
	p.countInFlight(-1)
	p.scope.lastUsed, h.lastUsed = now, now
	if o.Kind.Refusal() {
		h.totals.Refused++
	} else if o.Kind.Failure() {
		h.totals.Failed++
	}
	h.recordQuota(now, p, o)
	change := Change{Scope: p.scope.name, Rate: h.teach(now, p, o, e), InFlight: h.unload(now, p, o, e)}
	h.attribute(now, p, o, e, &change)
	p.part.worked = p.part.worked || o.Kind == attempt.Answered
	if keepSlot {
		p.keepSlot(now)
	} else {
		p.freeSlot()
	}
	if h.waiting != nil {
		h.waiting.Recheck((*learnedRate)(p.part))
		h.dispatch(now)
	}
	if h.memo != nil && (p.scope.trouble != nil || h.load.Ceiling() != h.memo.ceiling || h.memo.urgent) {
		h.remember(now, false)
		change.Store = h.link == nil || e.Pause > 0 || h.memo.urgent
	}
	return change
}

// FreeSlot returns the slot that Done kept.
func (p *Permit) FreeSlot() {
	h := p.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.slot {
		h.kept.count--
	}
	p.freeSlot()
	h.dispatch(h.registry.Now())
}

func (p *Permit) freeSlot() {
	h := p.host
	if !p.slot {
		return
	}
	p.slot = false
	h.inFlight--
	h.recheck((*slots)(h))
}
