//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/limiter/promlimit"
)

const scrapeInterval = 15 * time.Second

// A load is the worst case for its size: every resource is a job with a
// goroutine of its own, and always has a request waiting.
type load struct {
	Resources, Hosts int
	Global           hostbucket.Limit
	For              time.Duration
	Backend          string // the address that stands in for every host
}

type usage struct {
	CallsPerSecond float64
	Cores          float64 // once every job has started
	PeakBytes      int64   // resident, for the whole process
	LiveBytes      int64   // of heap and stacks, over what there was before the jobs
}

func (l load) measure() (u usage, err error) {
	lim, err := limiter.New(limiter.Config{Global: l.Global})
	if err != nil {
		return u, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(promlimit.NewCollector(lim, promlimit.Config{}))
	base := &http.Transport{MaxIdleConnsPerHost: 16, MaxConnsPerHost: 16}
	defer base.CloseIdleConnections()
	client := &http.Client{Transport: lim.Transport(redirected{base, l.Backend})}

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)

	var calls atomic.Int64
	before := liveBytes()
	for i := range l.Resources {
		url := fmt.Sprintf("http://db%d.example/resource%d", i%l.Hosts, i)
		job, err := lim.Start(ctx, limiter.Replication{Name: fmt.Sprint("resource", i), Source: limiter.Endpoint{URL: url}})
		if err != nil {
			return u, err
		}
		wg.Go(func() { stop(keepFetching(job.Context(), client, url, &calls)) })
	}
	time.Sleep(l.For / 10) // for the burst to be spent

	callsBefore, cpuBefore, start := calls.Load(), cpuTime(), time.Now()
	for left := l.For; left > 0; left -= scrapeInterval {
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		time.Sleep(min(left, scrapeInterval))
	}
	seconds := time.Since(start).Seconds()
	return usage{
		CallsPerSecond: float64(calls.Load()-callsBefore) / seconds,
		Cores:          (cpuTime() - cpuBefore).Seconds() / seconds,
		PeakBytes:      int64(rusage().Maxrss) * 1024, //nolint:unconvert // it is an int32 on some systems
		LiveBytes:      liveBytes() - before,
	}, context.Cause(ctx)
}

func keepFetching(ctx context.Context, client *http.Client, url string, calls *atomic.Int64) error {
	for {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, resp.Body)
		if err := errors.Join(err, resp.Body.Close()); err != nil {
			return err
		}
		calls.Add(1)
	}
}

// redirected sends every request to one address.
type redirected struct {
	base http.RoundTripper
	addr string
}

func (r redirected) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Host = r.addr
	return r.base.RoundTrip(req)
}

func liveBytes() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

func cpuTime() time.Duration {
	r := rusage()
	return time.Duration(r.Utime.Nano() + r.Stime.Nano())
}

func rusage() (r syscall.Rusage) {
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &r) // cannot fail with these arguments
	return r
}
