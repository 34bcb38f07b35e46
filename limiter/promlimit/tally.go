package promlimit

import (
	"slices"
	"time"

	"github.com/hostpace/hostpace/limiter"
)

// results and buckets are never written to; Go has no constant arrays.
var (
	results = [...]limiter.Result{
		limiter.ResultOK, limiter.ResultError, limiter.ResultRefusal, limiter.ResultDenied,
		limiter.ResultCanceled, limiter.ResultDeadline, limiter.ResultMaxSleep, limiter.ResultBreakerOpen,
	}
	// The bounds run from a call that did not wait to one that waited out an hourly quota.
	buckets = [...]time.Duration{
		5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
		time.Second, 5 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute, time.Hour,
	}
)

// A tally counts events. Unlike client_golang's counters, one can be added to another.
type tally struct {
	started                      uint64
	ended                        [len(results)]uint64
	errorRetries, refusalRetries uint64
	durations, waits             histogram
}

func (t *tally) record(e *limiter.Event) {
	switch e.Kind {
	case limiter.CallStarted:
		t.started++
	case limiter.CallThrottled:
		t.waits.record(e.Duration)
	case limiter.CallRetried:
		if e.Result == limiter.ResultRefusal {
			t.refusalRetries++
		} else {
			t.errorRetries++
		}
	case limiter.CallEnded:
		*t.endedIn(e.Result)++
		t.durations.record(e.Duration)
	}
}

// endedIn takes a result that it does not know for an error.
func (t *tally) endedIn(r limiter.Result) *uint64 {
	if i := slices.Index(results[:], r); i >= 0 {
		return &t.ended[i]
	}
	return t.endedIn(limiter.ResultError)
}

func (t *tally) add(more *tally) {
	t.started += more.started
	for i, n := range more.ended {
		t.ended[i] += n
	}
	t.errorRetries += more.errorRetries
	t.refusalRetries += more.refusalRetries
	t.durations.add(&more.durations)
	t.waits.add(&more.waits)
}

type histogram struct {
	counts  [len(buckets) + 1]uint64 // not cumulative; the last is for what exceeds every bound
	seconds float64
}

func (h *histogram) record(d time.Duration) {
	i := 0
	for i < len(buckets) && d > buckets[i] {
		i++
	}
	h.counts[i]++
	h.seconds += d.Seconds()
}

func (h *histogram) add(more *histogram) {
	for i, n := range more.counts {
		h.counts[i] += n
	}
	h.seconds += more.seconds
}

func (h *histogram) count() (total uint64) {
	for _, n := range h.counts {
		total += n
	}
	return total
}
