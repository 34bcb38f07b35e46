package inflight

import (
	"math"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hostpace/hostpace/internal/attempt"
)

const ms = time.Millisecond

var (
	answered = attempt.Outcome{Kind: attempt.Answered}
	failed   = attempt.Outcome{Kind: attempt.Failed}
)

// A driver moves a Controller's clock by hand.
type driver struct {
	Controller
	now time.Duration
}

func newDriver() *driver { return &driver{now: 500_000 * time.Hour} }

// send lets out as many of n calls as may go at once.
func (d *driver) send(n int) (tickets []Ticket) {
	for len(tickets) < n && d.ReadyAt(d.now) <= d.now {
		tickets = append(tickets, d.Sent(d.now))
	}
	return tickets
}

// end ends calls after a time, and returns how many were put down to load.
func (d *driver) end(tickets []Ticket, after time.Duration, o attempt.Outcome) (overloads int) {
	d.now += after
	for _, t := range tickets {
		if d.Done(d.now, t, &o) {
			overloads++
		}
	}
	return overloads
}

// busy returns a driver whose host has answered 64 workers in 10 ms for a second.
func busy() *driver {
	d := newDriver()
	for range 100 {
		d.end(d.send(64), 10*ms, answered)
	}
	return d
}

func TestAQuietHostIsSmall(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(Controller{}), uintptr(88))
	d := newDriver()
	for range 100 {
		d.end(d.send(busyLevel-1), 10*ms, answered)
	}
	assert.Nil(t, d.knee)
	assert.Nil(t, d.ceiling)
}

func TestTheWindowGrowsEachRoundTripAsFarAsItIsUsed(t *testing.T) {
	for roundTrip, want := range map[time.Duration][]int{100 * ms: {10, 20, 40, 80}, 50 * ms: {10, 15, 23, 34}, ms: {10, 13, 18, 24}} {
		d := newDriver()
		var rounds []int
		for range 4 {
			tickets := d.send(1000)
			rounds = append(rounds, len(tickets))
			d.now += roundTrip
			for _, ticket := range tickets { // each answer is followed at once by as many calls as may go
				ticket.level = int32(len(tickets))
				d.end([]Ticket{ticket}, 0, answered)
			}
		}
		assert.Equal(t, want, rounds, roundTrip)
	}
	assert.InDelta(t, 128, busy().Window(), 1)
}

func TestAnAnswerToACallForgottenBeforeTheWindowMovedIsNoSample(t *testing.T) {
	d := busy()
	slow := d.send(64)
	d.now += 400 * ms
	d.send(1)
	d.knee.settle(d.now, 0)
	d.end(slow[:minCalls-1], ms, answered)
	assert.Zero(t, d.knee.current.n)
}

func TestADipIsKeptShallowForACallThatIsPressedForTime(t *testing.T) {
	d := busy()
	d.knee.lower(d.now, sample{n: 1, sum: 1, levels: 68}, maxDepth, 0)
	assert.Len(t, d.send(64), 17)
	d.Hurry(d.now, time.Second, time.Minute)
	assert.Empty(t, d.send(64), "there is time yet")
	d.Hurry(d.now, time.Second, 5*time.Second)
	assert.Len(t, d.send(64), 40-17)
}

func TestOneFailureLimitsNothing(t *testing.T) {
	d := busy()
	tickets := d.send(64)
	assert.Zero(t, d.end(tickets[:1], ms, failed))
	assert.Len(t, d.send(10), 10)
}

func TestAnOutageIsNotPutDownToLoadAndLeavesNoLimit(t *testing.T) {
	d := busy()
	assert.LessOrEqual(t, d.end(d.send(64), 10*ms, failed), maxStreak)
	for range 10 {
		probe := d.send(64)
		require.Len(t, probe, 1)
		assert.Zero(t, d.end(probe, 10*ms, failed))
	}
	d.end(d.send(64), 10*ms, answered)
	assert.Len(t, d.send(64), 64)
}

func TestALongPauseIsNotAboutCallsInFlight(t *testing.T) {
	for pause, slots := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		d := newDriver()
		d.end(d.send(10)[5:], ms, attempt.Outcome{Kind: attempt.Refused, Wait: pause})
		assert.Equal(t, slots, d.Slots(), pause)
	}
}

func TestRefusalsThatTakeAsLongAsAnswersAreLeftToTheRate(t *testing.T) {
	d := newDriver()
	tickets := d.send(10)
	d.end(tickets[5:], 10*ms, attempt.Outcome{Kind: attempt.Refused, Wait: time.Second})
	d.end(tickets[:5], 0, answered)
	assert.False(t, d.Bounded())
}

func TestTicksOfALongIntervalAreTicksOfEveryShorterOne(t *testing.T) {
	now := newDriver().now + 1234*ms
	at := tick(now, time.Minute)
	assert.InDelta(t, now+30*time.Second, at, float64(30*time.Second))
	for _, interval := range []time.Duration{0, 3 * time.Second, 20 * time.Second} {
		assert.Equal(t, at, tick(at-ms, interval))
	}
}

func TestNoSequenceOfCallsBreaksTheController(t *testing.T) {
	gaps := rapid.SampledFrom([]time.Duration{0, 0, 0, 1, ms, ms, 10 * ms, 100 * ms, time.Second, time.Hour})
	outcomes := rapid.SampledFrom([]attempt.Outcome{
		answered, answered, answered, answered, answered, answered, answered, answered, failed, {},
		{Kind: attempt.Refused}, {Kind: attempt.Refused, Wait: time.Second}, {Kind: attempt.Unavailable},
	})
	rapid.Check(t, func(t *rapid.T) {
		d := newDriver()
		var out []Ticket
		for range rapid.IntRange(0, 60).Draw(t, "steps") {
			out = append(out, d.send(rapid.IntRange(0, 40).Draw(t, "calls"))...)
			d.now += gaps.Draw(t, "gap")
			o, from := outcomes.Draw(t, "outcome"), rapid.IntRange(0, len(out)).Draw(t, "kept")
			for _, ticket := range out[from:] {
				d.now += ms
				require.Equal(t, d.Explains(d.now, ticket, &o), d.Done(d.now, ticket, &o))
			}
			out = slices.Clip(out[:from])

			require.True(t, d.flight.count >= 0 && int(d.flight.count) <= len(out))
			require.True(t, d.Limit() >= 0 && d.Window() >= 0)
			require.True(t, d.knee == nil || d.knee.allowed() >= 1 && d.knee.window < math.MaxInt32)
			deadline := d.now + 2*duration(longestAge)
			for probe := *d; probe.ReadyAt(probe.now) > probe.now; probe.now = probe.ReadyAt(probe.now) {
				require.Less(t, probe.now, deadline, "a call waits for ever if no other ends")
			}
		}
	})
}

func TestCallsAllocateNothing(t *testing.T) {
	d := busy()
	assert.Zero(t, testing.AllocsPerRun(1000, func() {
		d.ReadyAt(d.now)
		d.Done(d.now+10*ms, d.Sent(d.now), &answered)
		d.now += 10 * ms
	}))
}

func BenchmarkCall(b *testing.B) {
	for name, d := range map[string]*driver{"quiet": newDriver(), "busy": busy()} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				d.ReadyAt(d.now)
				d.Done(d.now+10*ms, d.Sent(d.now), &answered)
				d.now += 10 * ms
			}
		})
	}
}

func TestAHostThatHasLatelyRefusedGetsNoRoutineDip(t *testing.T) {
	for _, refuses := range []bool{false, true} {
		d, fewest := newDriver(), 8
		if refuses {
			d.end(d.send(1), 10*ms, attempt.Outcome{Kind: attempt.Refused})
		}
		for range 5000 {
			tickets := d.send(8)
			fewest = min(fewest, len(tickets))
			d.end(tickets, 10*ms, answered)
		}
		assert.Equal(t, refuses, fewest == 8)
	}
}

func TestLongPollsThatHaveEndedLeaveNoPlacesBehind(t *testing.T) {
	d := newDriver()
	for range 100 {
		polls := d.send(8)
		d.now += 30 * time.Second
		d.ReadyAt(d.now)
		d.end(polls, 0, answered)
	}
	window := d.Window()
	assert.Equal(t, window, len(d.send(1000)))
}

func TestLatencyThatRisesThroughADipIsNoQueue(t *testing.T) {
	d := newDriver()
	var out []Ticket
	for i := range 3000 { // documents in order of size
		out = append(out, d.send(200-len(out))...)
		d.end(out[:1], max(out[0].at+time.Duration(50+i)*ms-d.now, 0), answered)
		out = out[1:]
		require.Zero(t, d.Limit())
	}
}

func TestALimitThatABlipCutsToOneSoonRises(t *testing.T) {
	d := newDriver()
	d.Restore(Ceiling{Calls: 3}, false)
	d.end(d.send(3), 10*ms, answered)
	d.end(d.send(3), ms, failed)
	d.end(d.send(3), ms, failed)
	for range 20 {
		d.end(d.send(3), 10*ms, answered)
	}
	assert.Greater(t, len(d.send(3)), 1)
}

func TestSlotsAreGivenUpIfALevelIsAcceptedForLongAndThenRefused(t *testing.T) {
	for rounds, slots := range map[int]bool{0: true, 11: false} {
		d := newDriver()
		tickets := d.send(5)
		d.end(tickets[4:], ms, paused)
		d.end(tickets[:4], 100*ms, answered)
		for d.Window() == 4 {
			d.end(d.send(4), 100*ms, answered)
		}
		for range rounds {
			d.end(d.send(5), 100*ms, answered)
		}
		d.end(d.send(5)[4:], ms, paused)
		assert.Equal(t, slots, d.Slots(), rounds)
	}
}

func TestRoutineDipsEndOnceACallThatOneHeldIsAbandoned(t *testing.T) {
	d := busy()
	for d.knee.phase != dipping {
		d.end(d.send(64), 10*ms, answered)
	}
	held := d.send(64)
	require.Less(t, len(held), 32)
	d.end(held[:1], ms, attempt.Outcome{Kind: attempt.Abandoned})
	d.end(held[1:], 10*ms, answered)
	for range 5000 {
		require.Equal(t, open, d.knee.phase)
		d.end(d.send(64), 10*ms, answered)
	}
}
