package fetchpool_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkBatch times the life of 100 items (Push, one Batch, Done) beside a
// backlog, and reports the Batch's part of that.
func BenchmarkBatch(b *testing.B) {
	cfg := config{ItemRetryDelay: time.Hour, SourceRetryDelay: time.Hour}
	for _, backlog := range []struct {
		name    string
		prepare func(*testing.B, *pool)
	}{
		{"due", func(*testing.B, *pool) {}},
		{"waiting", func(_ *testing.B, p *pool) {
			for len(p.Batch()) > 0 {
				continue
			}
		}},
		{"backed-off", func(b *testing.B, p *pool) { backOff(b, p) }},
	} {
		for _, n := range []int{10_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", backlog.name, n), func(b *testing.B) {
				p := filled(b, cfg, n, "backlog")
				backlog.prepare(b, p)
				runtime.GC()
				var inBatch time.Duration
				for key := n; b.Loop(); {
					for range 100 {
						_ = p.Push(key, "live", 0) // a refusal shows as a short batch
						key++
					}
					start := time.Now()
					batch := p.Batch()
					inBatch += time.Since(start)
					require.Len(b, batch, 100)
					for _, r := range batch {
						p.Done(r.Key, r.Source)
					}
				}
				b.ReportMetric(float64(inBatch)/float64(b.N), "ns/batch")
			})
		}
	}
}

// BenchmarkMemory reports the heap that an item with one source takes.
func BenchmarkMemory(b *testing.B) {
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	for b.Loop() {
		before := heap()
		p := filled(b, config{}, 1_000_000, "a")
		b.ReportMetric((heap()-before)/float64(p.Len()), "B/item")
		runtime.KeepAlive(p)
	}
}
