package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/fleet"
)

// liftPatience is generous, since a tool that lifts a pause has yet to connect.
const liftPatience = 2 * time.Second

// Consult follows an Allow that failed. If all that the call lacks is the store's
// answer, it waits for that and tries again.
func (h *Host) Consult(cost int) bool {
	return h.registry.store != nil && h.consult(nil, &Call{Cost: cost, terms: terms{hostCost: cost, scopeCost: cost}}, nil)
}

// consultFirst reports whether the queue would give a call up for want of an
// answer: because it may not wait at all, or for a pause that may have been lifted.
func (h *Host) consultFirst(now time.Duration, p Patience) bool {
	return h.state != nil && h.link != nil && (p.Max < fleet.Patience || h.pause.until > now)
}

func (h *Host) consult(cancel <-chan struct{}, c *Call, pass *Pass) (ok bool) {
	h.registry.store.await(cancel, fleet.Patience, func() (done bool) {
		h, now := h.lock()
		defer h.unlock(now)
		var err error
		if c.scope, err = h.scopeNamed(now, c.Scope); err != nil {
			return true // the queue reports it
		}
		_, ok = h.tryAdmit(now, c, pass)
		if ok || h.queue != nil && h.queue.ahead(c) {
			return true
		}
		h.link.readyAt(now, 0)
		return !h.link.asking(now) && !h.registry.global.asking(now)
	})
	return ok
}

func (g *global) asking(now time.Duration) bool {
	if !g.active.Load() {
		return false
	}
	g.lock(now)
	defer g.mu.Unlock()
	return g.seats.Head() == nil && g.link.asking(g.now)
}

// AwaitLift follows Reset, and returns why the fleet has not been told, if it has not.
func (h *Host) AwaitLift() (err error) {
	if h.registry.store == nil {
		return nil
	}
	h.registry.store.await(nil, liftPatience, func() (done bool) {
		h, now := h.lock()
		defer h.unlock(now)
		if err, done = h.link.err, !h.link.account.Lifting(); !done {
			err = errSilent
		}
		return done
	})
	return err
}

// await calls try now, after each exchange and at the end of patience, until it is done.
func (s *store) await(cancel <-chan struct{}, patience time.Duration, try func() (done bool)) {
	answered := *s.answered.Load()
	if try() {
		return
	}
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	for {
		select {
		case <-answered:
			if answered = *s.answered.Load(); try() {
				return
			}
		case <-timeout.C:
			try()
			return
		case <-cancel:
			return
		}
	}
}
