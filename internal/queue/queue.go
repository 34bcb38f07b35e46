package queue

import (
	"iter"
	"maps"
	"math"
	"time"

	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/minheap"
)

// A Constraint is anything that can hold calls back.
type Constraint interface {
	comparable
	// ReadyAt returns now or earlier if a call of this cost may go, and otherwise
	// when to ask again. If that time comes forward, its owner calls Queue.Recheck.
	ReadyAt(now time.Duration, cost int) time.Duration
}

// A Need is what a call takes from one constraint. With a cost of 0 it only obeys it.
type Need[C Constraint] struct {
	Of   C
	Cost int
	Slot bool // the constraint waits for other calls to end, not for time to pass
}

// A Call is what waits.
type Call[C Constraint] interface {
	// Needs lists the call's constraints as they are now, narrowest first. The last
	// is asked only when all the others are ready, and if it is too, the call goes.
	Needs(now time.Duration) []Need[C]
}

// A Key names a FIFO. The calls of one Class need the same constraints.
type Key[K comparable] struct {
	Class  K
	Flow   *fair.Flow
	Urgent bool // before the flow's other calls
}

// An Entry is a call's place in a Queue.
type Entry[C Constraint, K comparable] struct {
	Call Call[C]
	Key  Key[K]
	Cost int // that its flow is charged for the turn

	arrival uint64
	fifo    *fifo[C, K]
	link    fair.Link[*Entry[C, K]]

	passed     []C // the constraints at which it has had its turn
	holds      []*subqueue[C, K]
	setbacks   int // times that it was sent back to an earlier constraint
	awaitsSlot bool
	overtaken  bool // while it awaited a slot, by a call that needed none
}

// A Backlog sums up the calls in a FIFO. Only they are sure to go before a newcomer to it.
type Backlog struct {
	Calls   int
	Cost    int64
	Largest int
}

// Add counts one more call.
func (b *Backlog) Add(cost int) {
	*b = Backlog{b.Calls + 1, b.Cost + int64(cost), max(b.Largest, cost)}
}

type fifo[C Constraint, K comparable] struct {
	entries fair.List[*Entry[C, K]]
	backlog Backlog

	// It is in a sub-queue, or else in the queue's list of those yet to be placed.
	in       *subqueue[C, K]
	turn     fair.Entry[*fifo[C, K]]
	unplaced fair.Link[*fifo[C, K]]
}

func (f *fifo[C, K]) first() *Entry[C, K] { return f.entries.Front().Value }

// A Queue is empty as its zero value. After any change, call Next until it
// returns nil, and then again at WakeAt.
type Queue[C Constraint, K comparable] struct {
	fifos     map[Key[K]]*fifo[C, K]
	unplaced  fair.List[*fifo[C, K]]
	subqueues map[C]*subqueue[C, K]
	due       minheap.Heap[time.Duration, *subqueue[C, K]] // all of them, by when to ask again
	arrivals  uint64
	size      int
}

// Len returns the number of calls that wait.
func (q *Queue[C, K]) Len() int { return q.size }

// Add puts a call at the end of its FIFO.
func (q *Queue[C, K]) Add(e *Entry[C, K]) {
	if q.fifos == nil {
		q.fifos, q.subqueues = map[Key[K]]*fifo[C, K]{}, map[C]*subqueue[C, K]{}
	}
	f := q.fifos[e.Key]
	if f == nil {
		f = new(fifo[C, K])
		f.turn.Value, q.fifos[e.Key] = f, f
		q.unplaced.PushBack(&f.unplaced, f)
	}
	q.size++
	q.arrivals++
	e.arrival, e.fifo = q.arrivals, f
	f.entries.PushBack(&e.link, e)
	f.backlog.Add(e.Cost)
}

// Remove takes a call out, from anywhere.
func (q *Queue[C, K]) Remove(e *Entry[C, K]) {
	f, wasFirst := e.fifo, e.fifo.first() == e
	q.size--
	e.link.Remove()
	f.backlog.Calls--
	f.backlog.Cost -= int64(e.Cost)
	if !wasFirst {
		return
	}
	q.dropHolds(e)
	e.passed, e.setbacks, e.overtaken = nil, 0, false
	q.leave(f)
	if f.backlog.Calls == 0 {
		delete(q.fifos, e.Key)
	} else {
		q.unplaced.PushBack(&f.unplaced, f)
	}
}

// Next returns a call that may go now, or nil. The owner takes what the call
// needs, and removes it.
func (q *Queue[C, K]) Next(now time.Duration) *Entry[C, K] {
	for {
		f := q.nextToAsk(now)
		if f == nil {
			return nil
		}
		if q.advance(now, f) {
			return f.first()
		}
	}
}

func (q *Queue[C, K]) nextToAsk(now time.Duration) *fifo[C, K] {
	if first := q.unplaced.Front(); first != nil {
		return first.Value
	}
	for due := q.due.Min(); due != nil && due.Key() <= now; due = q.due.Min() {
		switch s := due.Value; {
		case s.head() != nil:
			return s.head()
		case s.lapsed(now):
			q.due.Remove(due)
			delete(q.subqueues, s.of)
		case s.holder.awaitsSlot:
			q.due.Set(due, math.MaxInt64)
		default:
			q.due.Set(due, s.until)
		}
	}
	return nil
}

// WakeAt returns when to call Next again. The queue must not be empty.
func (q *Queue[C, K]) WakeAt() time.Duration { return q.due.Min().Key() }

// Recheck says that a constraint may be ready sooner than it said.
func (q *Queue[C, K]) Recheck(c C) {
	if s := q.subqueues[c]; s != nil {
		q.askSoon(s)
	}
}

// Awaited reports whether anybody waits for a constraint, or holds it. A call
// that needs it must then queue, even if the constraint is ready.
func (q *Queue[C, K]) Awaited(c C) bool { return q.subqueues[c] != nil }

// Waiting reports whether a call is waiting for a constraint, and not just holding it.
func (q *Queue[C, K]) Waiting(c C) bool { return q.Awaited(c) && q.subqueues[c].head() != nil }

// Constraints yields those that are awaited, in no order.
func (q *Queue[C, K]) Constraints() iter.Seq[C] { return maps.Keys(q.subqueues) }

// First returns the oldest call of a FIFO, or nil, and the FIFO's backlog.
func (q *Queue[C, K]) First(key Key[K]) (*Entry[C, K], Backlog) {
	if f := q.fifos[key]; f != nil {
		return f.first(), f.backlog
	}
	return nil, Backlog{}
}

// Backlogs yields each FIFO's backlog, in no order.
func (q *Queue[C, K]) Backlogs() iter.Seq2[Key[K], Backlog] {
	return func(yield func(Key[K], Backlog) bool) {
		for key, f := range q.fifos {
			if !yield(key, f.backlog) {
				return
			}
		}
	}
}

// All yields every call, each FIFO's in order. The one just yielded may be removed.
func (q *Queue[C, K]) All() iter.Seq[*Entry[C, K]] {
	return func(yield func(*Entry[C, K]) bool) {
		for _, f := range q.fifos {
			for e := range f.entries.All() {
				if !yield(e) {
					return
				}
			}
		}
	}
}
