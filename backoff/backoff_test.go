package backoff_test

import (
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hostpace/hostpace/backoff"
)

func TestDelaysAreJitteredBelowACeilingThatDoublesToMax(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		policy  backoff.Policy
		attempt int
		ceiling time.Duration
	}{
		{backoff.Policy{}, -1, 100 * ms},
		{backoff.Policy{}, 0, 100 * ms},
		{backoff.Policy{}, 3, 800 * ms},
		{backoff.Policy{}, 9, 30 * time.Second},
		{backoff.Policy{}, 37, 30 * time.Second},
		{backoff.Policy{}, 64, 30 * time.Second},
		{backoff.Policy{}, math.MaxInt, 30 * time.Second},
		{backoff.Policy{Max: 10 * ms}, 0, 10 * ms},
		{backoff.Policy{Initial: time.Hour}, 5, time.Hour},
		{backoff.Policy{Initial: 1, Max: math.MaxInt64}, 63, math.MaxInt64},
	} {
		low, high := c.ceiling, time.Duration(0)
		for range 1000 {
			d := c.policy.Delay(c.attempt)
			low, high = min(low, d), max(high, d)
		}
		assert.InEpsilon(t, c.ceiling/2, low, 0.05, "%+v", c)
		assert.InEpsilon(t, c.ceiling, high, 0.05, "%+v", c)
	}
}

func TestAnyDelayIsPositiveAndWithinMax(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := rapid.Make[backoff.Policy]().Draw(t, "policy")
		d := p.Delay(rapid.Int().Draw(t, "attempt"))
		require.Positive(t, d)
		if p.Max > 0 {
			require.LessOrEqual(t, d, p.Max)
		}
	})
}

// The methods of client-go's workqueue.TypedRateLimiter[string].
var _ interface {
	When(item string) time.Duration
	Forget(item string)
	NumRequeues(item string) int
} = new(backoff.PerKey[string])

func TestEachKeyBacksOffByItselfUntilForgotten(t *testing.T) {
	p := backoff.PerKey[string]{Policy: backoff.Policy{Initial: time.Second, Max: time.Hour}}
	p.Forget("unknown")
	var workers sync.WaitGroup
	for range 5 {
		workers.Go(func() { p.When("a") })
	}
	workers.Wait()
	assert.Equal(t, 5, p.NumRequeues("a"))
	assert.GreaterOrEqual(t, p.When("a"), 16*time.Second)
	assert.LessOrEqual(t, p.When("b"), time.Second)

	p.Forget("a")
	assert.Equal(t, 1, p.NumRequeues("b"))
	assert.LessOrEqual(t, p.When("a"), time.Second)
}

func ExamplePolicy() {
	policy := backoff.Policy{Initial: time.Second, Max: time.Minute}
	delay := policy.Delay(1000)
	fmt.Println(30*time.Second <= delay && delay <= time.Minute)
	// Output: true
}

func ExamplePerKey() {
	// Pass it to workqueue.NewTypedRateLimitingQueue, which makes these calls.
	limiter := &backoff.PerKey[string]{Policy: backoff.Policy{Max: 5 * time.Minute}}
	limiter.When("default/web")
	limiter.When("default/web")
	fmt.Println(limiter.NumRequeues("default/web"))
	limiter.Forget("default/web")
	fmt.Println(limiter.NumRequeues("default/web"))
	// Output:
	// 2
	// 0
}
