// Package minheap is a priority queue whose items can be moved and removed.
package minheap

import (
	"cmp"
	"container/heap"
)

// An Item is a value's place in at most one Heap. Embed it in the value.
type Item[K cmp.Ordered, V any] struct {
	Value V
	key   K
	order uint64
	slot  int // index + 1, so that the zero Item is in no heap
}

// Key returns the key that the item was last given.
func (it *Item[K, V]) Key() K { return it.key }

// Queued reports whether the item is in a heap.
func (it *Item[K, V]) Queued() bool { return it.slot > 0 }

// A Heap orders items by key, and equal keys by when they were set.
// The zero value is empty.
type Heap[K cmp.Ordered, V any] struct {
	items items[K, V]
	order uint64
}

// Len returns the number of items.
func (h *Heap[K, V]) Len() int { return len(h.items) }

// Min returns the first item, or nil.
func (h *Heap[K, V]) Min() *Item[K, V] {
	if len(h.items) == 0 {
		return nil
	}
	return h.items[0]
}

// Set adds the item with this key, or moves it there.
func (h *Heap[K, V]) Set(it *Item[K, V], key K) {
	h.order++
	it.key, it.order = key, h.order
	if it.Queued() {
		heap.Fix(&h.items, it.slot-1)
	} else {
		heap.Push(&h.items, it)
	}
}

// Remove takes the item out, if it is in.
func (h *Heap[K, V]) Remove(it *Item[K, V]) {
	if it.Queued() {
		heap.Remove(&h.items, it.slot-1)
	}
}

type items[K cmp.Ordered, V any] []*Item[K, V]

func (s items[K, V]) Len() int { return len(s) }

func (s items[K, V]) Less(i, j int) bool {
	return s[i].key < s[j].key || s[i].key == s[j].key && s[i].order < s[j].order
}

func (s items[K, V]) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].slot, s[j].slot = i+1, j+1
}

func (s *items[K, V]) Push(x any) {
	it := x.(*Item[K, V])
	*s = append(*s, it)
	it.slot = len(*s)
}

func (s *items[K, V]) Pop() any {
	last := len(*s) - 1
	it := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	it.slot = 0
	return it
}
