package quota

import (
	"cmp"
	"fmt"
	"maps"
	"math"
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

// windowFromFirstRequest starts a window with the first request after the last one ended.
func windowFromFirstRequest(limit int64, window time.Duration) counter {
	var end time.Duration
	var used int64
	return func(now time.Duration, take bool) (int64, time.Duration) {
		if now >= end && !take {
			return limit, window
		}
		if now >= end {
			end, used = now+window, 0
		}
		if take {
			used++
		}
		return limit - used, end - now
	}
}

// slidingCounter weighs the last fixed window by the share of this one that is still to
// come. Its reset is this window's end, when nothing is free yet.
func slidingCounter(limit int64, window time.Duration) counter {
	used := map[time.Duration]int64{}
	return func(now time.Duration, take bool) (int64, time.Duration) {
		n, toCome := now/window, window-now%window
		if take {
			used[n]++
		}
		return max(limit-used[n]-int64(math.Round(float64(used[n-1])*float64(toCome)/float64(window))), 0), toCome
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
	start     time.Duration
}

func (tr trial) run(seed uint64) (accepted, refused int) {
	type event struct {
		at time.Duration
		do func()
	}
	var events []event
	rng := rand.New(rand.NewPCG(seed, 0))
	c := client{now: tr.start + time.Duration(rng.Int64N(int64(sec)))}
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
	for c.now < tr.length && !c.Misleads(c.key()) {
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
		"from the first request": windowFromFirstRequest,
		"fixed":                  fixedWindow, "sliding": slidingWindow, "bucket until full": bucket(true), "bucket until next": bucket(false),
	}
}

func roundings() map[string]func(_, _ time.Duration) time.Duration {
	return map[string]func(_, _ time.Duration) time.Duration{"exact": exact, "rounded up": roundedUp, "epoch": epochLessDate}
}

func oneOf[V any](t *rapid.T, label string, choices map[string]V) V {
	return choices[rapid.SampledFrom(slices.Sorted(maps.Keys(choices))).Draw(t, label)]
}

func TestAnHonestServerSeldomHasToRefuse(t *testing.T) {
	var accepted, refused int
	rng := rand.New(rand.NewPCG(1, 0))
	for _, kind := range slices.Sorted(maps.Keys(counterKinds())) {
		for _, rounding := range slices.Sorted(maps.Keys(roundings())) {
			for seed := range uint64(8) {
				limit, window := 1+rng.Int64N(100), time.Duration(1+rng.IntN(30))*sec
				a, r := trial{
					counters: []counter{counterKinds()[kind](limit, window)}, round: roundings()[rounding],
					workers: 1 + rng.IntN(200), roundTrip: time.Duration(1+rng.IntN(400)) * time.Millisecond, length: 8 * window,
				}.run(seed)
				assert.LessOrEqual(t, r, maxMisses+a/20, "%s, %s, %d per %v", kind, rounding, limit, window)
				assert.Positive(t, a)
				accepted, refused = accepted+a, refused+r
			}
		}
	}
	assert.Less(t, refused, accepted/1000)
}

func TestAWindowLongerThanItsRoundingNeverHasToRefuse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		window := time.Duration(rapid.IntRange(16, 90).Draw(t, "window")) * sec
		kind := oneOf(t, "kind", map[string]func(int64, time.Duration) counter{"fixed": fixedWindow, "from": windowFromFirstRequest})
		limit := rapid.Int64Range(1, 100).Draw(t, "limit")
		accepted, refused := trial{
			counters:  []counter{kind(limit, window)},
			round:     oneOf(t, "rounding", roundings()),
			workers:   rapid.IntRange(1, 200).Draw(t, "workers"),
			roundTrip: time.Duration(rapid.IntRange(1, 100).Draw(t, "round trip")) * time.Millisecond,
			length:    8 * window,
		}.run(rapid.Uint64().Draw(t, "seed"))
		require.Zero(t, refused)
		require.GreaterOrEqual(t, int64(accepted), 7*limit)
	})
}

func TestEachKindOfQuotaIsUsedInFull(t *testing.T) {
	const windows = 40
	quarterBucket := func(limit int64, window time.Duration) counter { return bucket(true)(limit/4, window/4) }
	for _, tc := range []struct {
		name      string
		kind      func(int64, time.Duration) counter
		limit     int64
		window    time.Duration
		leastUsed float64
		refusals  int
	}{
		{"fixed", fixedWindow, 7, 60 * sec, 1, 0},
		{"fixed", fixedWindow, 50, sec, 0.95, 1},
		{"from the first request", windowFromFirstRequest, 10, sec, 0.92, 0},
		{"from the first request", windowFromFirstRequest, 50, 10 * sec, 0.97, 0},
		{"sliding log", slidingWindow, 50, 60 * sec, 0.97, 1},
		{"sliding log", slidingWindow, 50, 10 * sec, 0.85, 1},
		{"sliding counter", slidingCounter, 100, 60 * sec, 0.98, 0},
		{"sliding counter", slidingCounter, 10, 60 * sec, 0.85, 1},
		{"sliding counter", slidingCounter, 10, 10 * sec, 0.88, 0},
		{"sliding counter", slidingCounter, 50, sec, 0.93, 2},
		{"bucket until full", bucket(true), 7, 60 * sec, 1, 0},
		{"bucket until full", bucket(true), 50, sec, 0.98, 1},
		{"bucket until next", bucket(false), 1, 10 * sec, 0.9, 0},
		{"bucket until next", bucket(false), 50, 10 * sec, 0.99, 0},
		{"bucket that fills in a quarter of a second", quarterBucket, 40, sec, 0.9, 2},
	} {
		for rounding, round := range roundings() {
			for seed, workers := range []int{4, 64} {
				accepted, refused := trial{
					counters: []counter{tc.kind(tc.limit, tc.window)}, round: round,
					workers: workers, roundTrip: 8 * time.Millisecond, length: windows * tc.window,
				}.run(uint64(seed))
				name := fmt.Sprintf("%s, %s, %d per %v, %d workers", tc.name, rounding, tc.limit, tc.window, workers)
				assert.LessOrEqual(t, refused, tc.refusals, name)
				assert.GreaterOrEqual(t, float64(accepted)/float64(windows*tc.limit), tc.leastUsed, name)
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

func TestATinyQuotaThatReturnsEarlyIsGivenUpAtOnce(t *testing.T) {
	accepted, _ := trial{
		counters: []counter{bucket(true)(1, sec/20)}, round: roundedUp,
		workers: 8, roundTrip: 10 * time.Millisecond, length: 60 * sec,
	}.run(1)
	assert.LessOrEqual(t, accepted, 3, "the trial ends when it is given up")
}

func TestASlidingCounterIsKeptUpWithFromTheMiddleOfAWindow(t *testing.T) {
	accepted, refused := trial{
		counters: []counter{slidingCounter(200, time.Hour)}, round: roundedUp,
		workers: 16, roundTrip: 20 * time.Millisecond, start: 21 * time.Minute, length: 3 * time.Hour,
	}.run(1)
	assert.Greater(t, accepted, 590)
	assert.Zero(t, refused)
}

func TestSeveralPoliciesHoldAtOnce(t *testing.T) {
	accepted, refused := trial{
		counters: []counter{slidingWindow(30, 3*sec), fixedWindow(150, time.Minute)}, round: roundedUp,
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

func TestASlidingCounterGivesBackLessAfterAQuietWindow(t *testing.T) {
	var c client
	count := slidingCounter(100, time.Minute)
	for c.now < 8*time.Minute {
		if c.now += c.wait(); c.now/time.Minute == 4 {
			c.now += 2 * sec
		}
		remaining, _ := count(c.now, false)
		require.Positive(t, remaining, "at %v", c.now)
		remaining, reset := count(c.now, true)
		c.call(Report{[]Policy{{Limit: 100, Remaining: remaining, Reset: roundedUp(0, reset), HasReset: true}}})
		c.now += 10 * time.Millisecond
	}
}

func TestOneStrayRefusalDoesNotHalveAShortWindowForGood(t *testing.T) {
	for name, round := range map[string]func(_, _ time.Duration) time.Duration{"rounded up": roundedUp, "epoch": epochLessDate} {
		window, strayed := windowFromFirstRequest(10, sec), false
		accepted, refused := trial{
			counters: []counter{func(now time.Duration, take bool) (int64, time.Duration) {
				remaining, reset := window(now, take)
				if now > 10*sec && remaining == 10 && !strayed { // others spend a whole window
					for strayed = true; remaining > 0; {
						remaining, reset = window(now, true)
					}
				}
				return remaining, reset
			}},
			round: round, workers: 8, roundTrip: 8 * time.Millisecond, length: 200 * sec,
		}.run(1)
		assert.Greater(t, accepted, 1800, name)
		assert.Equal(t, 1, refused, name)
	}
}
