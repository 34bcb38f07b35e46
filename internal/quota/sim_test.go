package quota

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// A counter is one limit of a server. It returns what remains at now and how long
// until its reset, after counting a request if take is set.
type counter func(now time.Duration, take bool) (remaining int64, reset time.Duration)

func fixedWindow(limit int64, window time.Duration) counter {
	var end time.Duration
	var used int64
	return func(now time.Duration, take bool) (int64, time.Duration) {
		if now >= end {
			end, used = now.Truncate(window)+window, 0
		}
		if take {
			used++
		}
		return limit - used, end - now
	}
}

// slidingWindow's reset is when the oldest request leaves the window.
func slidingWindow(limit int64, window time.Duration) counter {
	var log []time.Duration
	return func(now time.Duration, take bool) (int64, time.Duration) {
		for len(log) > 0 && log[0]+window <= now {
			log = log[1:]
		}
		if take {
			log = append(log, now)
		}
		if len(log) == 0 {
			return limit, 0
		}
		return limit - int64(len(log)), log[0] + window - now
	}
}

// bucket refills gradually. Its reset is when it is full, or else its next token.
func bucket(untilFull bool) func(int64, time.Duration) counter {
	return func(limit int64, window time.Duration) counter {
		var fullAt time.Duration
		gap := window / time.Duration(limit)
		return func(now time.Duration, take bool) (int64, time.Duration) {
			if fullAt = max(fullAt, now); take {
				fullAt += gap
			}
			missing := int64((fullAt - now + gap - 1) / gap)
			if untilFull {
				return limit - missing, fullAt - now
			}
			return limit - missing, fullAt - now - time.Duration(missing-1)*gap
		}
	}
}

// A trial runs workers through a Book against a server, in virtual time.
type trial struct {
	counters  []counter
	round     func(now, reset time.Duration) time.Duration // as the header gives it
	workers   int
	roundTrip time.Duration // on average; each leg varies by 90%, so requests overtake
	length    time.Duration
}

func (tr trial) run(seed uint64) (accepted, refused int) {
	type event struct {
		at time.Duration
		do func()
	}
	var events []event
	rng := rand.New(rand.NewPCG(seed, 0))
	c := client{now: time.Duration(rng.Int64N(int64(sec)))}
	afterLeg := func(do func()) {
		e := event{c.now + time.Duration(float64(tr.roundTrip)*(0.05+0.9*rng.Float64())), do}
		i, _ := slices.BinarySearchFunc(events, e, func(a, b event) int { return cmp.Compare(a.at, b.at) })
		events = slices.Insert(events, i, e)
	}
	idle := tr.workers
	var limits []int64
	for _, count := range tr.counters {
		limit, _ := count(c.now, false)
		limits = append(limits, limit)
	}
	serve := func(ticket Ticket) {
		refuse := slices.ContainsFunc(tr.counters, func(count counter) bool {
			remaining, _ := count(c.now, false)
			return remaining == 0
		})
		var report Report
		for i, count := range tr.counters {
			remaining, reset := count(c.now, !refuse)
			report.Policies = append(report.Policies, Policy{
				Name: fmt.Sprint(i), Remaining: remaining, Limit: limits[i], Reset: tr.round(c.now, reset), HasReset: true,
			})
		}
		if refuse {
			refused++
		} else {
			accepted++
		}
		afterLeg(func() {
			idle++
			c.end(ticket, report, Outcome{Status: 200, Refused: refuse})
		})
	}
	for c.now < tr.length {
		wait := c.wait()
		switch {
		case idle > 0 && wait == 0:
			idle--
			ticket := c.send()
			afterLeg(func() { serve(ticket) })
		case len(events) > 0 && (idle == 0 || events[0].at <= c.now+wait):
			e := events[0]
			c.now, events = e.at, events[1:]
			e.do()
		default:
			c.now += wait
		}
	}
	return accepted, refused
}

func exact(_, reset time.Duration) time.Duration     { return reset }
func roundedUp(_, reset time.Duration) time.Duration { return (reset + sec - 1).Truncate(sec) }

// epochLessDate is a reset rounded up, measured from a Date rounded down.
func epochLessDate(now, reset time.Duration) time.Duration {
	return roundedUp(0, now+reset) - now.Truncate(sec)
}

func counterKinds() map[string]func(int64, time.Duration) counter {
	return map[string]func(int64, time.Duration) counter{
		"fixed": fixedWindow, "sliding": slidingWindow, "bucket until full": bucket(true), "bucket until next": bucket(false),
	}
}

func roundings() map[string]func(_, _ time.Duration) time.Duration {
	return map[string]func(_, _ time.Duration) time.Duration{"exact": exact, "rounded up": roundedUp, "epoch": epochLessDate}
}

func oneOf[V any](t *rapid.T, label string, choices map[string]V) V {
	return choices[rapid.SampledFrom(slices.Sorted(maps.Keys(choices))).Draw(t, label)]
}

func TestAnHonestServerNeverHasToRefuse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		window := time.Duration(rapid.IntRange(1, 30).Draw(t, "window")) * sec
		accepted, refused := trial{
			counters:  []counter{oneOf(t, "kind", counterKinds())(rapid.Int64Range(1, 100).Draw(t, "limit"), window)},
			round:     oneOf(t, "rounding", roundings()),
			workers:   rapid.IntRange(1, 200).Draw(t, "workers"),
			roundTrip: time.Duration(rapid.IntRange(1, 400).Draw(t, "round trip")) * time.Millisecond,
			length:    8 * window,
		}.run(rapid.Uint64().Draw(t, "seed"))
		require.Zero(t, refused)
		require.Positive(t, accepted)
	})
}

func TestAQuotaIsUsedInFullWithNoRefusal(t *testing.T) {
	const windows = 10
	for kind, newCounter := range counterKinds() {
		for rounding, round := range roundings() {
			for window, leastUsed := range map[time.Duration]float64{sec: 0.9, 10 * sec: 0.9, 60 * sec: 0.98} {
				if window == sec && rounding != "exact" && kind != "fixed" {
					leastUsed = 0.5 // rounding can double such a wait
				}
				for _, limit := range []int64{1, 7, 50} {
					for seed, workers := range []int{1, 64} {
						accepted, refused := trial{
							counters: []counter{newCounter(limit, window)}, round: round,
							workers: workers, roundTrip: 8 * time.Millisecond, length: windows * window,
						}.run(uint64(seed))
						name := fmt.Sprintf("%s, %s, %d per %v, %d workers", kind, rounding, limit, window, workers)
						assert.Zero(t, refused, name)
						assert.GreaterOrEqual(t, float64(accepted)/float64(windows*limit), leastUsed, name)
					}
				}
			}
		}
	}
}

func TestABucketThatFillsInUnderASecondIsKeptUpWith(t *testing.T) {
	accepted, refused := trial{
		counters: []counter{bucket(true)(10, sec/10)}, round: roundedUp,
		workers: 32, roundTrip: 10 * time.Millisecond, length: 60 * sec,
	}.run(1)
	assert.Greater(t, accepted, 5700)
	assert.Zero(t, refused)
}

func TestSeveralPoliciesHoldAtOnce(t *testing.T) {
	accepted, refused := trial{
		counters: []counter{slidingWindow(10, sec), fixedWindow(150, time.Minute)}, round: roundedUp,
		workers: 32, roundTrip: 50 * time.Millisecond, length: 5 * time.Minute,
	}.run(1)
	assert.Equal(t, 750, accepted)
	assert.Zero(t, refused)
}

func TestAServerThatRoundsItsResetDownRefusesOnce(t *testing.T) {
	accepted, refused := trial{
		counters: []counter{fixedWindow(50, 10*sec)},
		round:    func(_, reset time.Duration) time.Duration { return reset.Truncate(sec) },
		workers:  32, roundTrip: 10 * time.Millisecond, length: 200 * sec,
	}.run(1)
	assert.Equal(t, 1000, accepted)
	assert.Equal(t, 1, refused)
}
