package limiter_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hostpace/hostpace/internal/testing/sim"
	"github.com/hostpace/hostpace/internal/testing/trial"
	"github.com/hostpace/hostpace/limiter"
)

// This file tests calls that keep arriving whether or not earlier ones have ended,
// as a service's do. A needless slowdown then fails calls by their deadlines.

// lostOfArrivals makes 50 calls a second, each with 10 s to finish, and returns the share that failed.
func lostOfArrivals(t *testing.T, d time.Duration, server backend) float64 {
	rt := newLimiter(t, limiter.Config{}).Transport(server)
	calls := int(d / (20 * ms))
	var lost atomic.Int64
	var wg sync.WaitGroup
	for i := range calls {
		time.Sleep(ms + rand.N(38*ms))
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if getOK(ctx, rt, fmt.Sprint(hostURL, "/docs/", i)) != nil {
				lost.Add(1)
			}
		})
	}
	wg.Wait()
	return float64(lost.Load()) / float64(calls)
}

func TestAHostThatGrowsSlowCostsFewCallsTheirDeadlines(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		clock := newStopwatch()
		assert.Less(run, lostOfArrivals(t, 80*time.Second, func(ctx context.Context) int {
			latency := 80*ms + rand.N(40*ms)
			if clock.now() > 20*time.Second {
				latency *= 25
			}
			_ = sim.Sleep(ctx, latency)
			return http.StatusOK
		}), 0.035)
	})
}

func TestAQueueDoesNotFillWithCallsTooLateToBeAnswered(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		cores := make(chan struct{}, 30)
		assert.Less(run, lostOfArrivals(t, 80*time.Second, func(ctx context.Context) int {
			cores <- struct{}{}
			defer func() { <-cores }()
			_ = sim.Sleep(ctx, 800*ms+rand.N(400*ms))
			return http.StatusOK
		}), 0.45, "the server can take three calls in five")
	})
}

func TestANewHostDoesNotHoldCallsThatNeedMostOfTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := newLimiter(t, limiter.Config{}).Transport(backend(func(ctx context.Context) int {
			_ = sim.Sleep(ctx, 800*ms)
			return http.StatusOK
		}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() { assert.NoError(t, getOK(ctx, rt, fmt.Sprint(hostURL, "/docs/", i))) })
		}
		wg.Wait()
	})
}

func TestARateMeasuredFromRandomRefusalsIsSoonDropped(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
			assert.Less(run, lostOfArrivals(t, 30*time.Second, func(context.Context) int {
				if time.Sleep(80*ms + rand.N(40*ms)); rand.N(10) == 0 {
					return status
				}
				return http.StatusOK
			}), 0.1, "status %d", status)
		})
	}
}
