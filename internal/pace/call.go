package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/part"
)

// A Call asks to be admitted.
type Call struct {
	Flow   *fair.Flow
	Urgent bool
	Scope  string
	Cost   int // from 0 to meter.MaxCount

	// Subject describes the call, if anything more is known of it. It is asked only
	// once the host has had trouble.
	Subject part.Subject
	// MaxUnread, if set, ends a wait for a slot once every slot is kept by a response
	// body, and none has been read for this long.
	MaxUnread time.Duration
	// MaxOutage is for how long the call waits even for a part that starves others.
	MaxOutage time.Duration

	// Gate, if set, may send a queued call back, with ErrHeld.
	Gate Gate
	// Refusals is a tracked call's record, kept through all its attempts.
	Refusals *Refusals
	// Request is set for a tracked call that may draw on a quota.
	Request bool
	// Opaque is set for a tracked call that has no traits, though requests inside it may.
	Opaque bool
	// Outer is the permit of an enclosing call to the same host. This call
	// shares its slot, and the first such call uses what it paid.
	Outer *Permit

	// With Explain, a Wait that takes any time sets HeldBy to its main cause,
	// and Permit.Done names the part even of a call that went well.
	Explain bool
	HeldBy  *LateError

	terms
}

// A Gate is a call's way through the host's guest, which it passed before it came
// to the queue, and which may close again.
type Gate interface {
	// Held is asked under the host's lock, when the call's turn is near.
	Held(Guest) bool
}

// terms are what the host makes of a call, afresh for each attempt.
type terms struct {
	scope, part                   *partState // nil if the host has no state
	asks                          *pause     // that it may go through, as its question
	quota                         quotaLeft
	hostCost, scopeCost, partCost int  // what Outer has not paid, at each level
	unlike                        bool // it waits apart from the calls that its part keeps refusing
	tracked                       bool // its end will be reported
	slot                          bool // it needs a slot of its own
	prepaid                       bool // it is the first call nested in Outer
}

func (h *Host) setTerms(now time.Duration, c *Call, tracked bool) (err error) {
	c.terms = terms{tracked: tracked, slot: tracked, hostCost: c.Cost, scopeCost: c.Cost, partCost: c.Cost}
	if h.state == nil && !tracked && c.Scope == "" {
		return nil
	}
	h.needState()
	if err = h.place(now, c); err != nil {
		return err
	}
	if c.scope.trouble != nil && c.Refusals != nil && c.Refusals.among == nil && !c.Opaque {
		c.noteArrival(now)
	}
	if outer := c.Outer; outer != nil && outer.host == h && !outer.ended {
		c.slot, outer.reported = false, outer.reported || tracked
		// A pause since then voids the payment, or it would end in a burst.
		c.prepaid = !outer.lent && (outer.asks != nil || h.pausedUntil(c) <= outer.since)
		if outer.lent = true; c.prepaid {
			if c.asks = outer.asks; tracked {
				outer.asks = nil // this call will know the answer first
			}
			c.hostCost = max(0, c.Cost-outer.cost)
			if outer.scope == c.scope {
				c.scopeCost = c.hostCost
			}
			if outer.part == c.part {
				c.partCost = c.hostCost
			}
		}
	}
	return nil
}

// place finds the call's scope, and its part of that.
func (h *Host) place(now time.Duration, c *Call) (err error) {
	if c.scope, err = h.scopeNamed(now, c.Scope); err == nil {
		c.part, c.quota = h.partOf(c.scope, c.Subject), h.quotaOf(now, c)
	}
	return err
}
