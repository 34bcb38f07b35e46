package limiter_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/hostpace/hostpace/internal/testing/sim"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
)

// A 503 with no Retry-After may be a limit, an outage or one bad request.

func TestOnePathsFirst503sAreNotHammeredWhileItsSuccessesAreOut(t *testing.T) {
	slowToServe := sim.Scenario{
		Limit: sim.Bucket{Rates: []float64{5}, Burst: 2}, Status: http.StatusServiceUnavailable, OnePath: true,
		RTT: ms, Service: 200 * ms, Workers: 500, Duration: time.Second,
	}
	assert.Less(t, sim.Run(t, slowToServe, 1, client(t, limiter.Config{})).Refused, 150)
}

func TestAClientThatRivalsShutOutWith503sFailsNoCall(t *testing.T) {
	for perSecond, shutOut := range map[rate.Limit]time.Duration{1: time.Minute, 0.25: 4 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			l, server := newLimiter(t, limiter.Config{}), newSecretLimit(perSecond, 3).refusingWith(http.StatusServiceUnavailable)
			time.AfterFunc(shutOut, func() { server.SetBurst(0) })
			time.AfterFunc(2*shutOut, func() { server.SetBurst(3) })
			callFor(t, 3*shutOut, 8, func(ctx context.Context) error { return getOK(ctx, l.Transport(server), hostURL) })
			accepted, _ := server.lastSeconds(20)
			assert.Greater(t, accepted, float64(perSecond)/2)
		})
	}
}

func TestAHostThatThrottlesWith503sCanStillFail(t *testing.T) {
	for name, broken := range map[string]string{"one path": "/broken", "every path": "/"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, server := newLimiter(t, limiter.Config{}), newSecretLimit(100, 10).refusingWith(http.StatusServiceUnavailable)
				callFor(t, 10*time.Second, 8, getThrough(l.Transport(server)))
				rt := l.Transport(handler(func(req *http.Request) (*http.Response, error) {
					if strings.HasPrefix(req.URL.Path, broken) {
						return reply(http.StatusServiceUnavailable), nil
					}
					return server.RoundTrip(req)
				}))
				ctx, stop := context.WithCancel(t.Context())
				var others sync.WaitGroup
				keepBusy(&others, 8, func() error { return getOK(ctx, rt, hostURL+"/other") })
				took := newStopwatch()
				require.Error(t, getOK(limiter.WithRetry(ctx, retry.Config{MaxTime: 30 * time.Second}), rt, hostURL+"/broken"))
				assert.InDelta(t, 30, took.now().Seconds(), 6)
				stop()
				others.Wait()
			})
		})
	}
}

func TestOneBadRequestOnAWorkingPathFailsInItsRetryTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := newLimiter(t, limiter.Config{}).Transport(handler(func(req *http.Request) (*http.Response, error) {
			time.Sleep(10 * ms)
			if req.URL.RawQuery == "bad" {
				return reply(http.StatusServiceUnavailable), nil
			}
			return reply(http.StatusOK), nil
		}))
		ctx, stop := context.WithCancel(t.Context())
		var others sync.WaitGroup
		defer others.Wait()
		defer stop()
		good := keepBusy(&others, 1, func() error {
			time.Sleep(90 * ms)
			return getOK(ctx, rt, hostURL+"/api?good")
		})
		time.Sleep(5 * time.Second)

		took := newStopwatch()
		status, err := get(ctx, rt, hostURL+"/api?bad")
		require.NoError(t, err)
		assert.Equal(t, http.StatusServiceUnavailable, status)
		assert.Less(t, took.now(), time.Minute)
		time.Sleep(2 * time.Minute)
		assert.InDelta(t, 100, good.between(good.now()-10*time.Second, good.now()), 1, "the others are back to full speed")
	})
}

func TestTheBreakerOpensOnADeadHostWhateverItsLimitWas(t *testing.T) {
	for name, c := range map[string]struct {
		perSecond rate.Limit
		burst     int
		status    int
		within    time.Duration
	}{
		"a large burst, by 429": {1, 60, http.StatusTooManyRequests, 40 * time.Second},
		"a small burst, by 503": {100, 10, http.StatusServiceUnavailable, 40 * time.Second},
		"a large burst, by 503": {10, 600, http.StatusServiceUnavailable, 100 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := newSecretLimit(c.perSecond, c.burst).refusingWith(c.status)
				var dead atomic.Bool
				l := newLimiter(t, limiter.Config{})
				rt := l.Transport(handler(func(req *http.Request) (*http.Response, error) {
					if dead.Load() {
						time.Sleep(10 * ms)
						return reply(http.StatusServiceUnavailable), nil
					}
					return server.RoundTrip(req)
				}))
				callFor(t, time.Minute, 8, getThrough(rt))
				dead.Store(true)

				ctx, stop := context.WithCancel(t.Context())
				var workers sync.WaitGroup
				keepBusy(&workers, 8, func() error { _ = getOK(ctx, rt, hostURL); return ctx.Err() })
				time.Sleep(c.within)
				assert.NotEqual(t, "closed", breakerState(t, l))
				stop()
				workers.Wait()
			})
		})
	}
}

func TestABrokenPathSlowsNoCallOfAnotherKind(t *testing.T) {
	for name, call := range map[string]func(context.Context, *limiter.Limiter) error{
		"Wait": func(ctx context.Context, l *limiter.Limiter) error { return l.Wait(ctx, host) },
		"Do": func(ctx context.Context, l *limiter.Limiter) error {
			return l.Do(ctx, host, func(context.Context) error { return nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newLimiter(t, limiter.Config{Retry: retry.Config{MaxRetries: retry.NoRetries}, Breaker: retry.BreakerConfig{Off: true}})
				broken := l.Transport(newSecretLimit(0, 0).refusingWith(http.StatusServiceUnavailable))
				ctx, stop := context.WithCancel(t.Context())
				var workers sync.WaitGroup
				keepBusy(&workers, 1, func() error { time.Sleep(250 * ms); return getThrough(broken)(ctx) })
				done := keepBusy(&workers, 4, func() error { time.Sleep(10 * ms); return call(ctx, l) })
				time.Sleep(10 * time.Second)
				stop()
				workers.Wait()
				assert.InDelta(t, 4*100*5, done.between(4*time.Second, 9*time.Second), 4)
			})
		})
	}
}
