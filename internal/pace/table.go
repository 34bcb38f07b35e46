package pace

import (
	"hash/maphash"
	"iter"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"
)

// One map is quickest to search, but resizing a large one would stall a call.
// So the first few thousand hosts share one, and any more spill into shards.
const (
	unspilled = 4096
	shards    = 256
)

type hostMap = xsync.Map[string, *Host]

// A table maps keys to hosts. Reads take no lock; writes must be one at a time.
type table struct {
	first *hostMap
	spill atomic.Pointer[spill] // nil while it would be empty

	size, spilled int
}

type spill struct {
	seed   maphash.Seed
	shards [shards]*hostMap
}

func newHostMap() *hostMap { return xsync.NewMap[string, *Host]() }

func (s *spill) shard(key string) *hostMap { return s.shards[maphash.String(s.seed, key)%shards] }

func (t *table) find(key string) *Host {
	h, found := t.first.Load(key)
	if !found {
		if s := t.spill.Load(); s != nil {
			h, _ = s.shard(key).Load(key)
		}
	}
	return h
}

func (t *table) add(h *Host) {
	t.size++
	if t.size-t.spilled <= unspilled {
		t.first.Store(h.key, h)
		return
	}
	t.spilled++
	if t.spilled == 1 {
		s := &spill{seed: maphash.MakeSeed()}
		for i := range s.shards {
			s.shards[i] = newHostMap()
		}
		t.spill.Store(s)
	}
	t.spill.Load().shard(h.key).Store(h.key, h)
}

func (t *table) remove(h *Host) {
	t.size--
	if _, found := t.first.LoadAndDelete(h.key); found {
		return
	}
	t.spill.Load().shard(h.key).Delete(h.key)
	t.spilled--
	if t.spilled == 0 {
		t.spill.Store(nil)
	}
}

func (t *table) all() iter.Seq[*Host] {
	return func(yield func(*Host) bool) {
		maps, more := []*hostMap{t.first}, true
		if s := t.spill.Load(); s != nil {
			maps = append(maps, s.shards[:]...)
		}
		for i := 0; i < len(maps) && more; i++ {
			maps[i].Range(func(_ string, h *Host) bool {
				more = yield(h)
				return more
			})
		}
	}
}
