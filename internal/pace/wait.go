package pace

import (
	"context"
	"errors"
	"time"

	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/meter"
)

// ErrCancelled reports that a waiter's context ended first.
var ErrCancelled = errors.New("cancelled while waiting")

// Patience bounds a wait.
type Patience struct {
	Max time.Duration
	// Early gives up a little before the context's deadline rather than at it.
	Early bool
}

// An early wait gives up a twentieth of its time before the deadline, or this much.
const maxEarly = 20 * time.Millisecond

// Within returns how long a wait under ctx may take, and whether it is the
// context's deadline that says so.
func (p Patience) Within(ctx context.Context) (d time.Duration, byDeadline bool) {
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		if p.Early {
			left -= min(left/20, maxEarly)
		}
		if left < p.Max {
			return left, true
		}
	}
	return min(p.Max, meter.Never), false
}

// Wait blocks until the call is admitted, and returns how long that took. It
// fills in pass if the call is tracked. The error is ErrCancelled, a *LateError
// or a *FullError.
func (h *Host) Wait(ctx context.Context, c *Call, p Patience, pass *Pass) (time.Duration, error) {
	h, now := h.lock()
	err := h.setTerms(now, c)
	if err == nil {
		if _, ok := h.tryAdmit(now, c, pass); !ok {
			consult := h.consultFirst(now, p)
			h.unlock(now)
			if consult && h.consult(ctx.Done(), c, pass) {
				return 0, nil
			}
			return h.sleep(ctx, c, p, pass)
		}
		h.updateUnpaced(now)
	}
	h.unlock(now)
	return 0, err
}

type waiter struct {
	Call
	spot     spot
	line     *line
	inLine   fair.Link[*waiter]
	since    time.Duration
	deadline time.Duration
	cancel   <-chan struct{}

	// The outcome, which may be read once finished is closed.
	finished chan struct{}
	pass     Pass
	waited   time.Duration
	err      error
}

func (w *waiter) cancelled() bool { return closed(w.cancel) }

func (h *Host) sleep(ctx context.Context, c *Call, p Patience, pass *Pass) (time.Duration, error) {
	// A context is the user's code, so it is asked while no lock is held.
	patience, byDeadline := p.Within(ctx)
	c.account.find(c.Request, h.registry.seed) // quotas may appear while it sleeps
	w := &waiter{Call: *c, cancel: ctx.Done(), finished: make(chan struct{})}
	h, err := h.enqueue(w, patience)
	if err == nil {
		h.await(w, patience)
		err = w.err
	}
	if late, ok := errors.AsType[*LateError](err); ok {
		late.ByDeadline = byDeadline
	}
	if err == nil && c.Tracked {
		*pass = w.pass
	}
	return w.waited, err
}

func (h *Host) enqueue(w *waiter, patience time.Duration) (_ *Host, err error) {
	h, now := h.lock()
	defer h.unlock(now)
	h.needState()
	h.lastUsed = now
	if w.scope, err = h.scopeNamed(now, w.Scope); err != nil {
		return h, err
	}
	if h.queue == nil {
		h.queue = &queue{lines: map[lineKey]*line{}}
		h.queue.globalSeat.host = h
	}
	defer h.dispatch(now)
	if h.queue.waiting >= MaxWaiters {
		return h, &FullError{"calls waiting for one host", MaxWaiters}
	}
	w.since, w.deadline = now, now+patience
	key := h.lineKey(w)
	if late := h.forecast(now, &w.Call, h.backlog(now, key)); late.at > max(now, w.deadline) {
		return h, late.error(now)
	}
	h.queue.joinLine(w, key)
	h.queue.add(w)
	h.link.readyAt(now, 0) // to hear of a pause, or its end, whatever else holds the call
	h.updateUnpaced(now)
	return h, nil
}

func (h *Host) await(w *waiter, patience time.Duration) {
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	select {
	case <-w.finished:
		return
	case <-w.cancel:
	case <-timeout.C:
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.registry.Now()
	h.dispatch(now)
	if closed(w.finished) { // its turn may have come at this very instant
		return
	}
	h.giveUp(now, w)
	h.dispatch(now)
}

// giveUp ends the wait of one whose context or patience has run out.
func (h *Host) giveUp(now time.Duration, w *waiter) {
	// The context's timer and ours are for the same deadline, read an instant apart.
	if now < w.deadline-time.Millisecond {
		h.finish(now, w, ErrCancelled)
	} else {
		h.finish(now, w, h.timedOut(now, w).error(now))
	}
}

// finish takes a waiter out of the queue and wakes it.
func (h *Host) finish(now time.Duration, w *waiter, err error) {
	h.queue.remove(w)
	w.waited, w.err = now-w.since, err
	if w.waited > 0 {
		h.totals.Throttled++
		h.totals.Waited += w.waited
	}
	close(w.finished)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
