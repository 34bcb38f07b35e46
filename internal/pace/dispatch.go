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

// releaseReady returns when the front gate's head can go, or that it now waits
// its turn under the global limit.
func (h *Host) releaseReady(now time.Duration) (wakeAt time.Duration, atGlobal bool) {
	q := h.queue
	for head := q.front.head(); head != nil; head = q.front.head() {
		w := head.waiter
		if w.cancelled() {
			h.finish(now, w, ErrCancelled)
			continue
		}
		if st, until := h.heldAt(now, &w.Call); st != hostStage {
			q.holdBack(head, st, until)
			continue
		}
		if at := h.readyAt(now, hostStage, &w.Call); at > now {
			return at, false
		}
		if at := h.link.readyAt(now, w.hostCost); at > now {
			return at, false
		}
		if !h.registry.global.take(now, &q.globalSeat, w.hostCost) {
			return meter.Never, true
		}
		h.admit(now, &w.Call, &w.pass)
		for s := head; s != nil; {
			following := s.next()
			s.in.spots.Charge(&s.entry, w.turnCost(s.in.key.stage))
			s = following
		}
		h.finish(now, w, nil)
	}
	return meter.Never, false
}

// heldAt returns the narrowest stage past the host's that holds a call back.
// A shut gate holds everyone, or cheap calls would starve a costly one.
func (h *Host) heldAt(now time.Duration, c *Call) (stage, time.Duration) {
	for st := quotaStage; st > hostStage; st-- {
		if g := h.queue.aside[c.gateKey(st)]; g != nil && g.shut() {
			return st, g.opensAt.Key()
		}
		if at := h.readyAt(now, st, c); at > now {
			return st, at
		}
	}
	return hostStage, now
}

// turnCost is what a call's job is charged for its turn at a stage. A free call
// takes no token, but it does take a slot or a request from a quota.
func (c *Call) turnCost(st stage) int {
	if st == hostStage {
		return c.hostCost
	}
	return max(c.Cost, 1)
}

func (h *Host) wake() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dispatch(h.registry.Now())
}
