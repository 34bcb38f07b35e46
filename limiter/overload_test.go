package limiter_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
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
	"github.com/hostpace/hostpace/internal/testing/trial"
	"github.com/hostpace/hostpace/limiter"
)

// fourCores starts a server with no limiter, which is full with 5 calls in flight and does 80 a second.
func fourCores(t *testing.T) http.RoundTripper {
	load := sim.Load{Cores: []int{4}, Service: []time.Duration{50 * ms}, Sigma: 0.3, Workers: 1, Duration: time.Hour}
	server := sim.NewMachineServer(load, 1)
	t.Cleanup(func() { server.Stop() })
	return server
}

// These are rows of the table that internal/bench/power prints, cut short.
func TestPowerOnAHostWithNoLimiter(t *testing.T) {
	for _, load := range sim.Loads() {
		if slices.Contains([]string{"thrash", "gateway-timeout", "resets", "delays"}, load.Name) {
			t.Run(load.Name, func(t *testing.T) {
				load.Duration, load.MinUsed, load.MaxSlowdown = 30*time.Second, 85, 5
				trial.Median(t, func(run *trial.Run) {
					score := load.Run(t, run.Seed, client(t, limiter.Config{}))
					assert.Zero(t, score.Failed)
					assert.NoError(run, load.Check(score))
				})
			})
		}
	}
}

func TestALearnedLimitInFlightIsShownLoggedAndReset(t *testing.T) {
	throughEachDoor(t, func(t *testing.T, call door) {
		var log bytes.Buffer
		l, server := newLimiter(t, limiter.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}), fourCores(t)
		callFor(t, 20*time.Second, 64, func(ctx context.Context) error {
			return call(ctx, l, hostURL, func(ctx context.Context) int {
				status, _ := get(ctx, server, hostURL)
				return status
			})
		})
		assert.InDelta(t, 7, statusOf(t, l, host).LearnedInFlight, 2)
		assert.InDelta(t, 2, strings.Count(log.String(), `msg="host overloaded" host=`+host+" inFlight="), 1, log.String())

		require.NoError(t, l.Reset(host))
		assert.Zero(t, statusOf(t, l, host).LearnedInFlight)
	})
}

// mostInFlight returns how many calls 64 workers come to have at a busy server at once.
func mostInFlight(t *testing.T, cfg limiter.Config) (most int64) {
	synctest.Test(t, func(t *testing.T) {
		server, clock := fourCores(t), newStopwatch()
		var mu sync.Mutex
		var inFlight int64
		count := func(n int64) {
			mu.Lock()
			defer mu.Unlock()
			if inFlight += n; clock.now() > 10*time.Second {
				most = max(most, inFlight)
			}
		}
		callFor(t, 15*time.Second, 64, getThrough(newLimiter(t, cfg).Transport(handler(func(req *http.Request) (*http.Response, error) {
			count(1)
			defer count(-1)
			return server.RoundTrip(req)
		}))))
	})
	return most
}

func TestALearnedLimitInFlightOnlyLowersACapAndNoLearningTurnsItOff(t *testing.T) {
	assert.LessOrEqual(t, mostInFlight(t, limiter.Config{Caps: limiter.Caps{InFlight: 40}}), int64(10))
	assert.EqualValues(t, 4, mostInFlight(t, limiter.Config{Caps: limiter.Caps{InFlight: 4}}))
	assert.EqualValues(t, 64, mostInFlight(t, limiter.Config{NoLearning: true}))
}

func TestJobsShareABusyHostByWeightWhateverTheirWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, server := newLimiter(t, limiter.Config{}), fourCores(t)
		var wg sync.WaitGroup
		run := func(name string, weight, workers int) *stopwatch {
			job := startJob(t, l, name, weight, perSecond(1000))
			time.AfterFunc(20*time.Second, job.Close)
			return keepBusy(&wg, workers, func() error { return getOK(job.Context(), l.Transport(server), hostURL) })
		}
		crowd, few := run("crowd", 1, 100), run("few", 3, 12)
		wg.Wait()
		const from, to = 10 * time.Second, 20 * time.Second
		assert.InEpsilon(t, 3*crowd.between(from, to), few.between(from, to), 0.05)
	})
}

func TestAProxyThatShedsAboveEightFailsNoDocumentAndOpensNoBreaker(t *testing.T) {
	for _, status := range []int{http.StatusBadGateway, http.StatusInternalServerError} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			var inside, shed, next, failed atomic.Int64
			l := newLimiter(t, limiter.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			rt := l.Transport(handler(func(*http.Request) (*http.Response, error) {
				time.Sleep(ms)
				defer time.Sleep(ms)
				if inside.Add(1) > 8 {
					inside.Add(-1)
					shed.Add(1)
					return reply(status), nil
				}
				defer inside.Add(-1)
				time.Sleep(40 * ms)
				return reply(http.StatusOK), nil
			}))
			clock := newStopwatch()
			var wg sync.WaitGroup
			for range 50 {
				wg.Go(func() {
					for doc := next.Add(1); doc <= 3000; doc = next.Add(1) {
						if put(t.Context(), rt, fmt.Sprint(hostURL, "/db/", doc), strings.NewReader("{}")) != nil {
							failed.Add(1)
						}
					}
				})
			}
			wg.Wait()
			assert.Less(t, shed.Load(), int64(60))
			assert.Zero(t, failed.Load())
			assert.Less(t, clock.now(), 17*time.Second, "8 at a time take 15.75 s")
			assert.NotContains(t, log.String(), "breaker opened")
		})
	}
}

func put(ctx context.Context, rt http.RoundTripper, url string, body io.Reader) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, url, body)
	if err != nil {
		return err
	}
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return err
	}
	if resp.Body.Close(); resp.StatusCode != http.StatusOK {
		return errNotOK
	}
	return nil
}

// Each outer request is answered only once another, which the limiter cannot tie to it, has been.
func TestRequestsThatDependOnOthersNeverDeadlock(t *testing.T) {
	for name, teach := range map[string]func(*testing.T) http.RoundTripper{
		"a queue": fourCores,
		"slots": func(*testing.T) http.RoundTripper {
			return sim.NewServer(sim.Scenario{Limit: sim.Slots{N: 2, Service: []time.Duration{50 * ms}, Spread: 0.8}}, 1).Transport()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newLimiter(t, limiter.Config{})
				callFor(t, 10*time.Second, 64, getThrough(l.Transport(teach(t))))
				require.InDelta(t, 5, statusOf(t, l, host).LearnedInFlight, 4)

				inner := l.Transport(newSecretLimit(1e6, 1e6))
				outer := l.Transport(handler(func(*http.Request) (*http.Response, error) {
					return reply(http.StatusOK), getOK(t.Context(), inner, hostURL)
				}))
				clock := newStopwatch()
				var wg sync.WaitGroup
				for range 64 {
					wg.Go(func() {
						for range 20 {
							assert.NoError(t, getOK(t.Context(), outer, hostURL))
						}
					})
				}
				wg.Wait()
				assert.Less(t, clock.now(), 15*time.Second)
			})
		})
	}
}

func TestLongPollsSoonLeaveAHostThatIsKeptAtItsKnee(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, arrived := newLimiter(t, limiter.Config{}), newStopwatch()
		callFor(t, 20*time.Second, 64, getThrough(l.Transport(fourCores(t))))
		callFor(t, 3*time.Second, 200, getThrough(l.Transport(handler(func(req *http.Request) (*http.Response, error) {
			arrived.lap()
			<-req.Context().Done()
			return nil, req.Context().Err()
		}))))
		assert.Len(t, arrived.times(), 200)
	})
}

func TestSlotsThatSendRetryAfterAreFoundInOnePause(t *testing.T) {
	slots := sim.Scenario{
		Limit: sim.Slots{N: 5, Service: []time.Duration{100 * ms}, Spread: 0.01}, RetryAfter: true, Duration: 30 * time.Second,
	}
	trial.Median(t, func(run *trial.Run) {
		result := sim.Run(t, slots, run.Seed, client(t, limiter.Config{}))
		assert.Less(run, result.Waste(), 9.0)
		assert.Zero(t, result.Early)
	})
}

func TestARateIsNotTakenForSlotsBecauseItsFirstCallsHadToConnect(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		bucket, clock, accepted := rate.NewLimiter(140, 8), newStopwatch(), newStopwatch()
		rt := newLimiter(t, limiter.Config{}).Transport(handler(func(*http.Request) (*http.Response, error) {
			ok, connecting := bucket.Allow(), clock.now() == 0
			if time.Sleep(ms / 4); connecting {
				time.Sleep(3 * ms)
			}
			if !ok {
				return reply(http.StatusTooManyRequests, "Retry-After", "1"), nil
			}
			if accepted.lap(); connecting {
				time.Sleep(3 * ms)
			}
			return reply(http.StatusOK), nil
		}))
		callFor(t, 20*time.Second, 10, getThrough(rt))
		assert.Greater(run, len(accepted.times()), 20*140*76/100)
	})
}

func TestATarpitThatCountsItsRefusalsFailsNoCall(t *testing.T) {
	tarpit := sim.Scenario{
		Limit:  sim.Counter{N: 20, Window: 10 * time.Second, CountsRefused: true, Tarpit: 5 * time.Second},
		Status: http.StatusInternalServerError, Workers: 64, Duration: 2 * time.Minute,
	}
	trial.Median(t, func(run *trial.Run) {
		result := sim.Run(t, tarpit, run.Seed, client(t, limiter.Config{}))
		assert.Zero(t, result.Failed)
		assert.Less(run, result.Waste(), 150.0, "the first overshoot alone is 64 refusals")
	})
}
