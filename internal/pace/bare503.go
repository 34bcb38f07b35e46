package pace

import "time"

// Excuses says whether the learned limit would explain a bare 503 to this call,
// so that it is no sign of an outage of the host, or of a broken route.
func (p *Pass) Excuses(route uint64) (hostExcused, routeExcused bool) {
	h := p.host
	h.mu.Lock()
	defer h.mu.Unlock()
	return p.scope.learner.Excuses(h.registry.Now(), route)
}

// AcceptedSince reports whether the call's scope, which has refused, has had a success since then.
func (p *Pass) AcceptedSince(then time.Duration) bool {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	return p.scope.learner.AcceptedSince(then)
}
