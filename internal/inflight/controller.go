package inflight

import (
	"math"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
)

const (
	// startWindow calls may be in flight before anything is known. The window
	// then grows, so a crowd does not meet a limit all at once.
	startWindow = 10
	// It doubles after silence, so that 200 long polls all leave within 3 s.
	silence = 500 * time.Millisecond
	// busyLevel is the fewest calls in flight that are worth studying.
	busyLevel = 4

	// A call stops counting after maxAge mean latencies, or proofAge under a
	// proven ceiling, where a call that is overlooked draws an error.
	maxAge   = 4
	proofAge = 12
	// In a tarpit it counts for heldAges times as long as the server holds one.
	heldAges = 1.25
	// That time lies between these, and is firstAge until the host has answered.
	shortestAge = 0.25
	firstAge    = 4.0
	longestAge  = 120.0

	// A call that was forgotten, and took pollLatency, was held on purpose.
	pollLatency = 15.0

	// What was learned is forgotten after maxStalls stalls in quick succession.
	maxStalls = 3

	// A host is taken to have a limiter of its own for this long after a refusal.
	guardedFor = time.Minute

	// latencyMemory is about how many answers the mean latency covers.
	latencyMemory = 128
	// minLatency stands for that of a mock that answers in no time.
	minLatency = 1e-6
)

// A Controller is the state of one host. The zero value is ready, and stays small
// until the host is busy. It is not safe for concurrent use.
//
// Each now is the time since the Unix epoch, and never goes back. Controllers
// whose clocks agree run their experiments together, and so find a queue that
// none of them could empty alone.
type Controller struct {
	flight    flight
	countedAt time.Duration // of the last answer to a call that still counted
	latency   float32       // mean, of answers
	spread    float32       // their mean deviation
	lent      int32         // places beyond the knee, one for each call lately forgotten
	answers   int16         // up to latencyMemory
	stalls    int16         // in quick succession
	stalledAt time.Duration

	knee    *knee    // nil until the host is busy
	ceiling *ceiling // nil until it refuses or fails
	place   *Place   // nil unless a fleet divides the window
}

// A Ticket ties an outcome to the moment at which its call left.
type Ticket struct {
	at    time.Duration
	level int32
	epoch uint32
}

// Issued reports whether Sent made the ticket.
func (t Ticket) Issued() bool { return t.level > 0 }

// ReadyAt returns now if a call may go. Otherwise it returns when to ask again,
// if no call has ended by then.
func (c *Controller) ReadyAt(now time.Duration) time.Duration {
	if c.knee == nil && c.ceiling == nil && c.place == nil {
		return now
	}
	c.advance(now)
	if part := c.part(); part > c.flight.count {
		return now
	} else if part > 0 {
		return c.flight.began + c.epochLength()
	}
	if c.flight.count >= c.ceiling.allowed() {
		return c.flight.began + c.epochLength()
	}
	if k := c.knee; k != nil && c.flight.count >= k.allowed()+c.lent {
		if k.queued || k.phase == dipping {
			return c.flight.began + c.epochLength()
		}
		if at := k.stirredAt + min(max(duration(3*float64(c.latency)), silence), 4*silence); now < at {
			if k.pressedAt > now {
				at = min(at, k.pressedAt)
			}
			return min(at, c.flight.began+c.epochLength())
		}
		k.window, k.stirredAt = 2*float64(c.flight.count), now
	}
	return now
}

// Sent records a call that leaves now.
func (c *Controller) Sent(now time.Duration) Ticket {
	c.advance(now)
	epoch := c.flight.enter(now)
	if c.knee == nil && c.flight.count >= busyLevel {
		c.knee = newKnee(now)
	}
	if c.knee != nil {
		c.knee.sent(now)
	}
	if c.ceiling != nil {
		c.ceiling.slots.sent(now, float64(c.latency))
	}
	return Ticket{at: now, level: c.level(c.flight.count), epoch: epoch}
}

// Done records how a call ended, and is called once for each. It reports whether
// the outcome is an error that too many calls in flight explain. The controller
// has then dealt with it, and it says nothing of the host's rate or health.
func (c *Controller) Done(now time.Duration, t Ticket, o *attempt.Outcome) (overload bool) {
	counted := c.flight.leave(t.epoch)
	if !counted {
		c.lent = max(c.lent-1, 0) // or a host that is only polled would pile up places
	}
	took := max(seconds(now-t.at), minLatency)
	switch o.Kind {
	case attempt.Answered:
		c.answered(now, t, took, counted)
		if c.ceiling != nil {
			c.ceiling.answered(t, c)
			c.ceiling.tarpit.answered(now, t.level)
		}
	case attempt.Refused, attempt.Unavailable, attempt.Failed:
		if c.ceiling == nil {
			c.ceiling = new(ceiling)
		}
		if c.place != nil {
			c.place.own++
		}
		return c.ceiling.erred(faultOf(now, t, o, c.level(c.flight.count)), c)
	case attempt.Abandoned:
		if c.knee != nil {
			c.knee.abandoned(now, t, c.flight.count)
		}
	case attempt.Unreached:
	}
	return false
}

// Explains reports what Done would, and changes nothing.
func (c *Controller) Explains(now time.Duration, t Ticket, o *attempt.Outcome) (overload bool) {
	if o.Kind != attempt.Failed && !o.Kind.Refusal() {
		return false
	}
	var g ceiling
	if c.ceiling != nil {
		g = *c.ceiling
	}
	after := c.flight
	after.leave(t.epoch)
	return g.erred(faultOf(now, t, o, c.level(after.count)), c)
}

// Forget discards what was learned, and goes on counting the calls in flight.
func (c *Controller) Forget() { *c = Controller{flight: c.flight, place: c.place} }

// Bounded reports whether errors have set a limit, even one that is still a guess.
func (c *Controller) Bounded() bool { return c.ceiling.allowed() != unlimited }

// Slots reports whether refusals are put down to a limit on calls in flight.
// That limit then takes the place of a learned rate.
func (c *Controller) Slots() bool { return c.ceiling != nil && c.ceiling.slots.inCharge }

// AnswerTime returns the time within which most calls are answered, or 0 if none has been.
func (c *Controller) AnswerTime() time.Duration {
	return duration(1.25*float64(c.latency) + 2*float64(c.spread))
}

// Window returns how many calls may be in flight just now, or 0 for any number.
func (c *Controller) Window() int {
	window := c.ceiling.allowed()
	if c.knee != nil {
		window = min(window, c.knee.allowed())
	}
	return int(window % unlimited)
}

// Limit returns the learned limit on calls in flight, or 0 if there is none.
func (c *Controller) Limit() int {
	if c.Follows() {
		return c.place.Window
	}
	limit := c.ceiling.known()
	if k := c.knee; k != nil && k.queued && k.dip.interval > 0 { // the first dip has ended
		limit = min(limit, k.held())
	}
	return int(limit % unlimited)
}

const unlimited = math.MaxInt32

func (c *Controller) answered(now time.Duration, t Ticket, took float64, counted bool) {
	age := c.countsFor()
	// A very long call was a poll. One that was forgotten before the window moved says nothing of the new one.
	if c.knee != nil && took < maxAge*age && (counted || t.at >= c.knee.movedAt) {
		c.knee.guarded = c.Slots() || c.ceiling != nil && now-c.ceiling.slots.refusedAt < guardedFor
		c.knee.answered(now, t, took, c.level(c.flight.count))
	}
	switch {
	case counted:
		c.lent, c.countedAt = max(c.lent-1, 0), now
	case now-c.countedAt < duration(age), took > pollLatency && c.ceiling == nil:
		return // a long poll says nothing, but a host on which every call has grown slow must show
	}
	if c.answers > 0 {
		took = min(took, age)
	}
	c.answers = min(c.answers+1, latencyMemory)
	miss, gain := float32(took)-c.latency, 1/float32(c.answers)
	c.latency += miss * gain
	if c.answers > 1 {
		c.spread += (max(miss, -miss) - c.spread) * gain
	}
}

// advance forgets old calls. Each frees its place, and in a silence lends another
// until the next answer. So a window that is full of long polls doubles.
func (c *Controller) advance(now time.Duration) {
	if seconds(now-c.flight.began) < shortestAge/(epochs-1) {
		return
	}
	epoch := c.epochLength()
	forgotten := c.flight.advance(now, epoch)
	if now-c.countedAt >= epoch/2 {
		c.lent = min(c.lent+forgotten, unlimited/4)
	}
	if forgotten > 0 && now-c.countedAt >= (epochs-1)*epoch && (c.Limit() > 0 || c.Bounded()) {
		c.stalled(now, epoch)
	}
}

// stalled notes a time in which calls grew old and none was answered. If that keeps
// happening, they are likely waiting for the very calls that the limit holds back.
func (c *Controller) stalled(now, epoch time.Duration) {
	if g := c.ceiling; c.Bounded() && g.streak == 0 && c.lent >= 2*g.limit {
		g.drop() // the server is holding more calls than that, and has turned none away
	}
	switch {
	case c.countedAt-c.stalledAt > 2*epochs*epoch:
		c.stalls = 1
	case c.countedAt >= c.stalledAt:
		c.stalls++
	}
	if c.stalledAt = now; c.stalls >= maxStalls {
		c.Forget()
	}
}

// countsFor is the least time for which a call counts as in flight.
func (c *Controller) countsFor() float64 {
	if c.answers == 0 {
		return firstAge
	}
	latency, age := float64(c.latency), float64(maxAge)
	if c.knee != nil {
		latency = max(latency, c.knee.latest)
	}
	if c.ceiling.known() != unlimited {
		age = proofAge
	}
	least := shortestAge
	if c.ceiling != nil {
		least = max(least, heldAges*c.ceiling.tarpit.held)
	}
	return min(max(age*latency, least), longestAge)
}

func (c *Controller) epochLength() time.Duration { return duration(c.countsFor()/(epochs-1)) + 1 }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

func seconds(d time.Duration) float64 { return float64(d) * 1e-9 }
