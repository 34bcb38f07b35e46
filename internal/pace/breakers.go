package pace

import (
	"maps"
	"strings"
	"time"

	"github.com/hostpace/hostpace/internal/circuit"
)

// maxBreakers bounds the failing endpoints of one host. Any more go without.
const maxBreakers = 1024

// An Endpoint is what one breaker guards. A dead port, or a dead node among
// several that are paced as one host, must not block a live one.
type Endpoint struct {
	Name, Port string
}

// HasBreakers reports, without the lock, whether any endpoint has failed lately.
func (h *Host) HasBreakers() bool { return h.hasBreakers.Load() }

// Breaker returns an endpoint's breaker, or nil.
func (h *Host) Breaker(e Endpoint) *circuit.Breaker {
	h, now := h.lock()
	defer h.unlock(now)
	h.needState()
	return h.breakers[e]
}

// AddBreaker returns an endpoint's breaker, making one if there is none.
func (h *Host) AddBreaker(e Endpoint, cfg circuit.Config) *circuit.Breaker {
	h, now := h.lock()
	defer h.unlock(now)
	h.needState()
	if h.breakers == nil {
		h.breakers = map[Endpoint]*circuit.Breaker{}
	}
	if h.breakers[e] == nil && len(h.breakers) < maxBreakers {
		h.breakers[Endpoint{strings.Clone(e.Name), strings.Clone(e.Port)}] = circuit.New(cfg, h.registry.start)
		h.hasBreakers.Store(true)
	}
	return h.breakers[e]
}

func (h *Host) dropIdleBreakers(now time.Duration) {
	maps.DeleteFunc(h.breakers, func(_ Endpoint, b *circuit.Breaker) bool { return b.Forgettable(now) })
	h.hasBreakers.Store(len(h.breakers) > 0)
}
