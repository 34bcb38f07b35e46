// Package fair is a queue that shares its turns between parties by weight and
// cost, however many entries each of them has waiting.
//
// It is start-time fair queueing. Each party has a tag, which grows by
// cost/weight with every turn that it takes, and the lowest tag goes next.
package fair

import "github.com/hostpace/hostpace/internal/minheap"

// A Party is whoever takes turns, known by its address.
// The nil Party is everyone else, with a weight of 1.
type Party struct {
	Name   string
	Weight int // zero means 1
}

func (p *Party) weight() float64 {
	if p == nil {
		return 1
	}
	return float64(max(p.Weight, 1))
}

// A Rank orders one party's entries; it takes nothing from other parties.
// Entries of one rank go in the order that they came.
type Rank uint8

// The ranks, first to last.
const (
	Urgent    Rank = iota
	Returning      // has been at the head before
	Ordinary
	ranks
)

// An Entry is a value's place in at most one Queue. Embed it in the value.
type Entry[V any] struct {
	Value V
	link  Link[*Entry[V]]
	flow  *flow[V]
}

// Queued reports whether the entry is in a queue.
func (e *Entry[V]) Queued() bool { return e.flow != nil }

// A Queue is empty as its zero value.
type Queue[V any] struct {
	flows map[*Party]*flow[V]
	busy  minheap.Heap[float64, *flow[V]]
	// resting holds the parties with nothing queued whose tags are still ahead.
	// A party with one worker is among them between any two of its calls.
	resting minheap.Heap[float64, *flow[V]]
	clock   float64 // the tag of the latest turn
}

type flow[V any] struct {
	party   *Party
	tag     minheap.Item[float64, *flow[V]]
	entries [ranks]List[*Entry[V]]
}

// Head returns the entry whose turn it is, or nil.
func (q *Queue[V]) Head() *Entry[V] {
	if q.busy.Len() == 0 {
		return nil
	}
	return q.busy.Min().Value.head()
}

// Push queues an entry for a party.
func (q *Queue[V]) Push(e *Entry[V], p *Party, r Rank) {
	f := q.flow(p)
	if f.head() == nil {
		q.resting.Remove(&f.tag)
		q.busy.Set(&f.tag, f.tag.Key())
	}
	e.flow = f
	f.entries[r].PushBack(&e.link, e)
}

// Remove takes an entry out without charging its party.
func (q *Queue[V]) Remove(e *Entry[V]) {
	f := e.flow
	e.flow = nil
	e.link.Remove()
	if f.head() == nil {
		q.busy.Remove(&f.tag)
		q.resting.Set(&f.tag, f.tag.Key())
		q.forgetRested()
	}
}

// Charge records that a queued entry takes its turn.
func (q *Queue[V]) Charge(e *Entry[V], cost int) {
	f := e.flow
	q.clock = max(q.clock, f.tag.Key())
	q.busy.Set(&f.tag, f.tag.Key()+float64(cost)/f.party.weight())
	q.forgetRested()
}

func (q *Queue[V]) flow(p *Party) *flow[V] {
	if f := q.flows[p]; f != nil {
		return f
	}
	if q.flows == nil {
		q.flows = map[*Party]*flow[V]{}
	}
	f := &flow[V]{party: p}
	f.tag.Value = f
	q.flows[p] = f
	// Half a turn on: a newcomer goes before whoever has just gone, yet a stream
	// of newcomers moves the clock, and so cannot starve the rest.
	q.resting.Set(&f.tag, q.clock+0.5/p.weight())
	return f
}

// forgetRested drops the parties that the clock has passed, so none banks turns.
func (q *Queue[V]) forgetRested() {
	for tag := q.resting.Min(); tag != nil && tag.Key() < q.clock; tag = q.resting.Min() {
		q.resting.Remove(tag)
		delete(q.flows, tag.Value.party)
	}
}

func (f *flow[V]) head() *Entry[V] {
	for r := range f.entries {
		if first := f.entries[r].Front(); first != nil {
			return first.Value
		}
	}
	return nil
}
