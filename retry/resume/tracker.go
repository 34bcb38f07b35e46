package resume

import (
	"cmp"
	"sync"
)

// A Tracker finds the position that is safe to store while workers finish a
// stream's changes out of order: the last one with nothing unfinished at or
// before it.
//
// It never compares positions, so they may be opaque, like CouchDB's. Its memory
// follows the unfinished work alone, however far the rest runs ahead. The zero
// value is ready to use, is safe for concurrent use, and must not be copied.
type Tracker[P any] struct {
	mu     sync.Mutex
	origin span[P]  // the finished work before the first unfinished piece
	last   *span[P] // nil until the first Begin
	moved  bool     // whether origin holds any work
}

// A span is one unfinished piece of work, and the finished ones that follow it.
type span[P any] struct {
	end        P // the position of the last of them
	prev, next *span[P]
}

// Begin records work that takes the stream to pos. Call it in stream order,
// before the work goes to a worker, and call done once the work is durable.
// Work that fails is never done, and holds the safe position back. To call done
// again does nothing.
func (t *Tracker[P]) Begin(pos P) (done func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &span[P]{end: pos, prev: cmp.Or(t.last, &t.origin)}
	s.prev.next, t.last = s, s
	return func() { t.finish(s) }
}

// finish merges s into the span before it.
func (t *Tracker[P]) finish(s *span[P]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.prev == nil {
		return
	}
	t.moved = t.moved || s.prev == &t.origin
	s.prev.end, s.prev.next = s.end, s.next
	if s.next == nil {
		t.last = s.prev
	} else {
		s.next.prev = s.prev
	}
	*s = span[P]{}
}

// Safe returns the position to store, which only ever moves forward. Until the
// first piece of work is done there is none, and ok is false.
func (t *Tracker[P]) Safe() (pos P, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.origin.end, t.moved
}
