package backoff

import (
	"sync"
	"time"
)

// PerKey counts the failures of each key, and backs each off by itself. It
// satisfies client-go's workqueue.TypedRateLimiter[K].
//
// It remembers a key until Forget, so call that on success and on deletion. The
// zero value is ready to use, is safe for concurrent use, and must not be copied.
type PerKey[K comparable] struct {
	// Policy gives the delays. It must not change after the first call.
	Policy Policy

	mu       sync.Mutex
	failures map[K]int
}

// When counts a failure of key, and returns how long to wait before its next try.
func (p *PerKey[K]) When(key K) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failures == nil {
		p.failures = make(map[K]int)
	}
	earlier := p.failures[key]
	p.failures[key] = earlier + 1
	return p.Policy.Delay(earlier)
}

// NumRequeues returns how often key has failed since it was last forgotten.
func (p *PerKey[K]) NumRequeues(key K) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failures[key]
}

// Forget drops key, so that its next delay is the shortest.
func (p *PerKey[K]) Forget(key K) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.failures, key)
	if len(p.failures) == 0 {
		p.failures = nil // a map never shrinks, and an outage can fail every key
	}
}
