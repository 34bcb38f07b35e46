package circuit

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// A line is the callers at an open circuit, in order of arrival. Each element
// holds the channel that wakes one. The Breaker's mutex guards it.
type line struct{ waiters list.List }

func (l *line) join() *list.Element { return l.waiters.PushBack(make(chan struct{}, 1)) }

func (l *line) first(w *list.Element) bool { return l.waiters.Front() == w }

// leave removes w, and lets the next in line see whether it is its turn.
func (l *line) leave(w *list.Element) {
	l.waiters.Remove(w)
	if next := l.waiters.Front(); next != nil {
		wake(next)
	}
}

func (l *line) wakeAll() {
	for w := l.waiters.Front(); w != nil; w = w.Next() {
		wake(w)
	}
}

func wake(w *list.Element) {
	select {
	case w.Value.(chan struct{}) <- struct{}{}:
	default:
	}
}

// sleep releases mu until w is woken, d passes or ctx ends.
func (l *line) sleep(ctx context.Context, w *list.Element, d time.Duration, mu *sync.Mutex) {
	woken := w.Value.(chan struct{})
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-woken:
	case <-time.After(d):
	case <-ctx.Done():
	}
}
