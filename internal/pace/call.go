package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/quota"
)

// A Call asks to be admitted.
type Call struct {
	Party  *fair.Party
	Urgent bool
	Scope  string
	Cost   int // from 0 to meter.MaxCount

	// Tracked calls have an end, which must be reported with Pass.Done.
	Tracked bool
	// Request marks a tracked call that draws on the quota with this key.
	Request bool
	Quota   quota.Key
	// Outer is the pass of an enclosing call to the same host. This call
	// shares its slot, and the first such call uses what it paid.
	Outer *Pass
}

// A claim is a call as the host understands it.
type claim struct {
	Call
	scope               *scope // nil if the host has no state
	slot                bool   // it needs a slot of its own
	prepaid             bool   // it is the first call nested in Outer
	hostCost, scopeCost int
}

func (h *Host) claim(now time.Duration, call *Call, c *claim) (err error) {
	*c = claim{Call: *call, slot: call.Tracked, hostCost: call.Cost, scopeCost: call.Cost}
	if call.Tracked || call.Scope != "" {
		h.needState()
	}
	if h.state != nil {
		if c.scope, err = h.scopeNamed(now, call.Scope); err != nil {
			return err
		}
	}
	if outer := call.Outer; outer != nil && outer.host == h && !outer.ended {
		c.slot = false
		if c.prepaid = !outer.lent; c.prepaid {
			outer.lent = true
			c.hostCost = max(0, call.Cost-outer.cost)
			if outer.scope == c.scope {
				c.scopeCost = c.hostCost
			}
		}
	}
	return nil
}
