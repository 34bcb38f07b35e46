package limiter

import (
	"time"

	"github.com/hostpace/hostpace/internal/adapt"
	"github.com/hostpace/hostpace/internal/circuit"
	"github.com/hostpace/hostpace/internal/pace"
)

// A call that is refused again and again while others get through may itself be
// what the server cannot take. After maxTaught such 503s they teach no limit,
// and after maxExcused they spend its retry time.
const (
	maxTaught  = 2
	maxExcused = 8
)

// bare503s is one call's run of 503s with no Retry-After, each of which may be
// a limit, an outage or a bad request.
type bare503s struct {
	lastAt     time.Duration
	passedOver int // those that came after another call's success
}

// weigh keeps a 503 from the breaker, and from the call's retry time, as far as
// the learned limit explains it. A client that rivals shut out has no outage.
func (b *bare503s) weigh(now time.Duration, pass *pace.Pass, v *verdict) {
	excuse := pass.Excuse(now, b.lastAt, v.Route)
	if excuse.Host {
		v.health = circuit.Abandoned
	}
	if excuse.PassedOver {
		b.passedOver++
		if b.passedOver > maxTaught {
			v.Kind = adapt.Unknown
		}
	}
	b.lastAt = now
	v.throttled = excuse.Route && b.passedOver <= maxExcused
}
