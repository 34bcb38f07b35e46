package redislimit

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/internal/meter"
	"github.com/hostpace/hostpace/limiter"
)

func eachFault(t *testing.T, test func(w *world, fault int32)) {
	for name, fault := range map[string]int32{"refusing": refusing, "hanging": hanging} {
		t.Run(name, func(t *testing.T) { simulate(t, func(w *world) { test(w, fault) }) })
	}
}

// longestGap is the longest that a process went between two calls.
func (w *world) longestGap(p *process, from time.Duration) (longest time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.calls {
		if c.by == p && c.at > from {
			longest, from = max(longest, c.at-from), c.at
		}
	}
	return longest
}

func TestEachProcessKeepsItsShareThroughAnOutage(t *testing.T) {
	eachFault(t, func(w *world, fault int32) {
		processes := w.fleet(5, perSecond(400))
		busy(processes...)
		time.Sleep(2 * time.Second)
		w.fault.Store(fault)
		assert.Greater(w, w.rateOver(15*time.Second), 385.0)
		w.fault.Store(healthy)
		assert.Greater(w, w.rateOver(3*time.Second), 380.0)
		assert.LessOrEqual(w, w.peak(time.Second, time.Second), 400+5)
		for _, p := range processes {
			assert.Less(w, w.longestGap(p, 2*time.Second), 50*ms)
		}
	})
}

func TestProcessesGoOnTakingTurnsAtALowRateThroughAnOutage(t *testing.T) {
	eachFault(t, func(w *world, fault int32) {
		busy(w.fleet(10, hostbucket.Per(5, 5*time.Second))...)
		time.Sleep(12500 * ms)
		w.fault.Store(fault)
		assert.InDelta(w, 1, w.rateOver(40*time.Second), 0.05)
		assert.LessOrEqual(w, w.peak(5*time.Second, 0), 5+1)
		w.fault.Store(healthy)
		assert.InDelta(w, 0.9, w.rateOver(20*time.Second), 0.16)
		assert.LessOrEqual(w, w.peak(5*time.Second, 0), 5+1)
	})
}

func TestAnOutageDoesNotRefillAQuota(t *testing.T) {
	eachFault(t, func(w *world, fault int32) {
		busy(w.fleet(2, hostbucket.Per(600, 10*time.Minute))...)
		time.Sleep(2 * time.Second)
		w.fault.Store(fault)
		assert.Zero(w, w.rateOver(time.Minute))
	})
}

type logLines struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logLines) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logLines) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func TestAProcessThatStartsDuringAnOutageTakesItsFractionAndSaysSoOnce(t *testing.T) {
	eachFault(t, func(w *world, fault int32) {
		w.fault.Store(fault)
		var log logLines
		p := w.process(limiter.Config{Default: perSecond(400), Global: perSecond(1000), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		assert.Less(w, p.took(host), 250*ms)
		assert.Less(w, p.took(numbered(1)), 50*ms)
		busy(p)
		assert.InDelta(w, 40, w.rateOver(10*time.Second), 1)
		assert.True(w, p.Snapshot()[0].Fleet.StoreDown)
		assert.NotEmpty(w, p.Snapshot()[0].Fleet.StoreError)
		assert.Equal(w, 1, log.count("\n"))
		assert.Equal(w, 1, log.count("fallback=0.1"))

		w.fault.Store(healthy)
		time.Sleep(2 * time.Second)
		assert.Greater(w, w.rateOver(time.Second), 380.0)
		assert.False(w, p.Snapshot()[0].Fleet.StoreDown)
		assert.Equal(w, 1, log.count("store back"))
	})
}

func TestAHostThatWentIdleDuringAnOutageDoesNotReportItAfterwards(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.process(limiter.Config{Default: perSecond(400)})
		w.fault.Store(refusing)
		p.took(host)
		time.Sleep(10 * time.Second)
		assert.True(w, p.Snapshot()[0].Fleet.StoreDown, "nothing says otherwise yet")

		w.fault.Store(healthy)
		p.took(numbered(1))
		for _, h := range p.Snapshot() {
			assert.False(w, h.Fleet.StoreDown, h.Host)
		}
	})
}

func TestClosingTheClientAfterTheLastCallLogsNothing(t *testing.T) {
	simulate(t, func(w *world) {
		var log logLines
		p := w.process(limiter.Config{Default: perSecond(400), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		p.took(host)
		w.fault.Store(refusing)
		time.Sleep(10 * time.Second)
		assert.Zero(w, log.count("store down"))
	})
}

func TestAnOutageIsLoggedThoughNoCallWaitsForAnAnswer(t *testing.T) {
	simulate(t, func(w *world) {
		var log logLines
		p := w.process(limiter.Config{Default: perSecond(400), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		p.keepCalling(host, 1, 100*ms)
		time.Sleep(time.Second)
		w.fault.Store(refusing)
		time.Sleep(2 * time.Second)
		assert.Equal(w, 1, log.count("store down"))
	})
}

func TestAHostWithNoLimitIsNotSlowedByAnOutage(t *testing.T) {
	eachFault(t, func(w *world, fault int32) {
		w.fault.Store(fault)
		p := w.process(limiter.Config{})
		assert.True(w, p.Allow(host))
		assert.LessOrEqual(w, w.now(), 200*ms)
		for range 100 {
			time.Sleep(50 * ms)
			assert.Zero(w, p.took(host))
		}
	})
}

func TestASlowRedisStillDividesTheLimit(t *testing.T) {
	simulate(t, func(w *world) {
		w.latency.Store(int64(200 * ms))
		processes := w.fleet(4, perSecond(400))
		busy(processes...)
		time.Sleep(5 * time.Second)
		assert.Greater(w, w.rateOver(5*time.Second), 380.0)
		assert.LessOrEqual(w, w.peak(time.Second, 5*time.Second), 400)
	})
}

func TestHoweverSlowRedisIsALowRateNeitherStopsNorDoubles(t *testing.T) {
	for _, roundTrip := range []time.Duration{150 * ms, 300 * ms, 600 * ms, 850 * ms, 1500 * ms} {
		simulate(t, func(w *world) {
			busy(w.fleet(3, perSecond(2))...)
			time.Sleep(3 * time.Second)
			w.latency.Store(int64(roundTrip / 2))
			assert.InDelta(w, 1.4, w.rateOver(30*time.Second), 0.7, roundTrip)
		})
	}
}

func TestAFlushIsNoWayToMoreCalls(t *testing.T) {
	for _, tc := range []struct {
		limit   hostbucket.Limit
		period  time.Duration
		ceiling int
	}{
		{perSecond(400), time.Second, 400 + 5},
		{hostbucket.Per(5, 5*time.Second), 5 * time.Second, 5},
		{hostbucket.Rate(2, 50), 10 * time.Second, 50 + 2*10 + 1},
	} {
		simulate(t, func(w *world) {
			busy(w.fleet(5, tc.limit)...)
			before := w.rateOver(5500 * ms)
			w.flush()
			time.Sleep(2 * time.Second)
			assert.Greater(w, w.rateOver(5*time.Second), min(before, meter.Limit(tc.limit).PerSecond())*0.75)
			assert.LessOrEqual(w, w.peak(tc.period, 0), tc.ceiling)
		})
	}
}

func TestRedisClockBeingSetBackChangesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		busy(w.fleet(3, perSecond(10))...)
		time.Sleep(3 * time.Second)
		w.skew.Store(int64(-10 * time.Minute))
		assert.Greater(w, w.rateOver(5*time.Second), 9.0)
		assert.LessOrEqual(w, w.peak(time.Second, 0), 10)
	})
}
