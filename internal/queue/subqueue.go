package queue

import (
	"math"
	"slices"
	"time"

	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/minheap"
)

// A subqueue is the FIFOs whose first calls wait for one constraint.
type subqueue[C Constraint, K comparable] struct {
	of    C
	turns fair.Queue[*fifo[C, K]]
	due   minheap.Item[time.Duration, *subqueue[C, K]]
	hold[C, K]
}

func (s *subqueue[C, K]) head() *fifo[C, K] {
	if turn := s.turns.Head(); turn != nil {
		return turn.Value
	}
	return nil
}

// advance reports whether a FIFO's first call may go, and otherwise has it wait
// for the first constraint in its way. The FIFO is unplaced, or heads its sub-queue.
func (q *Queue[C, K]) advance(now time.Duration, f *fifo[C, K]) bool {
	e, from := f.first(), f.in
	if from != nil {
		e.pass(from.of)
	}
	needs := e.Call.Needs(now)
	i, at := q.firstInTheWay(now, e, needs)
	switch {
	case i == len(needs):
		q.charge(e, needs)
		return true
	case from != nil && needs[i].Of == from.of:
		q.due.Set(&from.due, at)
		return false
	}
	if from != nil {
		own := slices.IndexFunc(needs, func(n Need[C]) bool { return n.Of == from.of })
		if own > i {
			e.setbacks++
			q.dropHolds(e)
		}
		if own >= 0 && needs[own].Cost > 0 && (own < i || needs[own].Slot && e.overtaken) {
			e.keep(now, from)
		}
	}
	q.leave(f)
	q.join(f, needs[i])
	for _, n := range needs[:i] {
		e.pass(n.Of)
	}
	q.renewHolds(now, e)
	return false
}

// firstInTheWay returns the index of the first need that cannot be met, and when
// to ask again. The index is len(needs) if all can.
func (q *Queue[C, K]) firstInTheWay(now time.Duration, e *Entry[C, K], needs []Need[C]) (int, time.Duration) {
	for i, n := range needs {
		if s := q.subqueues[n.Of]; s != nil {
			if s.stops(now, e) {
				return i, s.until
			}
			if s.head() != nil && !slices.Contains(e.passed, n.Of) {
				return i, now
			}
		}
		if at := n.Of.ReadyAt(now, n.Cost); at > now {
			return i, at
		}
	}
	return len(needs), now
}

// charge counts a call's turn at each constraint that others want too.
func (q *Queue[C, K]) charge(e *Entry[C, K], needs []Need[C]) {
	needsSlot := slices.ContainsFunc(needs, func(n Need[C]) bool { return n.Slot })
	for _, n := range needs {
		if s := q.subqueues[n.Of]; s != nil {
			s.turns.Charge(e.Key.Flow, max(e.Cost, 1))
			if s.holder != nil && s.holder.awaitsSlot && !needsSlot {
				s.holder.overtaken = true
			}
		}
	}
}

func (q *Queue[C, K]) join(f *fifo[C, K], n Need[C]) {
	s := q.subqueues[n.Of]
	if s == nil {
		s = &subqueue[C, K]{of: n.Of}
		s.due.Value, q.subqueues[n.Of] = s, s
	}
	e, rank := f.first(), fair.Ordinary
	if e.Key.Urgent {
		rank = fair.Urgent
	} else if slices.Contains(e.passed, n.Of) {
		rank = fair.Returning
	}
	f.in, e.awaitsSlot = s, n.Slot
	s.turns.Push(&f.turn, e.Key.Flow, rank)
	if s.head() == f {
		q.askSoon(s)
	}
}

// leave takes a FIFO out of its sub-queue, or out of the unplaced.
func (q *Queue[C, K]) leave(f *fifo[C, K]) {
	s := f.in
	if s == nil {
		f.unplaced.Remove()
		return
	}
	f.in = nil
	s.turns.Remove(&f.turn)
	q.askSoon(s) // the next call may cost less
}

// askSoon has a sub-queue asked before any that waits for a time, and the one with the oldest
// head first. Two constraints may draw on one supply, and one must not always come second.
func (q *Queue[C, K]) askSoon(s *subqueue[C, K]) {
	at := time.Duration(math.MinInt64)
	if f := s.head(); f != nil && f.backlog.Calls > 0 { // its last call may be on its way out
		at += time.Duration(f.first().arrival)
	}
	q.due.Set(&s.due, at)
}

func (e *Entry[C, K]) pass(c C) {
	if !slices.Contains(e.passed, c) {
		e.passed = append(e.passed, c)
	}
}

// WaitsFor returns the constraint that holds up a call's FIFO, and when it is next asked.
func (e *Entry[C, K]) WaitsFor() (c C, at time.Duration, ok bool) {
	if s := e.fifo.in; s != nil {
		return s.of, s.due.Key(), true
	}
	return c, 0, false
}
