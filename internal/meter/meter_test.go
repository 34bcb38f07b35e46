package meter

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
)

// takeSoonest admits a call as early as it may go, and returns when that was.
func takeSoonest(m *Meter, now time.Duration, cost int) time.Duration {
	for at := m.ReadyAt(now, cost); at > now; at = m.ReadyAt(now, cost) {
		now = at
	}
	m.Take(now, cost)
	return now
}

func TestPerKeepsItsCeilingAndItsRateWithLateTimers(t *testing.T) {
	for _, l := range []Limit{Per(5000, time.Second), Per(7, time.Second), Per(5000, time.Second).WithBurst(3), Per(600, time.Minute)} {
		m, n, random := New(l), int(l.count), rand.New(rand.NewPCG(1, 2))
		times, now := make([]time.Duration, 10*n+1), time.Duration(0)
		for i := range times {
			if at := m.ReadyAt(now, 1); at > now {
				now = at + time.Duration(random.Int64N(int64(1200*time.Microsecond)))
			}
			now = takeSoonest(m, now, 1)
			if times[i] = now; i >= n {
				require.GreaterOrEqual(t, now-times[i-n], l.period, "%v, call %d", l, i)
			}
		}
		assert.InEpsilon(t, 10*l.period, now, 0.01, "%v", l)
	}
}

func TestAProcessThatStallsReleasesOnlyItsBurst(t *testing.T) {
	for l, want := range map[Limit]int{Per(100, time.Second): 1, Rate(100, 10): 10} {
		m := New(l)
		woke, released := takeSoonest(m, takeSoonest(m, 0, l.burst), 1)+2*time.Second, 0
		for ; m.ReadyAt(woke, 1) <= woke; released++ {
			m.Take(woke, 1)
		}
		assert.Equal(t, want, released)
	}
}

func TestOnePerPeriodIsExact(t *testing.T) {
	for _, period := range []time.Duration{time.Millisecond, 3 * time.Second, 7 * time.Hour} {
		m := New(Per(1, period))
		for i := range time.Duration(20) {
			m.Take(i*period, 1)
			require.Equal(t, (i+1)*period, m.ReadyAt((i+1)*period-1, 1))
		}
	}
}

func TestAForecastIsNeverLaterThanTheTruth(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 3000 {
		l := Per(1+random.IntN(12), time.Second).WithBurst(1 + random.IntN(12))
		if random.IntN(3) == 0 {
			l = Rate(7, 1+random.IntN(12))
		}
		m, now, largest := New(l), time.Duration(0), 1+random.IntN(15)
		for range random.IntN(20) {
			now = takeSoonest(m, now+time.Duration(random.IntN(2e8)), 1+random.IntN(largest))
		}
		var ahead Backlog
		costs := make([]int, 1+random.IntN(30))
		forecasts := make([]time.Duration, len(costs))
		for i := range costs {
			costs[i] = 1 + random.IntN(largest)
			forecasts[i] = m.Forecast(now, ahead, costs[i])
			ahead = Backlog{ahead.Cost + int64(costs[i]), max(ahead.Largest, costs[i])}
		}
		for i, cost := range costs {
			now = takeSoonest(m, now, cost)
			require.LessOrEqual(t, forecasts[i], now+1, "%v, costs %v", l, costs[:i+1]) // to the nearest nanosecond
		}
	}
}

func TestTheLogOfAHugeQuotaStaysSmallAndSafe(t *testing.T) {
	const n = 300_000
	m, times := New(Per(n, time.Hour)), make([]time.Duration, 2*n)
	now := time.Duration(0)
	for i := range times {
		now = takeSoonest(m, now+10*time.Millisecond, 1)
		if times[i] = now; i >= n && now-times[i-n] < time.Hour {
			t.Fatalf("call %d broke the ceiling", i)
		}
	}
	assert.Less(t, cap(m.log.entries), 6*exactEntries)
	assert.InDelta(t, 110*time.Minute, now, float64(2*time.Second))
}

func TestExtremeLimitsDoNotOverflow(t *testing.T) {
	for _, l := range []Limit{Rate(math.SmallestNonzeroFloat64, 1), Per(1, Never), Per(2, Never).WithBurst(1)} {
		require.NoError(t, l.Validate())
		m := New(l)
		takeSoonest(m, time.Hour, MaxCount)
		assert.Equal(t, Never, m.Forecast(2*time.Hour, Backlog{1 << 50, 1}, MaxCount), "%v", l)
		assert.Greater(t, m.Retune(2*time.Hour, Per(1, time.Hour)).ReadyAt(2*time.Hour, 1), 3*time.Hour)
	}
}

func TestASetMetersOnlyTheStrictestOfAFamily(t *testing.T) {
	var s Set
	limits := func() (in []Limit) {
		for m := range s.All() {
			in = append(in, m.Limit())
		}
		return in
	}
	members := map[int]*Member{}
	for _, n := range rand.New(rand.NewPCG(5, 6)).Perm(1000) {
		members[n+1], _ = s.Add(0, Per(n+1, time.Second), "")
	}
	other, strictest := s.Add(0, Per(5000, time.Hour), "")
	assert.True(t, strictest)
	for n := 1; n <= 1000; n++ {
		require.Equal(t, []Limit{Per(n, time.Second), Per(5000, time.Hour)}, limits())
		s.Remove(0, members[n])
	}
	assert.False(t, s.Tidy(0))
	s.Remove(0, other)
	assert.True(t, s.Tidy(0))
}

func TestManyDifferentBurstsNeedFewMetersAndAllHold(t *testing.T) {
	var s Set
	for n := 2000; n > 1000; n-- {
		s.Add(0, Rate(rate.Limit(n), 4000-n), "")
	}
	s.Add(0, Rate(5000, 7), "")
	require.Len(t, s.live, maxBursts+1)
	assert.Equal(t, Rate(1001, 7), s.live[maxBursts].meter.Limit())
}
