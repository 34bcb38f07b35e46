package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/meter"
)

// worthReview is how much longer a pause must get before the queue is searched
// again for calls that it dooms. The rest find out at their deadlines.
const worthReview = time.Second

// A Source is something that holds calls back.
type Source struct {
	Kind SourceKind
	Name string // of the job or scope, if it has to do with one
}

// A SourceKind is a kind of Source.
type SourceKind uint8

// The kinds of Source. The first five are limits.
const (
	HostLimit SourceKind = iota
	JobLimit
	ScopeLimit
	FleetLimit
	GlobalLimit
	Paused
	EmptyQuota
	LearnedPace
	InFlightCap
	OtherCalls
)

// A LateError reports a call that could not go in the time that it had.
type LateError struct {
	Source     Source
	Limit      meter.Limit   // if the source is one
	Ahead      int           // calls queued before it, if they are why
	RetryIn    time.Duration // the least that it would still have waited
	ByDeadline bool          // the time was the context's, not Patience.Max
}

func (*LateError) Error() string { return "the wait would be too long" }

// A bound is a time before which a call cannot go, and why.
type bound struct {
	at     time.Duration
	source Source
	limit  meter.Limit
	ahead  int
}

func (b *bound) raise(other bound) {
	if other.at > b.at {
		*b = other
	}
}

func (b bound) error(now time.Duration) *LateError {
	return &LateError{Source: b.source, Limit: b.limit, Ahead: b.ahead, RetryIn: b.at - now}
}

// forecast bounds a call's wait by what is certain. A learned pace may still
// rise, and other jobs may stop, so neither counts.
func (h *Host) forecast(now time.Duration, c *Call, ahead backlog) bound {
	b := bound{at: now, source: Source{Kind: OtherCalls}}
	b.raise(bound{at: h.pause.until, source: Source{Kind: Paused}})
	b.raise(bound{at: c.scope.pause.until, source: Source{Paused, c.scope.name}})
	if c.Request != nil && h.quotas != nil {
		b.raise(bound{at: h.quotas.ResetAt(now, c.account.key), source: Source{Kind: EmptyQuota}})
	}
	stop := b
	for m, source := range h.meters() {
		b.raise(bound{m.Forecast(stop.at, ahead.Backlog, c.hostCost), source, m.Limit(), ahead.calls})
	}
	scoped := c.scope.limit
	b.raise(bound{scoped.Forecast(stop.at, ahead.Backlog, c.scopeCost), Source{ScopeLimit, c.scope.name}, scoped.Limit(), ahead.calls})
	b.raise(h.registry.global.forecast(stop.at, ahead, c.hostCost))
	b.raise(h.link.forecast(now, c.hostCost))
	if stop.at-now > b.at-stop.at {
		stop.at = b.at // most of the wait is the pause
		return stop
	}
	return b
}

// timedOut explains why a waiter is still there at its deadline.
func (h *Host) timedOut(now time.Duration, w *waiter) bound {
	b := h.forecast(now, &w.Call, backlog{})
	if b.source.Kind <= GlobalLimit || b.source.Kind == OtherCalls {
		b.ahead = h.queue.waiting - 1
	}
	if b.at > now {
		return b
	}
	switch st, at := h.heldAt(now, w); st {
	case quotaStage:
		return bound{at: at, source: Source{Kind: EmptyQuota}}
	case scopeStage:
		return bound{at: at, source: Source{LearnedPace, w.scope.name}}
	case slotStage:
		return bound{at: now, source: Source{Kind: InFlightCap}}
	}
	return b
}

// failHopeless wakes the waiters that can no longer go in time, so that they
// need not sleep to find that out. The caller dispatches afterwards.
func (h *Host) failHopeless(now time.Duration) {
	if h.queue == nil {
		return
	}
	for _, l := range h.queue.lines {
		h.failHopelessOf(now, l)
	}
}

// failHopelessIn is failHopeless for some of one scope's lines, so that
// trouble in each of many scopes does not cost the square of their number.
func (h *Host) failHopelessIn(now time.Duration, s *scope, affected func(lineKey) bool) {
	for l := range s.lines.All() {
		if affected(l.key) {
			h.failHopelessOf(now, l)
		}
	}
}

func (h *Host) failHopelessOf(now time.Duration, l *line) {
	var ahead backlog
	for w := range l.waiters.All() {
		if w.cancelled() {
			h.giveUp(now, w)
		} else if b := h.forecast(now, &w.Call, ahead); b.at > max(now, w.deadline) {
			h.finish(now, w, b.error(now))
		} else {
			ahead.add(w)
		}
	}
}
