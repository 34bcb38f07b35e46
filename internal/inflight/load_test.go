package inflight

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hostpace/hostpace/internal/testing/sim"
)

// These are rows of the table that internal/bench/power prints, cut by half.
func TestPublishedHostsKeepTheirBounds(t *testing.T) {
	var logs, rows float64
	for _, l := range sim.Loads() {
		if slices.Contains([]string{"distant", "four-clients", "roomy", "roomy-faults", "sheds-500"}, l.Name) {
			continue // dear to play, and much like others
		}
		l.Duration = l.WithDefaults().Duration / 2
		score := play(l, 2)
		assert.NoError(t, l.Check(score))
		if l.MaxSlowdown != sim.AnySlowdown {
			logs, rows = logs+math.Log(score.Power()), rows+1
		}
	}
	assert.Greater(t, math.Exp(logs/rows), 58.0, "mean power")
}

func service(means ...time.Duration) []time.Duration { return means }

func TestHostsThatTheTableLacks(t *testing.T) {
	const minute = time.Minute
	for _, l := range []sim.Load{
		{Name: "shared cores", Cores: []int{8}, Shared: true, Service: service(40 * ms), Sigma: 0.8, Workers: 128, Duration: minute, MaxSlowdown: 2},
		{Name: "full from the first call", Cores: []int{1}, Shared: true, Service: service(10 * ms), Sigma: 0.5, RTT: 2 * ms, Workers: 10, MaxSlowdown: 5},
		{Name: "slow and thrashing", Cores: []int{18}, Shared: true, Service: service(380 * ms), Thrash: 0.016, Workers: 244, MinUsed: 85},
		{Name: "faults beside a queue", Cores: []int{8}, Service: service(40 * ms), Sigma: 0.5, Faults: 0.03, Workers: 64, Duration: minute},
		{Name: "some slow calls", Service: service(20 * ms), Sigma: 0.5, SlowShare: 0.1, Workers: 32, Duration: minute, MinUsed: 97},
		{Name: "some slow workers", Service: service(30 * ms), Sigma: 0.5, SlowWorkers: 16, Workers: 32, Duration: minute, MinUsed: 97},
		{Name: "mostly polls", Service: service(100 * ms), Sigma: 0.5, Polls: 200, Workers: 16, MinUsed: 97},
		{Name: "many faults", Service: service(100 * ms), Sigma: 0.5, Faults: 0.2, Workers: 32, Duration: minute, MinUsed: 93},
	} {
		assert.NoError(t, l.Check(play(l, 1)))
	}
}

func TestClientsThatShareAServerFindItsQueueByDippingTogether(t *testing.T) {
	l := sim.Load{Cores: []int{16}, Service: service(50 * ms), Sigma: 0.5, Workers: 256, Clients: 4}
	slowdown := func(skew time.Duration) float64 {
		m, clients := start(l, 1)
		for i, c := range clients {
			c.epoch += time.Duration(i) * skew
		}
		m.RunUntil(2 * time.Minute)
		return m.Score().Slowdown
	}
	assert.Less(t, slowdown(0), 3.0)
	assert.Greater(t, slowdown(1600*ms), 3.0, "with clocks that disagree")
}

func TestErrorsOfLoadAreExplainedAndOthersAreNot(t *testing.T) {
	sheds := sim.Load{Cores: []int{16}, Service: service(50 * ms), Sigma: 0.5, Shed: sim.ConnectionReset, Workers: 64}
	m, clients := start(sheds, 1)
	m.RunUntil(time.Minute)
	assert.Less(t, clients[0].unexplained, m.Score().Errors*2/3, "all but those too sparse to tell from noise")
	assert.InDelta(t, 16, clients[0].Window(), 1)

	m, clients = start(sim.Load{Service: service(50 * ms), Sigma: 0.5, Faults: 0.02, Workers: 16}, 1)
	m.RunUntil(time.Minute)
	assert.InEpsilon(t, 0.02*float64(m.Score().Successes), clients[0].unexplained, 0.15)
}

func TestTheLimitFollowsASheddingServerDownAndIsLiftedWhenItHasRoom(t *testing.T) {
	l := sim.Load{Cores: []int{16, 4, 1000}, Service: service(50 * ms), Sigma: 0.5, RTT: ms, Shed: 502, Workers: 64, Duration: time.Minute}
	m, clients := start(l, 1)
	for i, want := range []int{16, 4, 128} {
		m.RunUntil(time.Duration(i+1) * 19 * time.Second)
		assert.InEpsilon(t, want, clients[0].Window(), 0.3)
	}
	assert.Less(t, m.Score().ErrorRate(), 1.0)
}

func TestTheLimitIsLiftedWhenTheQueueIsGone(t *testing.T) {
	m, clients := start(sim.Load{Cores: []int{4, 1000, 1000}, Service: service(50 * ms), Sigma: 0.5, Workers: 32, Duration: time.Minute}, 1)
	m.RunUntil(19 * time.Second)
	assert.InDelta(t, 7, clients[0].Limit(), 1)
	m.RunUntil(time.Minute)
	assert.Zero(t, clients[0].Limit())
}

func TestRaisesAreRareWhereARefusalCostsAPause(t *testing.T) {
	l := sim.Load{Cores: []int{5}, Service: service(100 * ms), Sigma: 0.1, RTT: ms, Shed: 429, RetryAfter: true, Workers: 64}
	m, clients := start(l, 1)
	m.RunUntil(2 * time.Minute)
	assert.Equal(t, 5, clients[0].Limit())
	assert.Greater(t, m.Score().Used, 95.0)
}

func TestClientsThatShareASheddingServerDoNotTakeEachOtherForNoise(t *testing.T) {
	l := sim.Load{Cores: []int{16}, Service: service(100 * ms), Sigma: 0.5, Shed: 502, Workers: 64, Clients: 4, Duration: time.Minute}
	var mean float64
	for seed := range uint64(4) {
		mean += play(l, seed+1).ErrorRate() / 4
	}
	assert.Less(t, mean, 30.0, "errors per 100")
}
