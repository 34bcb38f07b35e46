package hostbucket_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hostpace/hostpace/hostbucket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func acquire(t *testing.T, r *hostbucket.Registry, host string, l hostbucket.Limit) *hostbucket.Bucket {
	b, err := r.Acquire(host, l)
	require.NoError(t, err)
	return b
}

func TestHoldersShareOneBucketInEqualTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r hostbucket.Registry
		crowd := acquire(t, &r, "https://DB.example.com/a", hostbucket.Per(100, time.Second))
		lone := acquire(t, &r, "db.example.com:5984", hostbucket.Limit{})
		assert.Equal(t, 1, r.Len())

		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		var crowdCalls, loneCalls atomic.Int64
		work := func(b *hostbucket.Bucket, calls *atomic.Int64) {
			for b.Wait(ctx) == nil {
				calls.Add(1)
			}
		}
		for range 100 {
			wg.Go(func() { work(crowd, &crowdCalls) })
		}
		wg.Go(func() { work(lone, &loneCalls) })
		time.Sleep(10 * time.Second)
		cancel()
		wg.Wait()
		assert.InDelta(t, 500, crowdCalls.Load(), 2)
		assert.InDelta(t, 500, loneCalls.Load(), 2)
		assert.Equal(t, context.Canceled, lone.Wait(ctx))
	})
}

func TestAHostIsKeptWhileHeldOrThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r hostbucket.Registry
		hourly := hostbucket.Per(1, time.Hour)
		first := acquire(t, &r, "db", hourly)
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 1, r.Len(), "held")
		require.True(t, first.Allow())
		first.Release()
		first.Release()
		assert.False(t, first.Allow())
		assert.ErrorContains(t, first.Wait(t.Context()), "released")

		time.Sleep(59 * time.Minute)
		assert.Equal(t, 1, r.Len(), "throttled")
		second := acquire(t, &r, "db", hourly)
		assert.False(t, second.Allow(), "no fresh burst")
		second.Release()
		time.Sleep(time.Minute)
		assert.Zero(t, r.Len())
	})
}

func TestAWaitPastTheDeadlineFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := acquire(t, new(hostbucket.Registry), "db", hostbucket.Rate(1, 5)), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		require.NoError(t, b.WaitN(ctx, 5))
		assert.ErrorIs(t, b.WaitN(ctx, 4), context.DeadlineExceeded)
		assert.Zero(t, time.Since(start))
		assert.NoError(t, b.WaitN(ctx, 2))
		assert.Equal(t, 2*time.Second, time.Since(start), "the refused call took nothing")
	})
}

func TestAcquireAndWaitNNameWhatIsWrong(t *testing.T) {
	var r hostbucket.Registry
	_, err := r.Acquire("", hostbucket.Limit{})
	assert.ErrorContains(t, err, "invalid host")
	_, err = r.Acquire("db", hostbucket.Per(1, 0))
	assert.ErrorContains(t, err, "period")
	assert.ErrorContains(t, acquire(t, &r, "db", hostbucket.Limit{}).WaitN(t.Context(), -1), "cost")
}
