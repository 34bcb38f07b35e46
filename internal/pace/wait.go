package pace

import (
	"context"
	"errors"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/meter"
	"github.com/hostpace/hostpace/internal/queue"
)

// ErrCancelled reports that a waiter's context ended first.
var ErrCancelled = errors.New("cancelled while waiting")

// ErrHeld reports that a waiter's Gate has closed. It has taken nothing.
var ErrHeld = errors.New("held back while waiting")

// LongWait is how long a call may wait before Policy.OnLongWait hears of it.
const LongWait = time.Minute

// A Timeout bounds a wait.
type Timeout struct {
	Max time.Duration
	// Early gives up a little before the context's deadline rather than at it.
	Early bool
}

// An early wait gives up a twentieth of its time before the deadline, or this much.
const maxEarly = 20 * time.Millisecond

// Within returns how long a wait under ctx may take, and whether it is the
// context's deadline that says so.
func (t Timeout) Within(ctx context.Context) (d time.Duration, byDeadline bool) {
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		if t.Early {
			left -= min(left/20, maxEarly)
		}
		if left < t.Max {
			return left, true
		}
	}
	return min(t.Max, meter.Never), false
}

// Wait blocks until the call is admitted, and returns how long that took. A call
// that brings a permit is tracked: Wait fills it in, and Permit.Done must follow.
// The error is ErrCancelled, ErrHeld, a *LateError or a *FullError.
func (h *Host) Wait(ctx context.Context, c *Call, t Timeout, p *Permit) (time.Duration, error) {
	h, now := h.lock()
	err := h.setTerms(now, c, p != nil)
	if err != nil || h.tryAdmit(now, c, p) {
		h.updateUnpaced(now)
		h.unlock(now)
		return 0, err
	}
	consult := h.consultFirst(now, c, t)
	h.unlock(now)
	if consult && h.consult(ctx.Done(), c, p) {
		return 0, nil
	}
	return h.sleep(ctx, c, t, p)
}

func (h *Host) sleep(ctx context.Context, c *Call, t Timeout, p *Permit) (time.Duration, error) {
	// A context is the user's code, so it is asked while no lock is held.
	timeout, byDeadline := t.Within(ctx)
	w := &waiter{Call: *c, permit: p, byDeadline: byDeadline, cancel: ctx.Done(), finished: make(chan struct{})}
	err := h.enqueue(w, timeout)
	if err == nil {
		w.await(timeout)
		err = w.err
	}
	if late, ok := errors.AsType[*LateError](err); ok {
		late.ByDeadline = byDeadline && late.Cause.Kind < UnreadBodies
		if late.ByDeadline && p != nil && w.waited == 0 && 0 < timeout && timeout <= LongWait && h.draining() {
			if !attempt.Sleep(ctx, timeout) && errors.Is(ctx.Err(), context.Canceled) {
				return 0, ErrCancelled
			}
			w.waited, w.heldBy = timeout, bound{cause: late.Cause, limit: late.Limit}
			h.Count(Totals{Throttled: 1, Waited: timeout})
			late.RetryIn = max(late.RetryIn-timeout, 0)
		}
	}
	if c.Explain && w.waited > 0 {
		c.HeldBy = &LateError{Cause: w.heldBy.cause, Limit: w.heldBy.limit}
	}
	return w.waited, err
}

// draining notes a call that cannot go before its deadline, and reports whether so
// many have failed at once that workers must be running through their backlog.
// Such a call had better use up its time, so that the hold-up costs few others.
func (h *Host) draining() bool {
	const perSecond, burst = 1, 16
	h, now := h.lock()
	defer h.unlock(now)
	h.needState()
	if h.turnedAway >= now+burst*time.Second/perSecond {
		return true
	}
	h.turnedAway = max(h.turnedAway, now) + time.Second/perSecond
	return false
}

func (h *Host) enqueue(w *waiter, timeout time.Duration) (err error) {
	h, now := h.lock()
	defer h.unlock(now)
	h.needState()
	h.lastUsed = now
	if err = h.place(now, &w.Call); err != nil {
		return err
	}
	if h.waiting == nil {
		h.waiting = &waiting{globalSeat: globalSeat{host: h}}
	}
	defer func() {
		// No forecast foresees a wait for a slot, which shows only once the queue has asked.
		if h.dispatch(now); w.Explain && err == nil && w.heldBy.at <= now && !closed(w.finished) {
			w.heldBy = h.explain(now, w)
		}
	}()
	if h.waiting.Len() >= MaxWaiters {
		return &FullError{"calls waiting for one host", MaxWaiters}
	}
	if err = turnAway(now, &w.Call); err != nil {
		return err
	}
	w.since, w.deadline = now, now+timeout
	h.volunteer(now, &w.Call)
	late := h.forecast(now, &w.Call, h.ahead(now, &w.Call))
	if late.at > max(now, w.deadline) {
		h.withdraw(&w.Call)
		return late.error(now)
	}
	w.heldBy, w.knownLong = late, late.at > now+LongWait
	w.host = h // only here, since the sleeper reads it with no lock
	h.join(w)
	h.link.ReadyAt(now, 0) // to hear of a pause, or its end, whatever else holds the call
	h.updateUnpaced(now)
	return nil
}

// ahead returns what is sure to go before a newcomer. It first clears out those
// at the front who have been cancelled, and have yet to wake and leave.
func (h *Host) ahead(now time.Duration, c *Call) queue.Backlog {
	for {
		first, backlog := h.waiting.First(h.keyOf(c))
		if first == nil || !first.Call.(*waiter).cancelled() {
			return backlog
		}
		h.giveUp(now, first.Call.(*waiter))
	}
}

// await has Policy.OnLongWait told, once, of a wait that is or will be long.
func (w *waiter) await(timeout time.Duration) {
	returned := false
	defer func() {
		if w.leave(); !returned && w.err == nil && w.permit != nil { // that panicked, as the call was admitted
			w.permit.Done(new(attempt.Outcome), new(attempt.Effects), false)
		}
	}()
	untold := min(LongWait, timeout)
	if w.knownLong {
		untold = 0
	}
	if w.sleep(untold) && timeout > untold {
		w.host.tellLongWait(w)
		w.sleep(timeout - untold)
	}
	returned = true
}

// sleepOnce reports whether the waiter is still waiting after d.
func (w *waiter) sleepOnce(d time.Duration) bool {
	if d <= 0 {
		return true
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-w.finished:
	case <-w.cancel:
	case <-timer.C:
		return true
	}
	return false
}

func (w *waiter) leave() {
	if closed(w.finished) {
		return
	}
	h := w.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.registry.Now()
	if h.dispatch(now); !closed(w.finished) { // its turn may have come at this very instant
		h.giveUp(now, w)
		h.dispatch(now)
	}
}

func (h *Host) tellLongWait(w *waiter) {
	var why *LateError
	h.mu.Lock()
	if now := h.registry.Now(); !closed(w.finished) {
		b := h.explain(now, w)
		paused := b.cause.Kind == Paused || h.pausedUntil(&w.Call) > max(now, b.at-worthReview)
		if !paused || h.unlogged(now, &w.Call) {
			why = b.error(now)
		}
	}
	h.mu.Unlock()
	if tell := h.registry.policy.Load().OnLongWait; why != nil && tell != nil {
		tell(h.key, why)
	}
}

// giveUp ends the wait of one whose context or timeout has run out.
func (h *Host) giveUp(now time.Duration, w *waiter) {
	// The context's timer and ours are for the same deadline, read an instant apart.
	if now < w.deadline-time.Millisecond {
		h.finish(now, w, ErrCancelled)
	} else {
		h.finish(now, w, h.explain(now, w).error(now))
	}
}

// finish takes a waiter out of the queue and wakes it.
func (h *Host) finish(now time.Duration, w *waiter, err error) {
	h.leave(w)
	w.waited, w.err = now-w.since, err
	if w.waited > 0 {
		h.totals.Throttled++
		h.totals.Waited += w.waited
	}
	if err != nil {
		h.withdraw(&w.Call)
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
