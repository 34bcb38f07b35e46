// Package pace decides when each call to a host may go. It is the one queue and
// the one bucket behind both hostbucket and limiter.
//
// A call has to pass four stages at the same instant: its account's quota, its
// scope, a slot in flight, and the host itself (admit.go). One that cannot go at
// once waits in the host's queue (queue.go), where a single timer releases the
// next call when all four let it. Nothing is reserved ahead, so a cancel, a
// pause or a new limit needs no undoing.
//
// In a fleet, the host and the global limit each have a link to a store as well,
// which has the last word on a call (store.go).
//
// All of a host's state is under its own lock, and the clock is read under that
// lock. Locks are taken in the order registry, host, global. Times are durations
// since the registry was made.
package pace
