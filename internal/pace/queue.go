package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/minheap"
	"github.com/hostpace/hostpace/internal/quota"
)

// A queue holds a host's waiters.
//
// They join the front gate, which shares turns between jobs. A waiter that
// reaches its head but is held by a later stage steps aside into a gate for that
// stage, so that a paused scope or an empty quota blocks nobody else. When such
// a gate opens, it stands in the front gate on behalf of its own head.
//
// Say writes are paused, and the front gate holds write 1, read 1 and write 2.
// Write 1 moves to the writes' gate, which shuts until the pause ends. Read 1
// goes on the next token, and write 2 follows write 1. When the gate opens, its
// stand-in queues at the front for write 1, and after that for write 2.
type queue struct {
	free       gate // the front gate of calls that need none of the host's tokens
	front      gate
	aside      map[gateKey]*gate
	opening    minheap.Heap[time.Duration, *gate] // the shut gates, by when to try again
	lines      map[lineKey]*line
	waiting    int
	nextReview time.Duration // before which a new job does not cause failHopeless

	timer      *time.Timer
	globalSeat globalSeat
}

// A gateKey names the calls that one stage treats alike. Those that need a slot
// are kept apart, so that a call nested in another never waits behind one that
// needs the outer call's slot.
type gateKey struct {
	stage stage
	slot  bool
	scope *scope
	quota quota.Key
}

func (c *Call) gateKey(st stage) gateKey {
	key := gateKey{stage: st, slot: c.slot}
	if st >= scopeStage {
		key.scope = c.scope
	}
	if st == quotaStage {
		key.quota = c.account.key
	}
	return key
}

type gate struct {
	key     gateKey
	spots   fair.Queue[*spot]
	standIn spot // its place in an earlier gate while it is open
	opensAt minheap.Item[time.Duration, *gate]
}

func (g *gate) shut() bool { return g.opensAt.Queued() }

// A spot is the place in a gate of a waiter, or of a later gate on its behalf.
type spot struct {
	entry  fair.Entry[*spot]
	in     *gate
	waiter *waiter
	of     *gate // nil for the waiter's own spot
}

// head returns the spot whose turn it is, or nil.
func (g *gate) head() *spot {
	if e := g.spots.Head(); e != nil {
		return e.Value
	}
	return nil
}

// next follows a spot one gate towards its waiter's own, after which it is nil.
func (s *spot) next() *spot {
	if s.of == nil {
		return nil
	}
	return s.of.head()
}

// ahead reports whether a call that has just come would be jumping the queue.
func (q *queue) ahead(c *Call) bool {
	return c.hostCost > 0 && q.front.head() != nil ||
		c.slot && q.aside[c.gateKey(slotStage)] != nil ||
		c.scopeCost > 0 && (q.aside[c.gateKey(scopeStage)] != nil || q.shutTwin(c) != nil) ||
		c.Request != nil && q.aside[c.gateKey(quotaStage)] != nil
}

// shutTwin returns the scope's gate for the other kind of call, if that is shut.
func (q *queue) shutTwin(c *Call) *gate {
	if g := q.aside[gateKey{stage: scopeStage, slot: !c.slot, scope: c.scope}]; g != nil && g.shut() {
		return g
	}
	return nil
}

func (q *queue) frontFor(w *waiter) *gate {
	if w.hostCost == 0 {
		return &q.free
	}
	return &q.front
}

func (q *queue) add(w *waiter) {
	q.waiting++
	w.scope.waiting++
	w.spot.waiter = w
	q.join(&w.spot, q.frontFor(w))
}

func (q *queue) remove(w *waiter) {
	q.waiting--
	w.scope.waiting--
	q.leaveLine(w)
	q.leave(&w.spot)
}

func (q *queue) join(s *spot, g *gate) {
	rank := fair.Ordinary
	if s.waiter.Urgent {
		rank = fair.Urgent
	} else if s.of != nil {
		rank = fair.Returning
	}
	s.entry.Value, s.in = s, g
	g.spots.Push(&s.entry, s.waiter.Party, rank)
	q.sync(g)
}

func (q *queue) leave(s *spot) {
	if g := s.in; g != nil {
		s.in = nil
		g.spots.Remove(&s.entry)
		q.sync(g)
	}
}

// sync makes a gate stand for its present head. A new head opens a shut gate,
// since it may cost less; whether it can go is found out at the front.
func (q *queue) sync(g *gate) {
	head := g.head()
	if g.key.stage == hostStage || head != nil && head.waiter == g.standIn.waiter {
		return
	}
	q.leave(&g.standIn)
	if head == nil {
		q.opening.Remove(&g.opensAt)
		delete(q.aside, g.key)
		return
	}
	g.standIn.waiter = head.waiter
	q.open(g)
}

func (q *queue) open(g *gate) {
	q.opening.Remove(&g.opensAt)
	q.join(&g.standIn, q.frontFor(g.standIn.waiter))
}

// holdBack takes a front gate's head out of the way until a stage may let it go.
func (q *queue) holdBack(head *spot, st stage, until time.Duration) {
	s := head
	for s.of != nil && s.of.key.stage < st {
		s = s.next()
	}
	if s.of != nil && s.of.key.stage == st {
		q.opening.Set(&s.of.opensAt, until)
		q.leave(s)
		return
	}
	key := head.waiter.gateKey(st)
	q.leave(s)
	q.join(s, q.gate(key))
}

func (q *queue) gate(key gateKey) *gate {
	g := q.aside[key]
	if g == nil {
		g = &gate{key: key}
		g.standIn.of, g.opensAt.Value = g, g
		if q.aside == nil {
			q.aside = map[gateKey]*gate{}
		}
		q.aside[key] = g
	}
	return g
}

// openDue opens the gates whose time has come.
func (q *queue) openDue(now time.Duration) {
	for first := q.opening.Min(); first != nil && first.Key() <= now; first = q.opening.Min() {
		q.open(first.Value)
	}
}

func (q *queue) reopenAll() { q.openDue(1<<63 - 1) }

// siblingQuotas bounds the gates that one response wakes in case they share its
// quota. Any others find out by their timers.
const siblingQuotas = 32

// reopenAfter opens the gates that the end of a call may have made passable.
func (q *queue) reopenAfter(p *Pass, quotas bool) {
	if len(q.aside) == 0 {
		return
	}
	reopen := func(g *gate) {
		if g != nil && g.shut() {
			q.open(g)
		}
	}
	reopen(q.aside[gateKey{stage: slotStage, slot: true}])
	for _, slot := range [...]bool{true, false} {
		reopen(q.aside[gateKey{stage: scopeStage, slot: slot, scope: p.scope}])
		reopen(q.aside[gateKey{quotaStage, slot, p.scope, p.account.key}])
	}
	if !quotas {
		return
	}
	seen := 0
	for key, g := range q.aside {
		if seen++; seen > siblingQuotas {
			return
		}
		if key.stage == quotaStage && key.quota.Account == p.account.key.Account {
			reopen(g)
		}
	}
}
