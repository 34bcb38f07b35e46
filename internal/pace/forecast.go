package pace

import (
	"iter"
	"time"

	"github.com/hostpace/hostpace/internal/meter"
	"github.com/hostpace/hostpace/internal/queue"
)

// worthReview is how much longer a pause must get before the queue is searched
// again for calls that it dooms. The rest find out at their deadlines.
const worthReview = time.Second

// A Cause is why a call waits.
type Cause struct {
	Kind CauseKind
	Name string // of the job or scope, if it has to do with one
	Part string // the label of a part that was found, if it has to do with one
}

// A CauseKind is a kind of Cause.
type CauseKind uint8

// The kinds of Cause. Those up to GlobalLimit let calls through in turn.
const (
	OtherCalls CauseKind = iota
	HostLimit
	JobLimit
	ScopeLimit
	FleetLimit
	GlobalLimit
	Paused
	EmptyQuota
	LearnedRate
	LearnedInFlight
	InFlightCap
	UnreadBodies // the cap again, with every slot kept by a body that nobody reads
	Abandoned    // a part that keeps refusing, and whose calls have starved others
)

// A LateError reports a call that could not go in the time that it had.
type LateError struct {
	Cause      Cause
	Limit      meter.Limit   // if the cause is one
	Ahead      int           // calls queued before it, if they are why
	RetryIn    time.Duration // the least that it would still have waited
	ByDeadline bool          // the time was the context's, not Timeout.Max
}

func (*LateError) Error() string { return "the wait would be too long" }

// A bound is a time before which a call cannot go, and why.
type bound struct {
	at    time.Duration
	cause Cause
	limit meter.Limit
	ahead int
}

func (b *bound) raise(other bound) {
	if other.at > b.at {
		*b = other
	}
}

func (b bound) error(now time.Duration) *LateError {
	return &LateError{Cause: b.cause, Limit: b.limit, Ahead: b.ahead, RetryIn: b.at - now}
}

// forecast bounds a call's wait by what is certain. Other jobs may stop, so only
// the calls ahead in its own FIFO count.
func (h *Host) forecast(now time.Duration, c *Call, ahead queue.Backlog) bound {
	var room [maxNeeds]need
	halt, b := bound{at: now}, bound{at: now} // nothing goes before halt, and then limits set the pace
	for _, n := range h.needs(now, c, room[:0]) {
		f := n.Of.forecast(now, halt.at, n.Cost, ahead)
		if p, ok := n.Of.(*pause); ok && h.inDoubt(now, p, c) {
			continue
		} else if p == &c.part.pause {
			f.cause.Name, f.cause.Part = c.part.name, c.part.label()
		}
		if b.raise(f); f.cause.Kind > GlobalLimit {
			halt.raise(f)
		}
	}
	if halt.at-now > b.at-halt.at {
		halt.at = b.at // most of the wait is the halt
		return halt
	}
	return b
}

// explain says why a waiter is still there.
func (h *Host) explain(now time.Duration, w *waiter) bound {
	b := h.forecast(now, &w.Call, queue.Backlog{})
	if c, at, ok := w.entry.WaitsFor(); ok && b.at <= now {
		b = c.forecast(now, now, w.Cost, queue.Backlog{})
		if b.at = now; at < meter.Never {
			b.at = max(now, at)
		}
	}
	if b.cause.Kind <= GlobalLimit {
		b.ahead = h.waiting.Len() - 1
	}
	return b
}

// failHopeless wakes the waiters that can no longer go in time, so that they need
// not sleep to find that out. Each FIFO's come in order. The caller dispatches afterwards.
func (h *Host) failHopeless(now time.Duration, waiters iter.Seq[*waiter]) {
	backlogs := map[queue.Key[class]]queue.Backlog{}
	for w := range waiters {
		ahead := backlogs[w.entry.Key]
		if w.cancelled() {
			h.giveUp(now, w)
		} else if h.partOf(w.scope, w.Subject) != w.part { // it has been split off since it came
			h.move(now, w)
		} else if b := h.forecast(now, &w.Call, ahead); b.at > max(now, w.deadline) {
			h.finish(now, w, b.error(now))
		} else {
			if b.at > now {
				w.heldBy.raise(b)
			}
			ahead.Add(w.entry.Cost)
			backlogs[w.entry.Key] = ahead
		}
	}
}
