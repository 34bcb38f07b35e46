package adapt

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hostpace/hostpace/internal/testing/sim"
)

// rules has, for each rule, a server on which the learner wastes much more without
// it. Each bound lies between the waste with the rule and the waste without.
func rules() map[string]sim.Scenario {
	const s = time.Second
	bucket := func(burst int, rates ...float64) sim.Bucket { return sim.Bucket{Rates: rates, Burst: burst} }
	return map[string]sim.Scenario{
		"the gap after a probe request ends at its answer":         {Limit: bucket(2, 1), RetryAfter: true, RTT: 2 * ms, Duration: 300 * s, Workers: 2, AtMost: 11},
		"a probe request that is not refused in time was accepted": {Limit: sim.Slots{N: 3, Service: []time.Duration{s}}, Noise: 0.014, RTT: 29 * ms, Duration: 300 * s, Workers: 57, AtMost: 17},
		"a surprise is tested with a burst":                        {Limit: bucket(3, 7), Noise: 0.042, RTT: 5 * ms, Duration: 240 * s, Workers: 4, AtMost: 8.2},
		"one refusal early in a hold is not":                       {Limit: bucket(20, 200), Noise: 0.02, AtMost: 6.9},
		"a probe at twice the rate becomes a search":               {Limit: bucket(5, 0.3, 20), Duration: 1200 * s, Workers: 8, AtMost: 27},
		"cycles that agree are averaged":                           {Limit: bucket(6, 4), Noise: 0.016, RTT: 10 * ms, Service: 200 * ms, Duration: 300 * s, Workers: 14, AtMost: 4.0},
		"rate and size are solved together":                        {Limit: bucket(0, 46), Noise: 0.02, RTT: 7 * ms, Service: ms, Duration: 60 * s, Workers: 1, AtMost: 31},
		"a starved cycle is no exact measure":                      {Limit: bucket(20, 200), Intermittent: true, Duration: 120 * s, AtMost: 1.3},
		"a run is measured whole":                                  {Limit: sim.Fixed{N: 90, Window: 10 * s, Offset: 3825 * ms}, Noise: 0.046, RTT: 17 * ms, Duration: 176175 * ms, Workers: 10, AtMost: 16},
		"a pause after whole bursts is a window":                   {Limit: sim.Anchored{N: 5, Window: s}, RetryAfter: true, RTT: 20 * ms, Duration: 60 * s, Workers: 8, AtMost: 17},
		"a probe makes up for the rest":                            {Limit: bucket(4, 10), Noise: 0.1, Workers: 8, AtMost: 35},
		"a backoff leaps while the bucket drains":                  {Limit: sim.Counter{N: 20, Window: 10 * s, CountsRefused: true}, RTT: 20 * ms, Duration: 120 * s, Workers: 8, AtMost: 42},
		"the first backoff ends at a round time":                   {Limit: sim.Fixed{N: 600, Window: 10 * s}, AtMost: 5.5},
		"noise raises the evidence needed":                         {Limit: bucket(20, 200), Noise: 0.02, AtMost: 4.7},
		"noise raises it further in a test":                        {Limit: bucket(10, 50), Noise: 0.05, RTT: 100 * ms, AtMost: 24},
		"noise drains the evidence faster":                         {Limit: bucket(10, 50), Noise: 0.1, Workers: 8, AtMost: 22},
		"a refusal in a test counts double":                        {Limit: bucket(20, 200), Clients: 4, AtMost: 3.0},
		"a test that passes proves noise":                          {Limit: bucket(5, 20, 40), Noise: 0.05, RTT: 100 * ms, AtMost: 34},
		"proven noise raises the evidence needed":                  {Limit: bucket(10, 50), Noise: 0.1, Workers: 1, AtMost: 42},
		"a test that passes drops a rate that noise explains":      {Limit: sim.Unlimited{}, Noise: 0.1, RTT: 100 * ms, AtMost: 25},
		"but not one that a run of refusals has shown":             {Limit: bucket(10, 50), Noise: 0.02, AtMost: 5},
		"a steep fall starts a check":                              {Limit: bucket(10, 50), Noise: 0.5, Workers: 8, AtMost: 56},
		"checks that find a limit grow rarer":                      {Limit: bucket(20, 200, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10), Duration: 600 * s, AtMost: 2.0},
		"a check needs calls to be accepted":                       {Limit: bucket(8, 5), Status: 503, Noise: 0.017, RTT: 17 * ms, Duration: 300 * s, Workers: 18, Clients: 8, AtMost: 68},
		"a guess is taken over several round trips":                {Limit: bucket(10, 50), Noise: 0.05, RTT: 100 * ms, Workers: 8, AtMost: 18},
		"a dip is probed often":                                    {Limit: bucket(20, 200, 10, 200), AtMost: 12},
		"a lasting dip is probed less":                             {Limit: bucket(20, 200, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10), Duration: 600 * s, AtMost: 6.1},
		"several pauses together prove a limit":                    {Limit: bucket(5, 44), RetryAfter: true, RTT: 55 * ms, Service: 137 * ms, Duration: 60 * s, Workers: 22, AtMost: 11},
		"two pauses at one rate prove a limit":                     {Limit: bucket(3, 11), RetryAfter: true, RTT: 2 * ms, Duration: 180 * s, Workers: 1, AtMost: 16},
		"a rate is held through pauses only if it pays":            {Limit: bucket(2, 2), RetryAfter: true, Noise: 0.03, RTT: 16 * ms, Duration: 300 * s, Workers: 1, AtMost: 29},
		"a search after a pause is quick":                          {Limit: bucket(2, 1), RetryAfter: true, RTT: 2 * ms, Duration: 300 * s, Workers: 2, AtMost: 7.2},
		"a hold lasts several round trips":                         {Limit: bucket(50, 1000, 100, 100), RTT: 100 * ms, Duration: 20 * s, Workers: 128, AtMost: 37},
		"a slow server has long holds":                             {Limit: bucket(50, 1000.0/3600), RTT: 20 * ms, Duration: 10800 * s, Workers: 8, AtMost: 10},
		"a probe that costs a closure is rare":                     {Limit: bucket(20, 200, 100, 200, 400), RetryAfter: true, Duration: 120 * s, AtMost: 26},
		"one that loses nothing is not":                            {Limit: sim.Anchored{N: 50, Window: 5 * s, Block: 10 * s}, RetryAfter: true, RTT: 20 * ms, Duration: 120 * s, Workers: 8, AtMost: 43},
		"a costly hold is short after a move":                      {Limit: bucket(20, 200, 100, 200, 400), RetryAfter: true, Duration: 120 * s, AtMost: 26},
		"a block is told from a longer window":                     {Limit: sim.Anchored{N: 50, Window: 5 * s, Block: 10 * s}, RTT: 20 * ms, Duration: 600 * s, Workers: 8, AtMost: 40},
		"a penalty earns a long hold":                              {Limit: sim.Anchored{N: 10, Window: s, Block: 60 * s}, RTT: 20 * ms, Duration: 1200 * s, Workers: 8, AtMost: 44},
		"a penalty is no part of the rate":                         {Limit: sim.Anchored{N: 10, Window: s, Block: 60 * s}, RTT: 20 * ms, Duration: 1200 * s, Workers: 8, AtMost: 57},
		"a search may span two windows":                            {Limit: sim.Fixed{N: 10, Window: 10 * s, Offset: 1323 * ms}, RTT: 69 * ms, Duration: 298677 * ms, Workers: 8, Clients: 7, AtMost: 99},
		"a bucket rests after a refusal":                           {Limit: bucket(4, 15), RTT: 24 * ms, Duration: 120 * s, Workers: 1, AtMost: 1.4},
		"a short recovery keeps the rate":                          {Limit: sim.Slots{N: 16, Service: []time.Duration{1231 * ms}}, RTT: 139 * ms, Duration: 120 * s, Workers: 57, AtMost: 16},
		"a window has long holds":                                  {Limit: sim.Fixed{N: 65, Window: s, Offset: 39 * ms}, RTT: 11 * ms, Service: ms, Duration: 59961 * ms, Workers: 2, Clients: 2, AtMost: 1.5},
		"a window's probe is slow":                                 {Limit: sim.Fixed{N: 300, Window: 900 * s, Offset: 333 * s}, RTT: 20 * ms, Duration: 10467 * s, Workers: 8, AtMost: 3.0},
		"a window has a round length":                              {Limit: sim.Anchored{N: 10, Window: 60 * s}, RTT: 20 * ms, Duration: 1200 * s, Workers: 8, AtMost: 23},
		"two random refusals make no run":                          {Limit: sim.Counter{N: 20, Window: 10 * s, CountsRefused: true}, RTT: 20 * ms, Duration: 120 * s, Workers: 8, AtMost: 43},
		"room came back during the last wait":                      {Limit: sim.Fixed{N: 235, Window: 5 * s, Offset: 2878 * ms}, RTT: 300 * ms, Duration: 57122 * ms, Workers: 31, AtMost: 16},
		"the same run twice is a window":                           {Limit: sim.Sliding{N: 3, Window: 3 * s}, RTT: 40 * ms, Duration: 300 * s, Workers: 13, AtMost: 14},
		"a bucket with no burst is a window":                       {Limit: bucket(0, 13), RTT: 23 * ms, Duration: 120 * s, Workers: 2, Clients: 2, AtMost: 28},
		"slots are a window":                                       {Limit: sim.Slots{N: 2, Service: []time.Duration{667 * ms}}, RTT: ms, Duration: 300 * s, Workers: 4, AtMost: 8.7},
		"strikes widen the margin":                                 {Limit: bucket(0, 3), RTT: 4 * ms, Duration: 300 * s, Workers: 3, AtMost: 22},
		"a small window has a wide margin":                         {Limit: bucket(0, 6), Noise: 0.009, RTT: 5 * ms, Duration: 300 * s, Workers: 3, AtMost: 8.5},
		"a window's rate is at least half the mean":                {Limit: sim.Counter{N: 200, Window: 10 * s, CountsRefused: true, Tarpit: 2 * s}, RTT: 20 * ms, Duration: 120 * s, Workers: 8, AtMost: 20},
		"a probe's run does not resize a window":                   {Limit: sim.Fixed{N: 10, Window: s, Offset: 604 * ms}, RTT: 80 * ms, Duration: 179396 * ms, Workers: 33, AtMost: 5.2},
		"a late cycle is looked for in longer steps":               {Limit: sim.Fixed{N: 300, Window: 900 * s, Offset: 333 * s}, RTT: 20 * ms, Duration: 10467 * s, Workers: 8, AtMost: 6},
		"a long window is waited out in few steps":                 {Limit: sim.Fixed{N: 300, Window: 900 * s, Offset: 333 * s}, RTT: 20 * ms, Duration: 10467 * s, Workers: 8, AtMost: 2.4},
		"a rounded count has room just after a round time":         {Limit: sim.Counter{N: 100, Window: 60 * s, Rounds: true}, RTT: 20 * ms, Duration: 1200 * s, Workers: 8, AtMost: 6},
		"a window that gives back bit by bit is measured so":       {Limit: sim.Counter{N: 100, Window: 60 * s}, RTT: 20 * ms, Duration: 1200 * s, Workers: 8, AtMost: 3.0},
		"a round window is held longer":                            {Limit: sim.Anchored{N: 10, Window: 60 * s}, RTT: 20 * ms, Duration: 1200 * s, Workers: 8, AtMost: 17},
		"a first closure of an hour is waited out in few steps":    {Limit: sim.Anchored{N: 1000, Window: 3600 * s}, RTT: 20 * ms, Duration: 10800 * s, Workers: 8, AtMost: 3.3},
	}
}

// busyRules are like rules, for a server that stalls.
func busyRules() map[string]sim.Scenario {
	const s = time.Second
	return map[string]sim.Scenario{
		"a window began when the first call arrived": {Limit: sim.Anchored{N: 100, Window: 10 * s}, RTT: ms, Duration: 120 * s, Workers: 8, AtMost: 4.5},
		"a slow first refusal is no round trip":      {Limit: sim.Slots{N: 5, Service: []time.Duration{110 * ms}}, RTT: ms, Duration: 30 * s, Workers: 8, AtMost: 40},
		"a late refusal lets no crowd out":           {Limit: sim.Counter{N: 20, Window: 10 * s, CountsRefused: true}, RTT: ms, Duration: 120 * s, Workers: 8, AtMost: 26},
		"the first burst again is a window":          {Limit: sim.Anchored{N: 50, Window: s}, RTT: ms, Duration: 120 * s, Workers: 8, AtMost: 3.5},
	}
}

func TestEachRuleEarnsItsPlace(t *testing.T) {
	for busy, table := range map[bool]map[string]sim.Scenario{false: rules(), true: busyRules()} {
		for rule, s := range table {
			wastes := make([]float64, 5)
			for seed := range wastes {
				w := newWorld(s, uint64(seed+1))
				if w.noLoad = true; busy {
					w.stalls = new(stalls)
				}
				wastes[seed] = w.run().Waste()
			}
			slices.Sort(wastes)
			assert.LessOrEqual(t, wastes[2], s.AtMost, rule)
		}
	}
}
