package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/meter"
)

// dispatch releases every waiter that can go now, and sets the timer for the next.
// It is called after anything that could let one go.
func (h *Host) dispatch(now time.Duration) {
	q := h.queue
	if q == nil {
		return
	}
	q.openDue(now)
	wakeAt, atGlobal := h.releaseReady(now)
	if !atGlobal {
		h.registry.global.leave(now, &q.globalSeat)
	}
	if first := q.opening.Min(); first != nil {
		wakeAt = min(wakeAt, first.Key())
	}
	switch {
	case q.waiting == 0:
		if q.timer != nil {
			q.timer.Stop()
		}
		h.queue = nil
		h.updateUnpaced(now)
	case q.timer == nil:
		q.timer = time.AfterFunc(wakeAt-now, h.wake)
	default:
		q.timer.Reset(wakeAt - now)
	}
}

// releaseReady returns when the next waiter at the front can go, and whether
// the host now waits its turn under the global limit.
func (h *Host) releaseReady(now time.Duration) (wakeAt time.Duration, atGlobal bool) {
	for {
		freeAt, _ := h.advance(now, &h.queue.free)
		if freeAt <= now {
			continue
		}
		if at, atGlobal := h.advance(now, &h.queue.front); at > now {
			return min(at, freeAt), atGlobal
		}
	}
}

// advance deals with a front gate's head, and returns when to look at the gate again.
func (h *Host) advance(now time.Duration, front *gate) (again time.Duration, atGlobal bool) {
	head := front.head()
	if head == nil {
		return meter.Never, false
	}
	w := head.waiter
	if w.cancelled() {
		h.giveUp(now, w)
		return now, false
	}
	if st, until := h.heldAt(now, w); st != hostStage {
		h.queue.holdBack(head, st, until)
		return now, false
	}
	if at := h.readyAt(now, hostStage, &w.Call); at > now {
		return at, false
	}
	if at := h.link.readyAt(now, w.hostCost); at > now {
		return at, false
	}
	if !h.registry.global.take(now, &h.queue.globalSeat, w.hostCost) {
		return meter.Never, true
	}
	h.admit(now, &w.Call, &w.pass)
	for s := head; s != nil; {
		following := s.next()
		s.in.spots.Charge(&s.entry, w.turnCost(s.in))
		s = following
	}
	h.finish(now, w, nil)
	return now, false
}

// heldAt returns the narrowest stage past the host's that holds a waiter back.
// A shut gate holds everyone, or cheap calls would starve a costly one.
func (h *Host) heldAt(now time.Duration, w *waiter) (stage, time.Duration) {
	for st := quotaStage; st > hostStage; st-- {
		if g := h.queue.aside[w.gateKey(st)]; g != nil && g.shut() {
			return st, g.opensAt.Key()
		}
		if at := h.readyAt(now, st, &w.Call); at > now {
			return st, at
		}
	}
	// The scope's other gate draws on the same tokens, and may be saving them up.
	if twin := h.queue.shutTwin(&w.Call); twin != nil && w.scopeCost > 0 {
		saver := twin.standIn.waiter
		if at := w.scope.limit.ReadyAt(now, saver.scopeCost); at > now && saver.since <= w.since {
			return scopeStage, max(at, twin.opensAt.Key())
		}
	}
	return hostStage, now
}

// turnCost is what a call's job is charged at a gate. A free call still takes a turn.
func (c *Call) turnCost(g *gate) int {
	if g.key.stage == hostStage {
		return max(c.hostCost, 1)
	}
	return max(c.Cost, 1)
}

func (h *Host) wake() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dispatch(h.registry.Now())
}
