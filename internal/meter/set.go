package meter

import (
	"iter"
	"slices"
	"time"

	"github.com/hostpace/hostpace/internal/minheap"
)

// maxBursts is how many different bursts of Rate limits are metered apart. Any
// more share one meter, with the lowest rate and the lowest burst among them.
const maxBursts = 16

// A Set enforces many limits at once. The zero value is empty.
//
// Limits that differ only in their count form a family, in which the strictest
// implies the rest, so ten thousand jobs need no more than a few meters.
type Set struct {
	live []*family
	// ended keeps the families that nobody holds until they have rested,
	// so that a job which starts again gets no fresh burst.
	ended map[Limit]*family
}

type family struct {
	shape   Limit
	meter   *Meter
	byCount minheap.Heap[float64, *Member]
	byBurst minheap.Heap[int, *Member]
}

// A Member is one limit's place in a Set.
type Member struct {
	Owner  string
	limit  Limit
	family *family
	count  minheap.Item[float64, *Member]
	burst  minheap.Item[int, *Member]
}

// shape is the limit without its count.
func (l Limit) shape() Limit {
	if l.isQuota() || l.kind == window && l.burst > 1 && l.burst == int(l.count) {
		l.burst = 0
	}
	l.count = 0
	return l
}

// Add puts a limit that binds in force, until it is removed. It reports
// whether the limit is now the strictest of its family.
func (s *Set) Add(now time.Duration, l Limit, owner string) (m *Member, strictest bool) {
	m = &Member{Owner: owner, limit: l, family: s.family(now, l)}
	m.count.Value = m
	m.family.byCount.Set(&m.count, l.count)
	m.family.byBurst.Set(&m.burst, l.burst)
	m.family.retune(now)
	return m, m.family.strictest() == m
}

// Remove ends a member's limit.
func (s *Set) Remove(now time.Duration, m *Member) {
	f := m.family
	f.byCount.Remove(&m.count)
	f.byBurst.Remove(&m.burst)
	if f.byCount.Len() > 0 {
		f.retune(now)
		return
	}
	s.live = slices.DeleteFunc(s.live, func(other *family) bool { return other == f })
	if s.ended == nil {
		s.ended = map[Limit]*family{}
	}
	s.ended[f.shape] = f
}

// All yields the meters in force, each with the owner of its limit.
func (s *Set) All() iter.Seq2[*Meter, string] {
	return func(yield func(*Meter, string) bool) {
		for _, f := range s.live {
			if !yield(f.meter, f.strictest().Owner) {
				return
			}
		}
	}
}

// Empty reports whether no limit is in force.
func (s *Set) Empty() bool { return len(s.live) == 0 }

// Tidy forgets ended limits that have rested, and reports whether nothing is left.
func (s *Set) Tidy(now time.Duration) bool {
	for shape, f := range s.ended {
		if f.meter.Rested(now) {
			delete(s.ended, shape)
		}
	}
	return s.Empty() && len(s.ended) == 0
}

func (s *Set) family(now time.Duration, l Limit) *family {
	shape := l.shape()
	// A stricter limit must not take over a debt, which it would be slower to pay.
	fits := func(f *family) bool {
		return f.shape == shape && (l.count >= f.meter.limit.count || !f.meter.inDebt(now))
	}
	if l.kind == bucket && len(s.live) >= maxBursts && !slices.ContainsFunc(s.live, fits) {
		shape.burst = 0
	}
	if i := slices.IndexFunc(s.live, fits); i >= 0 {
		return s.live[i]
	}
	f := s.ended[shape]
	if f == nil {
		f = &family{shape: shape}
	}
	delete(s.ended, shape)
	s.live = append(s.live, f)
	return f
}

func (f *family) retune(now time.Duration) {
	f.meter = f.meter.Retune(now, f.strictest().limit.WithBurst(f.byBurst.Min().Key()))
}

func (f *family) strictest() *Member { return f.byCount.Min().Value }
