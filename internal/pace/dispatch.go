package pace

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/queue"
)

// waiting is a host's queue, with its timer.
type waiting struct {
	queue.Queue[constraint, class]
	timer      *time.Timer
	timerAt    time.Duration
	needs      [maxNeeds]need // of the call that was last asked
	nextReview time.Duration  // before which a new job does not cause failHopeless
	unasked    []*pause       // whose questions have been withdrawn
	accounts   accountWaiters
	globalSeat globalSeat
}

// A class is the calls that need the same constraints.
type class struct {
	part       *partState
	quota      quotaLeft
	slot, free bool
	unlike     bool // the calls that its part keeps refusing
	asks       *pause
}

// A waiter is a call in the queue.
type waiter struct {
	Call
	host       *Host
	permit     *Permit
	entry      queue.Entry[constraint, class]
	inPart     fair.Link[*waiter]
	inAccount  fair.Link[*waiter]
	since      time.Duration
	deadline   time.Duration
	byDeadline bool  // the deadline is its context's, and so covers the answer too
	knownLong  bool  // when it came
	heldBy     bound // the latest that has been forecast for it
	cancel     <-chan struct{}
	held       bool   // by its Gate, when last asked
	granted    []need // nil if it had to leave its FIFO when last asked

	// The result, which may be read once finished is closed.
	finished chan struct{}
	waited   time.Duration
	err      error
}

// Needs gives none to a call that is cancelled, held or too late, or that now belongs to another
// FIFO, so that it leaves its FIFO at once and takes no token.
func (w *waiter) Needs(now time.Duration) []need {
	h := w.host
	guest := h.guest.Load()
	w.held = guest != nil && w.Gate != nil && w.Gate.Held(*guest)
	if w.byDeadline && w.slot {
		h.load.Hurry(h.registry.epoch()+now, now-w.since, w.deadline-now)
	}
	moved := h.partOf(w.scope, w.Subject) != w.part || h.quotaOf(now, &w.Call) != w.quota
	if w.granted = nil; !w.held && !w.cancelled() && !w.tooLate(now) && !moved && !h.asksInVain(now, &w.Call) && !h.volunteer(now, &w.Call) {
		w.granted = h.needs(now, &w.Call, h.waiting.needs[:0])
	}
	return w.granted
}

// tooLate reports whether a call has waited so long that its answer would miss its deadline,
// while others could use its turn. If such calls were sent, a full queue would
// send no others, nothing would be answered, and nothing learned could be corrected.
func (w *waiter) tooLate(now time.Duration) bool {
	h := w.host
	return w.byDeadline && w.tracked && h.waiting.Len() > 1 && w.deadline-now < min(h.load.AnswerTime(), now-w.since)
}

func (w *waiter) cancelled() bool { return closed(w.cancel) }

func (h *Host) keyOf(c *Call) queue.Key[class] {
	kind := class{part: c.part, slot: c.slot, free: c.hostCost == 0, asks: c.asks, unlike: c.unlike, quota: c.quota}
	return queue.Key[class]{Class: kind, Flow: c.Flow, Urgent: c.Urgent}
}

func (h *Host) join(w *waiter) {
	w.entry.Call, w.entry.Key, w.entry.Cost = w, h.keyOf(&w.Call), w.hostCost
	h.waiting.Add(&w.entry)
	w.part.waiters.PushBack(&w.inPart, w)
	h.waiting.accounts.add(w)
	w.scope.users++
}

func (h *Host) leave(w *waiter) {
	h.waiting.Remove(&w.entry)
	w.inPart.Remove()
	h.waiting.accounts.remove(w)
	w.scope.users--
}

// waiters yields every call in the queue, each FIFO's in order.
func (h *Host) waiters() iter.Seq[*waiter] {
	return func(yield func(*waiter) bool) {
		if h.state == nil || h.waiting == nil {
			return
		}
		for e := range h.waiting.All() {
			if !yield(e.Call.(*waiter)) {
				return
			}
		}
	}
}

// move puts a waiter in the FIFO of the part that it now belongs to.
func (h *Host) move(now time.Duration, w *waiter) {
	h.leave(w)
	if w.part, w.quota = h.partOf(w.scope, w.Subject), h.quotaOf(now, &w.Call); h.asksInVain(now, &w.Call) {
		h.withdraw(&w.Call)
	}
	h.volunteer(now, &w.Call)
	_, ahead := h.waiting.First(h.keyOf(&w.Call))
	h.join(w)
	if b := h.forecast(now, &w.Call, ahead); b.at > max(now, w.deadline) {
		h.finish(now, w, b.error(now))
	} else if b.at > now {
		w.heldBy.raise(b)
	}
}

// regroup sorts the waiters into FIFOs again, after a change to what tells them apart.
func (h *Host) regroup(now time.Duration) {
	for _, w := range slices.SortedStableFunc(h.waiters(), func(a, b *waiter) int { return cmp.Compare(a.since, b.since) }) {
		h.leave(w)
		w.quota = h.quotaOf(now, &w.Call)
		h.join(w)
	}
}

// dispatch releases every waiter that can go now, and sets the timer for the next.
// It is called after anything that could let one go.
func (h *Host) dispatch(now time.Duration) {
	if h.state == nil || h.waiting == nil {
		return
	}
	q := h.waiting
	for e := h.next(now); e != nil; e = h.next(now) {
		if w := e.Call.(*waiter); w.granted != nil {
			h.admit(now, &w.Call, w.granted, w.permit)
			h.finish(now, w, nil)
		} else if w.cancelled() {
			h.giveUp(now, w)
		} else if w.held {
			h.finish(now, w, ErrHeld)
		} else if w.tooLate(now) {
			h.finish(now, w, h.explain(now, w).error(now))
		} else {
			h.move(now, w)
		}
	}
	if !q.Waiting((*globalTurn)(h)) {
		h.registry.global.leave(now, &q.globalSeat)
	}
	// Resetting a running timer makes the runtime visit every other, and each waiter has one.
	// So a timer that fires too soon is left to do so, and one that fires too late is replaced.
	if q.Len() > 0 && now < q.timerAt && q.timerAt <= q.WakeAt() {
		return
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	if q.Len() == 0 {
		h.waiting = nil
		h.updateUnpaced(now)
		return
	}
	q.timerAt = q.WakeAt()
	q.timer = time.AfterFunc(q.timerAt-now, func() { h.wake(nil) })
}

func (h *Host) next(now time.Duration) *queue.Entry[constraint, class] {
	for q := h.waiting; len(q.unasked) > 0; {
		p := q.unasked[0]
		if q.unasked = q.unasked[1:]; p.question != nil && p.question.Part() != nil {
			h.review(now, p, p.question.Part().State)
		}
	}
	return h.waiting.Next(now)
}

// recheck says that a constraint may be ready sooner than it said. A dispatch must follow.
func (h *Host) recheck(c constraint) {
	if h.waiting != nil {
		h.waiting.Recheck(c)
	}
}

// wake dispatches from outside the lock. If c is not nil, it may be ready sooner than it said.
func (h *Host) wake(c constraint) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiting != nil {
		h.waiting.Recheck(c)
		h.dispatch(h.registry.Now())
	}
}

// rulesChanged brings sleepers and shortcuts up to date with a new limit or pause.
// If it may be stricter, calls that can no longer make it fail now.
func (h *Host) rulesChanged(now time.Duration, stricter bool) {
	h.notBefore.Store(0)
	h.updateUnpaced(now)
	if h.state == nil || h.waiting == nil {
		return
	}
	if stricter {
		h.failHopeless(now, h.waiters())
	}
	for c := range h.waiting.Constraints() {
		h.waiting.Recheck(c)
	}
	h.dispatch(now)
}
