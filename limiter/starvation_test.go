package limiter_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hostpace/hostpace/internal/testing/trial"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
)

// A refusingTenant is a host on which one document in four is of a tenant that is refused for a time.
type refusingTenant struct {
	status, seconds int // of its refusals
	lasts           time.Duration
	workers         int // zero means 8
}

func isRefusedTenants(doc int) bool { return doc%4 == 3 }

// fetch has a pool of workers get the documents that pick gives, and returns the errors by document.
func (r refusingTenant) fetch(t *testing.T, l *limiter.Limiter, clock *stopwatch, docs int, pick func(int) int) map[int]error {
	b := backlog{docs: docs, workers: cmp.Or(r.workers, 8), url: func(i int) string { return fmt.Sprint("/db/", pick(i)) }}
	return b.fetch(t.Context(), l, func(ctx context.Context, l *limiter.Limiter, url string, _ backend) error {
		var doc int
		_, _ = fmt.Sscanf(url, hostURL+"/db/%d", &doc)
		return getOK(limiter.WithAccount(ctx, fmt.Sprint(doc%4)), l.Transport(handler(func(*http.Request) (*http.Response, error) {
			if time.Sleep(100 * ms); isRefusedTenants(doc) && clock.now() < r.lasts {
				return reply(r.status, "Retry-After", fmt.Sprint(r.seconds)), nil
			}
			return reply(http.StatusOK), nil
		})), url)
	})
}

func inOrder(i int) int { return i }
func healthy(i int) int { return 4 * i }
func refused(i int) int { return 4*i + 3 }

func TestATenantThatIsAlwaysRefusedHoldsASharedPoolOnlyOnce(t *testing.T) {
	for _, c := range []struct {
		status, seconds int
		held            time.Duration
	}{{503, 10, 15 * time.Minute}, {429, 10, 65 * time.Minute}, {429, 0, 65 * time.Minute}} {
		trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
			cfg, log := logged(limiter.Config{})
			l, clock := newLimiter(t, cfg), newStopwatch()
			failed := refusingTenant{status: c.status, seconds: c.seconds, lasts: 24 * time.Hour}.fetch(t, l, clock, 400, inOrder)
			assert.InDelta(run, c.held.Minutes(), clock.now().Minutes(), 10, "%+v", c)
			assert.Equal(run, 1, strings.Count(log.String(), "part abandoned"))
			assert.Len(t, failed, 100)
			for doc, err := range failed {
				assert.True(t, isRefusedTenants(doc))
				assert.NotErrorIs(run, err, limiter.ErrMaxSleep)
			}
			if c.seconds > 0 {
				assert.ErrorIs(run, failed[399], retry.ErrOpen)
			}

			time.Sleep(time.Duration(c.seconds) * time.Second)
			assert.Empty(t, refusingTenant{}.fetch(t, l, clock, 40, inOrder), "once it is back")
			again := refusingTenant{status: c.status, seconds: 10, lasts: clock.now() + time.Minute}
			assert.Empty(t, again.fetch(t, l, clock, 400, inOrder), "it is waited for again")
		})
	}
}

func TestASharedPoolWaitsOutATenantsMaintenanceOrHourlyLimit(t *testing.T) {
	for _, c := range []struct {
		status           int
		lasts, maxOutage time.Duration
	}{{503, 14 * time.Minute, 0}, {429, time.Hour, 0}, {503, time.Hour, 2 * time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			l := newLimiter(t, limiter.Config{Retry: retry.Config{MaxOutage: c.maxOutage}})
			assert.Empty(t, refusingTenant{status: c.status, seconds: 10, lasts: c.lasts}.fetch(t, l, newStopwatch(), 400, inOrder))
		})
	}
}

func TestARefusedTenantWithWorkersOfItsOwnIsWaitedFor(t *testing.T) {
	// Workers that start one by one are caught as a shared pool's are, so a few calls are handed back to tell.
	for apart, lost := range map[time.Duration]int{0: 0, 2 * time.Second: 3} {
		synctest.Test(t, func(t *testing.T) {
			l, clock := newLimiter(t, limiter.Config{}), newStopwatch()
			server := refusingTenant{status: 503, seconds: 10, lasts: time.Hour, workers: 1}
			var failed atomic.Int64
			var workers sync.WaitGroup
			for i := range 8 {
				workers.Go(func() { assert.Empty(t, server.fetch(t, l, clock, 50, healthy)) })
				workers.Go(func() {
					time.Sleep(time.Duration(i) * apart)
					failed.Add(int64(len(server.fetch(t, l, clock, 12, refused))))
				})
			}
			workers.Wait()
			assert.EqualValues(t, lost, failed.Load())
		})
	}
}
