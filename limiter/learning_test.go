package limiter_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/hostpace/hostpace/internal/testing/sim"
	"github.com/hostpace/hostpace/internal/testing/trial"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
)

// A secretLimit is a server 10 ms away, whose limit the client is not told.
type secretLimit struct {
	*rate.Limiter
	accepted, refused *stopwatch
	status            int // of a refusal
}

func newSecretLimit(perSecond rate.Limit, burst int) *secretLimit {
	return &secretLimit{rate.NewLimiter(perSecond, burst), newStopwatch(), newStopwatch(), http.StatusTooManyRequests}
}

func (s *secretLimit) refusingWith(status int) *secretLimit {
	s.status = status
	return s
}

func (s *secretLimit) take(cost int) bool {
	time.Sleep(5 * ms)
	defer time.Sleep(5 * ms)
	if !s.AllowN(time.Now(), cost) {
		s.refused.lap()
		return false
	}
	s.accepted.lap()
	return true
}

func (s *secretLimit) RoundTrip(*http.Request) (*http.Response, error) {
	if !s.take(1) {
		return reply(s.status), nil
	}
	return reply(http.StatusOK), nil
}

// lastSeconds returns the rates accepted and refused over the last n seconds.
func (s *secretLimit) lastSeconds(n time.Duration) (accepted, refused float64) {
	now := s.accepted.now()
	from := now - n*time.Second
	return float64(s.accepted.between(from, now)) / float64(n), float64(s.refused.between(from, now)) / float64(n)
}

// callFor has workers repeat a call for a time. None may fail.
func callFor(t *testing.T, d time.Duration, workers int, call func(context.Context) error) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	keepBusy(&wg, workers, func() error {
		err := call(ctx)
		if ctx.Err() == nil {
			assert.NoError(t, err)
		}
		return errors.Join(err, ctx.Err())
	})
	time.Sleep(d)
	cancel()
	wg.Wait()
}

func getThrough(rt http.RoundTripper) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := get(ctx, rt, hostURL)
		return err
	}
}

// These are rows of the table that internal/bench/waste prints, some cut short.
// The servers are seeded, but backoff and the order of goroutines still vary.
func TestWasteOnAnUnknownLimit(t *testing.T) {
	const s = time.Second
	for name, row := range map[string]struct {
		duration time.Duration
		atMost   float64
	}{
		"short-job": {10 * s, 3.5}, "slow": {300 * s, 3.5}, "burstless": {60 * s, 14}, "retry-after": {20 * s, 21},
		"sliding": {30 * s, 4.5}, "fixed-offset": {56300 * ms, 2.5}, "fixed-retry-after": {30 * s, 3}, "ietf": {20 * s, 0.5},
		"in-flight": {20 * s, 16}, "in-flight-varying": {30 * s, 5}, "dip": {30 * s, 7}, "noisy": {20 * s, 6},
		"rivals": {20 * s, 10}, "outage-at-start": {20 * s, 25},
	} {
		t.Run(name, func(t *testing.T) {
			table := sim.Table()
			scenario := table[slices.IndexFunc(table, func(s sim.Scenario) bool { return s.Name == name })]
			scenario.Duration = row.duration
			trial.Median(t, func(run *trial.Run) {
				result := sim.Run(t, scenario, run.Seed, client(t, limiter.Config{}))
				assert.LessOrEqual(run, result.Waste(), row.atMost, "%.1f%% used, %.1f refused per 100", result.Goodput(), result.Refusals())
				assert.Zero(t, result.Failed, "failed calls")
				assert.Zero(t, result.Early, "requests inside a Retry-After")
			})
		})
	}
}

func TestAHostThatNeverRefusesIsNeverSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, server := newLimiter(t, limiter.Config{}), newSecretLimit(rate.Inf, 0)
		callFor(t, 1100*ms, 100, getThrough(l.Transport(server)))
		assert.Equal(t, 100*100, server.accepted.between(100*ms, 1100*ms), "every worker, every round trip")
		assert.Zero(t, statusOf(t, l, host).LearnedRate)
	})
}

func TestAPathThatAlwaysAnswers503DoesNotSlowItsHost(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		l, server := newLimiter(t, limiter.Config{}), newSecretLimit(rate.Inf, 0)
		rt := l.Transport(handler(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/broken" {
				time.Sleep(10 * ms)
				return reply(http.StatusServiceUnavailable), nil
			}
			return server.RoundTrip(req)
		}))
		var broken sync.WaitGroup
		broken.Go(func() {
			callFor(t, 10*time.Second, 4, func(ctx context.Context) error {
				_, err := get(ctx, rt, hostURL+"/broken")
				return err
			})
		})
		callFor(t, 10*time.Second, 4, getThrough(rt))
		broken.Wait()
		assert.GreaterOrEqual(run, len(server.accepted.times()), 4*1000)
		assert.Zero(t, statusOf(t, l, host).LearnedRate)
	})
}

func TestLongPollsBlockNothing(t *testing.T) {
	for name, taught := range map[string]bool{"on a new host": false, "on one with a learned rate": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newLimiter(t, limiter.Config{})
				if taught {
					callFor(t, 5*time.Second, 8, getThrough(l.Transport(newSecretLimit(100, 10))))
				}
				arrived := newStopwatch()
				callFor(t, 3*time.Second, 200, getThrough(l.Transport(handler(func(req *http.Request) (*http.Response, error) {
					arrived.lap()
					<-req.Context().Done()
					return nil, req.Context().Err()
				}))))
				assert.Len(t, arrived.times(), 200)
			})
		})
	}
}

func TestSnapshotShowsALearnedRateThatFollowsTheServer(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		l, server := newLimiter(t, limiter.Config{}), newSecretLimit(100, 10)
		for _, limit := range []float64{100, 20, 100, 300} {
			server.SetLimit(rate.Limit(limit))
			callFor(t, 10*time.Second, 8, getThrough(l.Transport(server)))
			accepted, _ := server.lastSeconds(5)
			assert.InEpsilon(run, limit, accepted, 0.03)
			assert.InEpsilon(run, limit, statusOf(t, l, host).LearnedRate, 0.1)
		}
	})
}

func TestSnapshotShowsALearnedCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := sim.Slots{N: 6, Service: []time.Duration{200 * ms}, Spread: 0.8}
		l, server := newLimiter(t, limiter.Config{}), sim.NewServer(sim.Scenario{Limit: slots}, 1)
		callFor(t, 20*time.Second, 32, getThrough(l.Transport(server.Transport())))
		assert.Equal(t, 6, statusOf(t, l, host).LearnedInFlight)
	})
}

func TestFullSpeedReturnsWhenALimitIsLifted(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		l, server := newLimiter(t, limiter.Config{}), newSecretLimit(50, 10)
		callFor(t, 10*time.Second, 8, getThrough(l.Transport(server)))
		server.SetLimit(rate.Inf)
		callFor(t, 16*time.Second, 8, getThrough(l.Transport(server)))
		accepted, _ := server.lastSeconds(3)
		assert.InEpsilon(run, 800, accepted, 0.01)
		assert.Greater(run, statusOf(t, l, host).LearnedRate, 700.0)
	})
}

func TestALearnedRateOnlyLowersAConfiguredCeiling(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		l, server := limitedTo(t, perSecond(100)), newSecretLimit(40, 10)
		callFor(t, 20*time.Second, 8, getThrough(l.Transport(server)))
		accepted, refused := server.lastSeconds(10)
		assert.InEpsilon(run, 40, accepted, 0.02)
		assert.Less(run, refused, 1.0)

		server.SetLimit(rate.Inf)
		callFor(t, 30*time.Second, 8, getThrough(l.Transport(server)))
		accepted, _ = server.lastSeconds(10)
		assert.InEpsilon(run, 100, accepted, 0.02)
		assert.LessOrEqual(t, server.accepted.busiest(time.Second), 100)
		assert.LessOrEqual(t, statusOf(t, l, host).LearnedRate, 100.0)
	})
}

func TestALearnedRateDoesNotGrowWhileItIsUnused(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		l, server := newLimiter(t, limiter.Config{}), newSecretLimit(100, 10)
		call := getThrough(l.Transport(server))
		callFor(t, 10*time.Second, 32, call)
		callFor(t, 5*time.Minute, 4, func(ctx context.Context) error { // in bunches, which the pace does hold back
			time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
			return call(ctx)
		})
		assert.InEpsilon(run, 100, statusOf(t, l, host).LearnedRate, 0.02)

		callFor(t, time.Second, 32, call)
		accepted, refused := server.lastSeconds(1)
		assert.InDelta(run, 100, accepted, 5)
		assert.Zero(run, refused)
	})
}

func TestNoLearningLeavesThePaceAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, server := newLimiter(t, limiter.Config{NoLearning: true}), newSecretLimit(100, 10)
		callFor(t, 10*time.Second, 32, getThrough(l.Transport(server)))
		assert.Greater(t, len(server.refused.times()), 100, "learning would draw about 30")
		assert.Zero(t, statusOf(t, l, host).LearnedRate)
	})
}

func TestDoLearnsFromThrottledAndWaitObeysIt(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		l, server := newLimiter(t, limiter.Config{}), newSecretLimit(100, 10)
		callFor(t, 20*time.Second, 32, func(ctx context.Context) error {
			return l.Do(ctx, host, func(context.Context) error {
				if !server.take(1) {
					return retry.Throttled(errors.New("slow down"), 0)
				}
				return nil
			})
		})
		accepted, refused := server.lastSeconds(10)
		assert.InEpsilon(run, 100, accepted, 0.01)
		assert.Less(run, refused, 1.0)

		waited := newStopwatch()
		for range 21 {
			require.NoError(t, l.Wait(t.Context(), host))
		}
		assert.InEpsilon(run, 200*ms, waited.now(), 0.2)
	})
}

func TestNineRefusalsFromOneOvershootMakeOneSlowdown(t *testing.T) {
	rateAfter := func(refusals int64) (learned float64) {
		synctest.Test(t, func(t *testing.T) {
			l, server := newLimiter(t, limiter.Config{}), newSecretLimit(100, 10)
			var toRefuse atomic.Int64
			rt := l.Transport(handler(func(req *http.Request) (*http.Response, error) {
				refuse := toRefuse.Add(-1) >= 0
				defer time.Sleep(100 * ms) // so that all nine are out before the first is back
				if refuse {
					return reply(http.StatusTooManyRequests), nil
				}
				return server.RoundTrip(req)
			}))
			time.AfterFunc(20*time.Second, func() { toRefuse.Store(refusals) })
			callFor(t, 21*time.Second, 32, getThrough(rt))
			learned = statusOf(t, l, host).LearnedRate
		})
		return learned
	}
	trial.Median(t, func(run *trial.Run) { assert.InEpsilon(run, rateAfter(0), rateAfter(9), 0.1) })
}

func TestALearnedRateIsInCostPerSecond(t *testing.T) {
	for name, costs := range map[string][]int{"all 50": {50}, "mixed": {1, 20, 5, 100, 20, 1}} {
		t.Run(name, func(t *testing.T) {
			trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
				costOf := func(req *http.Request) int { return costs[len(req.URL.Path)-1] }
				l := newLimiter(t, limiter.Config{Classify: func(req *http.Request) limiter.Class { return limiter.Class{Cost: costOf(req)} }})
				server := newSecretLimit(2000, 500)
				var calls, spent atomic.Int64
				rt := l.Transport(handler(func(req *http.Request) (*http.Response, error) {
					if !server.take(costOf(req)) {
						return reply(http.StatusTooManyRequests), nil
					}
					spent.Add(int64(costOf(req)))
					return reply(http.StatusOK), nil
				}))
				callFor(t, time.Minute, 32, func(ctx context.Context) error {
					_, err := get(ctx, rt, hostURL+"/xxxxxxx"[:1+int(calls.Add(1))%len(costs)])
					return err
				})
				accepted, refused := server.lastSeconds(60)
				assert.InEpsilon(run, 2000*60, spent.Load(), 0.03)
				assert.Less(run, refused/accepted, 0.03)
				assert.InEpsilon(run, 2000, statusOf(t, l, host).LearnedRate, 0.05)
			})
		})
	}
}

func client(t *testing.T, cfg limiter.Config) sim.Client {
	return func(base http.RoundTripper) http.RoundTripper { return newLimiter(t, cfg).Transport(base) }
}

func TestASlidingWindowIsFoundThroughTheEchoOfASlowStart(t *testing.T) {
	slowToServe := sim.Scenario{
		Limit: sim.Sliding{N: 600, Window: time.Second}, RTT: 3 * ms, Service: 50 * ms, Workers: 100, Duration: 10 * time.Second,
	}
	trial.Median(t, func(run *trial.Run) {
		assert.Less(run, sim.Run(t, slowToServe, run.Seed, client(t, limiter.Config{})).Waste(), 12.0)
	})
}

func TestRandomRetryAftersCostLittleMoreThanTheirPauses(t *testing.T) {
	noisy := sim.Scenario{Limit: sim.Unlimited{}, Workers: 1, Noise: 0.01, RetryAfter: true, Duration: 3 * time.Minute}
	trial.Median(t, func(run *trial.Run) {
		learning := sim.Run(t, noisy, run.Seed, client(t, limiter.Config{}))
		obeying := sim.Run(t, noisy, run.Seed, client(t, limiter.Config{NoLearning: true}))
		assert.Greater(run, learning.Goodput(), 0.7*obeying.Goodput())
		assert.Zero(t, learning.Early)
	})
}

func TestFullSpeedSoonFollowsStrayRetryAfters(t *testing.T) {
	for _, strays := range [][]int64{{1}, {100}, {5, 60}, {100, 400}} {
		trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
			l, server := newLimiter(t, limiter.Config{}), newSecretLimit(rate.Inf, 0)
			var calls atomic.Int64
			callFor(t, 6*time.Second, 8, getThrough(l.Transport(handler(func(req *http.Request) (*http.Response, error) {
				stray := slices.Contains(strays, calls.Add(1))
				resp, err := server.RoundTrip(req)
				if stray {
					resp.StatusCode, resp.Header = http.StatusTooManyRequests, http.Header{"Retry-After": {"1"}}
				}
				return resp, err
			}))))
			accepted, _ := server.lastSeconds(1)
			assert.InEpsilon(run, 800, accepted, 0.02, "after calls %v", strays)
		})
	}
}
