package attempt_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hostpace/hostpace/internal/attempt"
)

func TestOnlyQueueTimeAfterTheFirstFailureExtendsTheRetryTime(t *testing.T) {
	var b attempt.Budget
	b.Exclude(time.Hour)
	b.Failed(attempt.Config{}, time.Hour)
	b.Exclude(time.Minute)

	end := time.Hour + time.Minute + 30*time.Second
	delay, again := b.Failed(attempt.Config{}, end-time.Millisecond)
	assert.True(t, again)
	assert.Equal(t, time.Millisecond, delay)
	_, again = b.Failed(attempt.Config{}, end)
	assert.False(t, again)
}

func TestRefusalsAndFailuresBackOffSeparately(t *testing.T) {
	var b attempt.Budget
	for range 20 {
		b.Refused(0)
	}
	assert.GreaterOrEqual(t, b.Refused(0), 15*time.Second)
	delay, _ := b.Failed(attempt.Config{}, 0)
	assert.LessOrEqual(t, delay, 100*time.Millisecond)
}

func TestPatienceFollowsTheRetryTime(t *testing.T) {
	assert.Equal(t, 30*time.Second, attempt.Config{}.Patience())
	assert.Equal(t, time.Hour, attempt.Config{MaxTime: time.Hour}.Patience())
	assert.Zero(t, attempt.Config{MaxTime: time.Hour, MaxRetries: attempt.NoRetries}.Patience())
	assert.InDelta(t, 0.6, attempt.Config{MaxRetries: 3}.Patience().Seconds(), 0.2)
}

func TestABudgetAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		var b attempt.Budget
		b.Failed(attempt.Config{}, 0)
		b.Refused(0)
	}))
}
