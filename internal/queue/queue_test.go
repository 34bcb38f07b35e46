package queue

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/meter"
	"github.com/hostpace/hostpace/internal/minheap"
)

const ms = time.Millisecond

// A resource is a limit, some slots or a pause.
type resource struct {
	limit       *meter.Meter
	slots, used int
	pausedUntil time.Duration
}

func perSecond(n int) *resource {
	return &resource{limit: meter.New(meter.Per(n, time.Second).WithBurst(min(n, 4)))}
}

func (r *resource) ReadyAt(now time.Duration, cost int) time.Duration {
	if r.slots > 0 && r.used >= r.slots {
		return meter.Never
	}
	return max(r.pausedUntil, r.limit.ReadyAt(now, cost))
}

// A worker makes the same call again and again.
type worker struct {
	Entry[*resource, string]
	needs  []Need[*resource]
	takes  time.Duration
	nested *worker // a call that it makes while it has its slot
	outer  *worker

	turns int
	last  time.Duration
	ends  minheap.Item[time.Duration, *worker]
}

func (w *worker) Needs(time.Duration) []Need[*resource] { return w.needs }

// A world runs a queue in virtual time.
type world struct {
	Queue[*resource, string]
	t       *testing.T
	now     time.Duration
	working minheap.Heap[time.Duration, *worker]
}

func newWorker(flow *fair.Flow, cost int, takes time.Duration, resources ...*resource) *worker {
	w := &worker{takes: takes}
	for _, r := range resources {
		if r.slots > 0 {
			w.needs = append(w.needs, Need[*resource]{r, 1, true})
		} else if cost > 0 {
			w.needs = append(w.needs, Need[*resource]{Of: r, Cost: cost})
		}
		w.Key.Class += fmt.Sprintf("%p %v;", r, cost > 0)
	}
	w.Call, w.Key.Flow, w.Cost, w.ends.Value = w, flow, cost, w
	return w
}

func (w *world) start(workers ...*worker) {
	for _, worker := range workers {
		w.Add(&worker.Entry)
	}
}

func (w *world) run(d time.Duration) {
	for end := w.now + d; w.now < end; {
		for e := w.Next(w.now); e != nil; e = w.Next(w.now) {
			w.Remove(e)
			w.begin(e.Call.(*worker))
		}
		next := end
		if w.Len() > 0 {
			require.Greater(w.t, w.WakeAt(), w.now)
			next = min(next, w.WakeAt())
		}
		if first := w.working.Min(); first != nil && first.Key() <= next {
			w.now = first.Key()
			w.working.Remove(first)
			w.finish(first.Value)
		} else {
			w.now = next
		}
	}
}

func (w *world) begin(c *worker) {
	for _, n := range c.needs {
		if n.Of.ReadyAt(w.now, n.Cost) > w.now {
			w.t.Fatal("a ceiling is broken")
		}
		n.Of.limit.Take(w.now, n.Cost)
		n.Of.used++
	}
	c.turns, c.last = c.turns+1, w.now
	w.working.Set(&c.ends, w.now+c.takes)
}

func (w *world) finish(c *worker) {
	if c.nested != nil {
		c.nested.outer = c
		w.start(c.nested)
		return
	}
	if c.outer != nil {
		c = c.outer
	}
	for _, n := range c.needs {
		n.Of.used--
		w.Recheck(n.Of)
	}
	w.start(c)
}

func TestNoCeilingIsBrokenAndNobodyStarves(t *testing.T) {
	for seed := range uint64(100) {
		rng, w := rand.New(rand.NewPCG(seed, 0)), &world{t: t}
		pick := func(of ...int) int { return of[rng.IntN(len(of))] }
		host, slots := perSecond(pick(10, 24, 50)), &resource{slots: pick(1, 1, 2, 4)}
		scopes := []*resource{perSecond(pick(3, 5, 20)), perSecond(pick(4, 10)), {}}
		flows := []*fair.Flow{nil, {Weight: 1}, {Weight: 3}, {Weight: 1}}
		var workers []*worker
		for range 2 + rng.IntN(9) {
			flow, cost, scope := flows[rng.IntN(len(flows))], pick(0, 1, 1, 1, 3), scopes[rng.IntN(len(scopes))]
			c := newWorker(flow, max(cost, 1), ms, scope, host)
			if rng.IntN(2) == 0 {
				c = newWorker(flow, cost, time.Duration(pick(5, 50, 300))*ms, scope, slots, host)
				if rng.IntN(3) == 0 {
					c.nested = newWorker(flow, 1, ms, scopes[rng.IntN(len(scopes))], host)
				}
			}
			// Priority may keep its own flow's other calls waiting, so it gets a flow to itself.
			if c.Key.Urgent = rng.IntN(8) == 0; c.Key.Urgent {
				c.Key.Flow = new(fair.Flow)
			}
			workers = append(workers, c)
		}
		w.start(workers...)
		w.run(2 * time.Minute)
		for i, c := range workers {
			assert.Greater(t, c.last, time.Minute, "seed %d: worker %d had %d turns", seed, i, c.turns)
		}
	}
}

func TestFlowsShareByWeightWhateverElseTheyNeed(t *testing.T) {
	w, host, scope := &world{t: t}, &resource{limit: meter.New(meter.Per(100, time.Second))}, perSecond(1000)
	light, heavy := &fair.Flow{Weight: 1}, &fair.Flow{Weight: 3}
	a, b, c := newWorker(light, 1, 0, host), newWorker(light, 1, 0, scope, host), newWorker(heavy, 1, 0, host)
	w.start(a, b, c)
	w.run(10 * time.Second)
	assert.InDelta(t, 250, a.turns+b.turns, 5)
	assert.InDelta(t, 750, c.turns, 5)
}

func TestACallHoldsUpOnlyThoseThatNeedTheSame(t *testing.T) {
	w, host := &world{t: t}, perSecond(100)
	paused, free := newWorker(nil, 1, 0, &resource{pausedUntil: time.Hour}, host), newWorker(nil, 1, 0, host)
	w.start(paused, free)
	w.run(10 * time.Second)
	assert.Zero(t, paused.turns)
	assert.InDelta(t, 1000, free.turns, 5)
}

func TestAHoldLapsesWhileItsCallWaitsLong(t *testing.T) {
	w, scope := &world{t: t}, perSecond(10)
	scope.pausedUntil = ms
	stuck, free := newWorker(nil, 1, 0, scope, &resource{pausedUntil: time.Hour}), newWorker(nil, 1, 0, scope)
	w.start(stuck, free)
	w.run(firstHold)
	assert.Zero(t, free.turns)
	w.run(10 * time.Second)
	assert.InDelta(t, 100, free.turns, 4)
}

func TestACallThatAwaitsASlotStopsNobody(t *testing.T) {
	w, scope, slot := &world{t: t}, perSecond(10), &resource{slots: 1, used: 1}
	scope.pausedUntil = ms
	free := newWorker(nil, 1, 0, scope)
	w.start(newWorker(nil, 1, 0, scope, slot), free)
	w.run(2 * ms)
	assert.Positive(t, free.turns)
}

func TestASlowScopesManyJobsIdleNoSlot(t *testing.T) {
	w, slow, slot := &world{t: t}, perSecond(2), &resource{slots: 1}
	fast := []*worker{newWorker(nil, 1, 10*ms, slot), newWorker(nil, 1, 10*ms, slot)}
	w.start(fast...)
	for range 10 {
		w.start(newWorker(new(fair.Flow), 1, 10*ms, slow, slot))
	}
	w.run(time.Minute)
	assert.InDelta(t, 6000-120, fast[0].turns+fast[1].turns, 10)
}

func TestRemovingCallsInAnyOrderLeavesNothingBehind(t *testing.T) {
	w, scope, slot := &world{t: t}, perSecond(3), &resource{slots: 1, used: 1}
	for i := range 30 {
		w.start(newWorker(new(fair.Flow), 1+i%3, time.Hour, scope, slot))
	}
	w.run(time.Second)
	for _, e := range slices.Collect(w.All()) {
		w.Remove(e)
	}
	assert.Nil(t, w.Next(w.now))
	assert.Empty(t, w.fifos)
	assert.Empty(t, w.subqueues)
}

func TestConstraintsThatDrawOnOneSupplyTakeTurns(t *testing.T) {
	first := perSecond(1)
	second := &resource{limit: first.limit}
	w, a, b := &world{t: t}, newWorker(nil, 1, ms, first), newWorker(nil, 1, ms, second)
	w.start(a, b)
	for range 20 {
		w.run(time.Second / 2)
		w.Recheck(first)
		w.Recheck(second)
	}
	assert.InDelta(t, a.turns, b.turns, 1)
}
