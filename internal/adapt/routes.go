package adapt

import "slices"

// brokenRoutes holds the last few paths that answered 503 and have not worked
// since. More 503s from one of them say nothing about the host.
type brokenRoutes struct {
	routes [8]uint64 // inverted, so that route 0 is not an empty place
	next   uint8
}

// repeats records a 503, and reports whether the route was known to give them.
func (b *brokenRoutes) repeats(route uint64) bool {
	if slices.Contains(b.routes[:], ^route) {
		return true
	}
	b.routes[int(b.next)%len(b.routes)] = ^route
	b.next++
	return false
}

func (b *brokenRoutes) forget(route uint64) {
	if i := slices.Index(b.routes[:], ^route); i >= 0 {
		b.routes[i] = 0
	}
}
