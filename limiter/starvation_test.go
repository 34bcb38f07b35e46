package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
)

// A refusingTenant is a host on which one document in four is of a tenant that is refused for a time.
type refusingTenant struct {
	status, seconds int // of its refusals
	lasts           time.Duration
}

func isRefusedTenants(doc int) bool { return doc%4 == 3 }

// fetch has a pool of workers get the documents that pick gives, and returns the errors by document.
func (r refusingTenant) fetch(t *testing.T, l *limiter.Limiter, clock *stopwatch, docs int, pick func(int) int) map[int]error {
	b := backlog{docs: docs, workers: 8, url: func(i int) string { return fmt.Sprint("/db/", pick(i)) }}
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

func TestATenantThatIsAlwaysRefusedHoldsASharedPoolOnlyOnce(t *testing.T) {
	for status, longest := range map[int]time.Duration{503: 17 * time.Minute, 429: 92 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			l, clock := newLimiter(t, limiter.Config{}), newStopwatch()
			failed := refusingTenant{status, 10, 24 * time.Hour}.fetch(t, l, clock, 400, inOrder)
			assert.Less(t, clock.now(), longest)
			var turnedAway int
			for doc, err := range failed {
				if assert.True(t, isRefusedTenants(doc)); errors.Is(err, retry.ErrOpen) {
					turnedAway++
				}
			}
			assert.Len(t, failed, 100)
			assert.Greater(t, turnedAway, 80)

			time.Sleep(time.Minute)
			assert.Empty(t, refusingTenant{}.fetch(t, l, clock, 400, inOrder), "once it is back")
		})
	}
}

func TestASharedPoolWaitsOutATenantsMaintenanceOrHourlyLimit(t *testing.T) {
	for status, lasts := range map[int]time.Duration{503: 14 * time.Minute, 429: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			assert.Empty(t, refusingTenant{status, 10, lasts}.fetch(t, newLimiter(t, limiter.Config{}), newStopwatch(), 400, inOrder))
		})
	}
}

func TestARefusedTenantWithWorkersOfItsOwnIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, clock, server := newLimiter(t, limiter.Config{}), newStopwatch(), refusingTenant{503, 10, time.Hour}
		var others sync.WaitGroup
		others.Go(func() { assert.Empty(t, server.fetch(t, l, clock, 400, func(i int) int { return 4 * i })) })
		assert.Empty(t, server.fetch(t, l, clock, 100, func(i int) int { return 4*i + 3 }))
		others.Wait()
	})
}
