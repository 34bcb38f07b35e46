package cost

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
)

const host = "db.example.com"

// BenchmarkCall times each way in, by the number of hosts, their spelling and the callers.
func BenchmarkCall(b *testing.B) {
	ctx := context.Background()
	for _, n := range []int{1, 1_000_000} {
		for _, form := range []struct{ name, format string }{
			{"bare", "db%d.example.com"}, {"url", "https://user:secret@db%d.example.com:6984/db/doc?rev=1"},
		} {
			l, hosts := newLimiter(b, limiter.Config{Default: generous}), names(n, form.format)
			calls := []struct {
				name string
				call func(i int) bool
			}{
				{"Wait", func(i int) bool { return l.Wait(ctx, hosts[i]) == nil }},
				{"WaitN", func(i int) bool { return l.WaitN(ctx, hosts[i], 7) == nil }},
				{"Allow", func(i int) bool { return l.Allow(hosts[i]) }},
				{"Do", func(i int) bool { return l.Do(ctx, hosts[i], func(context.Context) error { return nil }) == nil }},
				{"Start", func(i int) bool {
					job, err := l.Start(ctx, limiter.Replication{Source: limiter.Endpoint{URL: hosts[i], Limit: generous}})
					if err == nil {
						job.Close()
					}
					return err == nil
				}},
				{"Transport", nil},
			}
			for _, c := range calls {
				if c.call == nil && form.name == "bare" {
					continue
				}
				for _, callers := range []int{1, 10_000} {
					b.Run(fmt.Sprintf("%s/hosts=%d/form=%s/callers=%d", c.name, n, form.name, callers), func(b *testing.B) {
						if c.call == nil {
							rt, reqs := l.Transport(newOKTransport()), requests(b, hosts)
							c.call = func(i int) bool { _, err := rt.RoundTrip(reqs[i]); return err == nil }
						}
						callFrom(b, callers, n, c.call)
					})
				}
			}
		}
	}
}

// callFrom spreads b.N calls over goroutines and over hosts that are already known.
func callFrom(b *testing.B, callers, hosts int, call func(int) bool) {
	for i := range hosts {
		call(i)
	}
	var failed atomic.Bool
	var wg sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	for caller := range callers {
		wg.Go(func() {
			for i := caller; i < b.N; i += callers {
				if !call(i * 7919 % hosts) {
					failed.Store(true)
				}
			}
		})
	}
	wg.Wait()
	require.False(b, failed.Load())
}

// BenchmarkSeparateHosts shows, with -cpu 1,2,…, that different hosts share no lock.
func BenchmarkSeparateHosts(b *testing.B) {
	l, hosts := newLimiter(b, limiter.Config{Default: generous}), bareHosts(hostCount)
	var next atomic.Int64
	b.RunParallel(func(pb *testing.PB) {
		for mine := hosts[next.Add(1)%hostCount]; pb.Next(); {
			l.Allow(mine)
		}
	})
}

func BenchmarkSnapshot(b *testing.B) {
	for _, n := range []int{1, 1000, 1_000_000} {
		b.Run(fmt.Sprint("hosts=", n), func(b *testing.B) {
			l := newLimiter(b, limiter.Config{Default: hostbucket.Per(1, time.Hour)})
			for _, host := range bareHosts(n) {
				l.Allow(host)
			}
			for b.Loop() {
				require.Len(b, l.Snapshot(), n)
			}
		})
	}
}

// BenchmarkMillionHosts takes over a minute, since it waits for them to go idle.
func BenchmarkMillionHosts(b *testing.B) {
	for b.Loop() {
		l, before := newLimiter(b, limiter.Config{Default: hostbucket.Per(10, time.Second)}), heapInUse()
		for i := range 1_000_000 {
			require.True(b, l.Allow(fmt.Sprintf("db%d.example.com", i)))
		}
		b.ReportMetric((heapInUse()-before)/1e6, "MB-held")
		require.NoError(b, l.SetLimit(host, generous))
		time.Sleep(61 * time.Second)
		took := make([]time.Duration, 50_000)
		for i := range took {
			start := time.Now()
			l.Allow(host)
			took[i] = time.Since(start)
		}
		slices.Sort(took)
		b.ReportMetric(float64(took[len(took)-50].Microseconds()), "µs-p99.9")
		b.ReportMetric(float64(took[len(took)-1].Microseconds()), "µs-worst")
		b.ReportMetric((heapInUse()-before)/1e6, "MB-after")
		runtime.KeepAlive(l)
	}
}

// A crowd keeps a number of calls waiting on one host, spread over some jobs.
type crowd struct {
	limiter  *limiter.Limiter
	jobs     []*limiter.Job
	released chan struct{}
	resume   chan struct{}
}

// newCrowd queues the calls behind one slot. Each holds it until told to resume, then queues again.
func newCrowd(b *testing.B, jobs, waiters int) *crowd {
	c := &crowd{released: make(chan struct{}), resume: make(chan struct{})}
	c.limiter = newLimiter(b, limiter.Config{Caps: limiter.Caps{InFlight: 1}, NoLearning: true})
	ctx, cancel := context.WithCancel(context.Background())
	for i := range jobs {
		job, err := c.limiter.Start(ctx, replication(i))
		require.NoError(b, err)
		c.jobs = append(c.jobs, job)
	}
	var wg sync.WaitGroup
	b.Cleanup(func() { cancel(); close(c.resume); wg.Wait() })
	hold := func(context.Context) error {
		select {
		case c.released <- struct{}{}:
			<-c.resume
		case <-ctx.Done():
		}
		return nil
	}
	for i := range waiters + 1 {
		wg.Go(func() {
			for c.limiter.Do(c.jobs[i%jobs].Context(), host, hold) == nil {
			}
		})
	}
	for c.limiter.Snapshot()[0].Waiting < waiters {
		time.Sleep(10 * time.Millisecond)
	}
	runtime.GC()
	return c
}

// replication gives each job a limit of its own, ever stricter.
func replication(i int) limiter.Replication {
	return limiter.Replication{Weight: 1 + i%5, Source: limiter.Endpoint{URL: host, Limit: hostbucket.Per(1e9-i, time.Second)}}
}

func BenchmarkQueue(b *testing.B) {
	for _, size := range []struct{ jobs, waiters int }{{10, 100}, {10, 100_000}, {10_000, 10_000}, {10_000, 100_000}} {
		b.Run(fmt.Sprintf("jobs=%d/waiters=%d", size.jobs, size.waiters), func(b *testing.B) {
			c := newCrowd(b, size.jobs, size.waiters)
			b.Run("release", func(b *testing.B) {
				for b.Loop() {
					<-c.released
					c.resume <- struct{}{}
				}
			})
			b.Run("cancel", func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					ctx, cancel := context.WithCancel(c.jobs[i%size.jobs].Context())
					go cancel() // runs once the call below has gone to sleep
					_ = c.limiter.Do(ctx, host, nil)
				}
			})
			b.Run("start-close", func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					job, err := c.limiter.Start(context.Background(), replication(i%size.jobs))
					require.NoError(b, err)
					job.Close()
				}
			})
		})
	}
}

// BenchmarkRealTimers reports how much of a limit one worker reaches on the real clock.
func BenchmarkRealTimers(b *testing.B) {
	b.Run("calls=5000", func(b *testing.B) {
		l := newLimiter(b, limiter.Config{Default: hostbucket.Per(5000, time.Second)})
		for b.Loop() {
			require.NoError(b, l.Wait(context.Background(), host))
		}
		b.ReportMetric(100*float64(b.N)/b.Elapsed().Seconds()/5000, "%-of-limit")
	})
	for _, perSecond := range []int{10_000, 500_000, 100_000_000} {
		b.Run(fmt.Sprint("bytes=", perSecond), func(b *testing.B) {
			l := newLimiter(b, limiter.Config{Caps: limiter.Caps{BytesPerSecond: perSecond}})
			rt, req := l.Transport(download(2*perSecond/10)), requests(b, []string{"http://" + host})[0]
			for b.Loop() {
				var wg sync.WaitGroup
				for range 10 {
					wg.Go(func() {
						if resp, err := rt.RoundTrip(req); err == nil {
							_, _ = io.Copy(io.Discard, resp.Body)
						}
					})
				}
				wg.Wait()
			}
			b.ReportMetric(100*2*float64(b.N)/b.Elapsed().Seconds(), "%-of-limit")
		})
	}
}

// download answers with a body of that many bytes.
type download int

func (n download) Read(p []byte) (int, error) { return len(p), nil }

func (n download) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(io.LimitReader(n, int64(n)))}, nil
}
