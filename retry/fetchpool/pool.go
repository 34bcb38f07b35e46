// Package fetchpool keeps asking for wanted items, each known to be on some
// sources, until one of the sources delivers.
//
// A [Pool] fetches nothing itself, and runs no goroutine. It says what to ask of
// whom, and is told how that went. Workers call [Pool.Next]; a client that sends
// requests in bulk calls [Pool.Batch] and [Pool.Dropped] instead.
//
// An item is handed out once in each ItemRetryDelay, each time for its next
// available source. A fetch that fails, or gets no answer in that time, counts
// against its source. Past TimeoutThreshold of those, the source backs off for 8
// growing periods, with 10 probe fetches after each. An answer to a probe
// restores it and clears its count. After the last period it is dropped, and so
// is any item that has no other source.
package fetchpool

import (
	"context"
	"errors"
	"sync"
	"time"
)

var (
	// ErrFull matches the error of a Push that would pass one of the pool's caps.
	ErrFull = errors.New("fetchpool: full")
	// ErrNoSource is Next's error for an item whose last source was dropped.
	ErrNoSource = errors.New("fetchpool: the item has no source left")
)

// A Request says to fetch an item from a source.
type Request[K, S comparable, C any] struct {
	Key     K
	Source  S
	Context C
}

// A Pool holds wanted items with keys K, on sources S, each with a context C of
// the caller's choosing. It is safe for concurrent use.
type Pool[K, S comparable, C any] struct {
	start   time.Time
	turn    chan struct{} // held by the one caller of Next that watches the schedule
	changed chan struct{} // wakes that caller

	mu       sync.Mutex
	schedule schedule[K, S, C]
}

// New returns an empty Pool.
func New[K, S comparable, C any](cfg Config[C]) (*Pool[K, S, C], error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return &Pool[K, S, C]{
		start:   time.Now(),
		turn:    make(chan struct{}, 1),
		changed: make(chan struct{}, 1),
		schedule: schedule[K, S, C]{
			Config:  cfg.withDefaults(),
			items:   make(map[K]*item[K, S, C]),
			sources: make(map[S]*source[K, S, C]),
		},
	}, nil
}

// Push says that key is wanted, and that source has it. For a key that is
// already wanted, it adds the source and merges the contexts. A source that was
// dropped starts afresh.
//
// The error matches [ErrFull] past MaxItems items, or 1,000 sources for one item.
func (p *Pool[K, S, C]) Push(key K, source S, c C) error {
	now := p.lock()
	defer p.unlockAndWake()
	return p.schedule.push(key, source, c, now)
}

// Batch returns up to BatchSize requests that are due, without waiting. Sources
// take turns, and each one's items go oldest first, so that no item starves.
func (p *Pool[K, S, C]) Batch() []Request[K, S, C] {
	now := p.lock()
	defer p.unlockAndWake()
	var batch []Request[K, S, C]
	for len(batch) < p.schedule.BatchSize {
		r, ok := p.schedule.next(now)
		if !ok {
			break
		}
		batch = append(batch, r)
	}
	return batch
}

// Next waits until a request is due, or ctx ends. An empty pool makes it wait
// for a Push.
//
// The error [ErrNoSource] comes with an item that the pool has given up on, and
// its last source. There is nothing to fetch then, and Next may be called again.
func (p *Pool[K, S, C]) Next(ctx context.Context) (Request[K, S, C], error) {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		r, wait, err := p.poll()
		if wait == 0 {
			return r, err
		}
		select {
		case <-p.changed:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return Request[K, S, C]{}, ctx.Err()
}

// poll returns Next's result, or else how long to wait for one.
func (p *Pool[K, S, C]) poll() (r Request[K, S, C], wait time.Duration, err error) {
	now := p.lock()
	defer p.mu.Unlock()
	s := &p.schedule
	if len(s.dropped) == 0 {
		if r, ok := s.next(now); ok {
			return r, 0, nil
		}
	}
	if len(s.dropped) == 0 {
		return r, s.nextEvent() - now, nil
	}
	r, s.dropped[0] = s.dropped[0], r
	s.dropped = s.dropped[1:]
	return r, 0, ErrNoSource
}

// Done says that key has arrived from a source, and is no longer wanted.
// It does nothing for a key that is not in the pool.
func (p *Pool[K, S, C]) Done(key K, from S) {
	now := p.lock()
	defer p.unlockAndWake()
	p.schedule.answer(key, from, now)
	p.schedule.remove(key, now)
}

// Fail says that the fetch of key from a source has failed, which counts against
// that source. The item is due at once from its other sources, and from this one
// after ItemRetryDelay. Fail does nothing unless that fetch is the item's latest.
func (p *Pool[K, S, C]) Fail(key K, from S) {
	now := p.lock()
	defer p.unlockAndWake()
	p.schedule.fail(key, from, now)
}

// Remove says that key is no longer wanted. It is to no source's credit or blame.
func (p *Pool[K, S, C]) Remove(key K) {
	now := p.lock()
	defer p.unlockAndWake()
	p.schedule.remove(key, now)
}

// Dropped returns the items that the pool has given up on, each with its last
// source. Each is reported once, here or by Next, and counts toward MaxItems
// until then.
func (p *Pool[K, S, C]) Dropped() []Request[K, S, C] {
	p.mu.Lock()
	defer p.mu.Unlock()
	dropped := p.schedule.dropped
	p.schedule.dropped = nil
	return dropped
}

// Len returns the number of wanted items, including those being fetched.
// Dropped items are not counted, so a loop that ends at 0 must then call Dropped.
func (p *Pool[K, S, C]) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.schedule.items)
}

// lock reads the clock under the lock, so that the schedule sees times in order.
func (p *Pool[K, S, C]) lock() (now time.Duration) {
	p.mu.Lock()
	return time.Since(p.start)
}

func (p *Pool[K, S, C]) unlockAndWake() {
	p.mu.Unlock()
	select {
	case p.changed <- struct{}{}:
	default:
	}
}
