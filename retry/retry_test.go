package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hostpace/hostpace/backoff"
	"github.com/hostpace/hostpace/retry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBroken = errors.New("broken")

func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// play runs Do on a function that returns results in turn, and then the last for ever.
func play(ctx context.Context, cfg retry.Config, results ...error) (calls int, took time.Duration, err error) {
	start := time.Now()
	err = retry.Do(ctx, cfg, func(context.Context) error {
		calls++
		return results[min(calls, len(results))-1]
	})
	return calls, time.Since(start), err
}

func TestDo(t *testing.T) {
	bubble(t, "retries until success", func(t *testing.T) {
		calls, took, err := play(t.Context(), retry.Config{}, errBroken, errBroken, nil)
		require.NoError(t, err)
		assert.Equal(t, 3, calls)
		assert.InDelta(t, 0.225, took.Seconds(), 0.075)
	})
	bubble(t, "hands back the last error after 30 s", func(t *testing.T) {
		_, took, err := play(t.Context(), retry.Config{}, fs.ErrClosed, errBroken)
		assert.Same(t, errBroken, err)
		assert.Equal(t, 30*time.Second, took)
	})
	bubble(t, "stops at the count, or at MaxTime if that comes first", func(t *testing.T) {
		slow := backoff.Policy{Initial: time.Minute}
		for cfg, want := range map[retry.Config]int{
			{MaxRetries: retry.NoRetries}:                        1,
			{MaxRetries: 3}:                                      4,
			{MaxRetries: 3, Backoff: slow}:                       4,
			{MaxRetries: 3, Backoff: slow, MaxTime: time.Second}: 2,
			{MaxRetries: 3, MaxTime: math.MaxInt64}:              4,
		} {
			calls, _, err := play(t.Context(), cfg, errBroken)
			assert.Same(t, errBroken, err)
			assert.Equal(t, want, calls, "%+v", cfg)
		}
	})
	bubble(t, "does not retry a permanent error, however wrapped", func(t *testing.T) {
		calls, _, err := play(t.Context(), retry.Config{}, fmt.Errorf("get: %w", retry.Permanent(retry.Throttled(errBroken, 0))))
		require.ErrorIs(t, err, errBroken)
		assert.Equal(t, 1, calls)
	})
	bubble(t, "waits out refusals, at no cost in retries or time", func(t *testing.T) {
		refusal := retry.Throttled(nil, 10*time.Minute)
		_, took, err := play(t.Context(), retry.Config{MaxRetries: 2, MaxTime: time.Second}, errBroken, refusal, refusal, errBroken, nil)
		require.NoError(t, err)
		assert.InDelta(t, 20, took.Minutes(), 0.01)
	})
	bubble(t, "gives up on endless refusals", func(t *testing.T) {
		calls, took, err := play(t.Context(), retry.Config{}, retry.Throttled(errBroken, 0))
		require.ErrorIs(t, err, errBroken)
		assert.InDelta(t, 89.75, took.Minutes(), 0.25)
		assert.Less(t, calls, 300)
	})
	bubble(t, "gives up at once on a refusal that asks too much", func(t *testing.T) {
		_, took, err := play(t.Context(), retry.Config{}, retry.Throttled(errBroken, math.MaxInt64))
		require.ErrorIs(t, err, errBroken)
		assert.Zero(t, took)
	})
	bubble(t, "does not sleep toward a deadline that it would miss", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, took, err := play(ctx, retry.Config{}, retry.Throttled(errBroken, 2*time.Minute))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, errBroken)
		assert.Zero(t, took)
	})
	bubble(t, "wakes on a cancel, and calls nothing after it", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, took, err := play(ctx, retry.Config{}, errBroken)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, errBroken)
		assert.Equal(t, time.Second, took)

		calls, _, err := play(ctx, retry.Config{}, nil)
		assert.Equal(t, context.Canceled, err)
		assert.Zero(t, calls)
	})
}

func TestMarksAreTransparent(t *testing.T) {
	cause := &fs.PathError{Op: "open", Path: "f", Err: fs.ErrNotExist}
	for _, err := range []error{retry.Permanent(cause), retry.Throttled(cause, time.Second)} {
		require.EqualError(t, err, cause.Error())
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.ErrorAs(t, err, new(*fs.PathError))
	}
	require.NoError(t, retry.Permanent(nil))
	require.EqualError(t, retry.Throttled(nil, 0), "throttled")
}

func TestABadConfigNamesItsField(t *testing.T) {
	for want, cfg := range map[string]retry.Config{
		"Config.Backoff.Initial is -1ns": {Backoff: backoff.Policy{Initial: -1}},
		"Config.Backoff.Max is -1ns":     {Backoff: backoff.Policy{Max: -1}},
		"Config.Backoff.Max is 1ns":      {Backoff: backoff.Policy{Initial: 2, Max: 1}},
		"Config.MaxTime":                 {MaxTime: -1},
		"Config.MaxRetries":              {MaxRetries: -2},
	} {
		calls, _, err := play(t.Context(), cfg, nil)
		require.ErrorContains(t, err, want)
		assert.Zero(t, calls)
	}
	for want, cfg := range map[string]retry.BreakerConfig{
		"BreakerConfig.Failures":            {Failures: -1},
		"BreakerConfig.Window":              {Window: -1},
		"BreakerConfig.Cooldown":            {Cooldown: -1},
		"BreakerConfig.MaxCooldown is -1ns": {MaxCooldown: -1},
		"BreakerConfig.MaxCooldown is 1ns":  {Cooldown: 2, MaxCooldown: 1},
	} {
		_, err := retry.NewBreaker(cfg)
		require.ErrorContains(t, err, want)
	}
}

// notBefore is a failure that says when to come back, as a limiter.WaitError does.
type notBefore time.Duration

func (notBefore) Error() string               { return "not yet" }
func (n notBefore) RetryAfter() time.Duration { return time.Duration(n) }

func TestAFailureIsRetriedNoSoonerThanItSays(t *testing.T) {
	for name, c := range map[string]struct {
		cfg         retry.Config
		after, took time.Duration
		calls       int
	}{
		"within the retry time": {retry.Config{}, 12 * time.Second, 24 * time.Second, 3},
		"past the retry time":   {retry.Config{}, time.Hour, 0, 1},
		"bounded by count":      {retry.Config{MaxRetries: 2}, time.Hour, 2 * time.Hour, 3},
		"too far off":           {retry.Config{MaxRetries: 2}, math.MaxInt64, 0, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			failure := fmt.Errorf("fetch: %w", notBefore(c.after))
			calls, took, err := play(t.Context(), c.cfg, failure)
			assert.Same(t, failure, err)
			assert.Equal(t, c.calls, calls)
			assert.Equal(t, c.took, took)
		})
	}
}
