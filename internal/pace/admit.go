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
func (h *Host) readyAt(now time.Duration, st stage, c *Call) time.Duration {
	at := now
	switch {
	case st == hostStage:
		at = h.pause.readyAt(c)
		for m := range h.meters() {
			at = max(at, m.ReadyAt(now, c.hostCost))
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
	case c.Request != nil && h.quotas != nil:
		at = h.quotas.ReadyAt(now, c.account.key)
	}
	return at
}

// tryAdmit admits the call if every stage lets it and nobody is ahead of it.
// Otherwise it returns a time before which it is no use asking again.
func (h *Host) tryAdmit(now time.Duration, c *Call, pass *Pass) (notBefore time.Duration, ok bool) {
	if h.state == nil {
		return h.tryPlain(now, c.Cost)
	}
	if at := h.readyAt(now, hostStage, c); at > now || h.queue != nil && h.queue.ahead(c) {
		return at, false
	}
	for st := slotStage; st <= quotaStage; st++ {
		if h.readyAt(now, st, c) > now {
			return now, false
		}
	}
	if h.link.readyAt(now, c.hostCost) > now || !h.registry.global.take(now, nil, c.hostCost) {
		return now, false
	}
	h.admit(now, c, pass)
	return now, true
}

// tryPlain is tryAdmit for a host that has nothing but its configured limit.
func (h *Host) tryPlain(now time.Duration, cost int) (notBefore time.Duration, ok bool) {
	if at := h.limit.ReadyAt(now, cost); at > now || !h.registry.global.take(now, nil, cost) {
		return at, false
	}
	h.limit.Take(now, cost)
	h.admitted++
	h.lastUsed = now
	return now, true
}

// admit charges every stage. It fills in pass if the call is tracked.
func (h *Host) admit(now time.Duration, c *Call, pass *Pass) {
	if !c.prepaid {
		h.admitted++
	}
	h.lastUsed = now
	endsPause := !c.prepaid && h.pause.take(now)
	for m := range h.meters() {
		m.Take(now, c.hostCost)
		if endsPause {
			m.DropBurst(now)
		}
	}
	h.link.take(now, c.hostCost)
	s := c.scope
	s.lastUsed = now
	s.limit.Take(now, c.scopeCost)
	if s.pause.take(now) || endsPause {
		s.limit.DropBurst(now)
	}
	if c.Tracked {
		h.track(now, c, pass)
	} else if h.learn && c.scopeCost > 0 {
		s.learner.Sent(now, c.scopeCost, nil)
	}
}
