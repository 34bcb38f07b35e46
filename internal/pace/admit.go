package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/meter"
)

// A stage is one thing that may hold a call back. Each is part of the one before.
type stage uint8

const (
	hostStage  stage = iota // the host's limits and pause
	slotStage               // its cap on calls in flight
	scopeStage              // the scope's limit, pause and learned pace
	quotaStage              // what headers said is left of the account's quota
)

// readyAt returns when a stage will let the call go, as things stand.
func (h *Host) readyAt(now time.Duration, st stage, c *claim) time.Duration {
	at := now
	switch {
	case st == hostStage:
		for m := range h.meters() {
			at = max(at, m.ReadyAt(now, c.hostCost))
		}
		if h.state != nil {
			at = max(at, h.pause.readyAt(c))
		}
	case st == slotStage:
		if c.slot && h.caps.InFlight > 0 && h.inFlight >= h.caps.InFlight {
			at = meter.Never
		}
	case st == scopeStage:
		at = max(at, c.scope.pause.readyAt(c), c.scope.limit.ReadyAt(now, c.scopeCost))
		if h.learn && (c.slot || c.scopeCost > 0) {
			at = max(at, c.scope.learner.ReadyAt(now, c.slot))
		}
	case c.Request && h.quotas != nil:
		at = h.quotas.ReadyAt(now, c.Quota)
	}
	return at
}

// tryAdmit admits the call if every stage lets it and nobody is ahead of it.
// Otherwise it returns a time before which it is no use asking again.
func (h *Host) tryAdmit(now time.Duration, c *claim, pass *Pass) (notBefore time.Duration, ok bool) {
	if at := h.readyAt(now, hostStage, c); at > now {
		return at, false
	}
	if h.state != nil {
		if h.queue != nil && h.queue.ahead(c) {
			return now, false
		}
		for st := slotStage; st <= quotaStage; st++ {
			if h.readyAt(now, st, c) > now {
				return now, false
			}
		}
	}
	if !h.registry.global.take(now, nil, c.hostCost) {
		return now, false
	}
	h.admit(now, c, pass)
	return now, true
}

// admit charges every stage. It fills in pass if the call is tracked.
func (h *Host) admit(now time.Duration, c *claim, pass *Pass) {
	if !c.prepaid {
		h.calls.Add(1)
	}
	h.touch(now)
	endsPause := h.state != nil && !c.prepaid && h.pause.take(now)
	for m := range h.meters() {
		if m.Take(now, c.hostCost); endsPause {
			m.DropBurst(now)
		}
	}
	if h.state == nil {
		return
	}
	s := c.scope
	s.lastUsed = now
	if s.limit.Take(now, c.scopeCost); s.pause.take(now) || endsPause {
		s.limit.DropBurst(now)
	}
	if c.Tracked {
		h.track(now, c, pass)
	} else if h.learn && c.scopeCost > 0 {
		s.learner.Sent(now, c.scopeCost, false)
	}
}
