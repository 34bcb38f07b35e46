package adapt

import (
	"math"
	"time"
)

// Kind classes the end of a call.
type Kind uint8

const (
	// Unknown teaches nothing: a cancelled call, a network failure, a 500.
	Unknown Kind = iota
	// Accepted is any answer that the server's limiter let through.
	Accepted
	// Refused is an explicit "slow down".
	Refused
	// Unavailable is a bare 503. It is throttling among successes, but not
	// from one path that always gives it, nor in an outage.
	Unavailable
)

// Outcome is how a call ended.
type Outcome struct {
	Kind  Kind
	Pause time.Duration // Retry-After, which the caller enforces
	Route uint64        // a hash of the path, for Accepted and Unavailable
}

// Ticket ties an outcome to the moment at which its call left.
type Ticket struct {
	at     float64
	before float64 // cost of all earlier calls
	cost   float64
	serial uint64  // of all calls to a host that has refused, from 1
	gained float32 // on the pacer's clock
	level  int32   // calls in flight, this one included
	epoch  uint32  // of flight
	test   uint8   // its place in a test, from 1
	calm   bool    // it left while no refusal was being courted
}

// Controller is the state of one host. The zero value is ready, and stays
// small until the host is busy. It is not safe for concurrent use. Each now is
// the time since one fixed start, and never goes back.
type Controller struct {
	flight  flight
	grown   int32   // growth of the starting window
	latency float32 // mean, of successes
	sent    float64 // cost of all calls
	first   mark    // the first call since the host was last idle
	latest  float64 // time of the latest call
	lastOK  uint64  // route of the last success

	trace   *trace   // nil until the host is busy
	learner *learner // nil until it refuses
}

const (
	// startWindow calls may be in flight before anything is known. The window
	// doubles each round trip, so a crowd does not meet a limit all at once.
	startWindow = 10
	// idleGap is the longest silence that a cycle may span.
	idleGap = 10
	// latencyGain is the weight of one success in the mean latency.
	latencyGain = 1.0 / 32
)

// ReadyAt returns when the next call may go; a time not after now means at
// once. Tracked calls are those whose end will be reported to Done, which can
// bring the time forward. Others use up the pace, but are never in flight.
func (c *Controller) ReadyAt(now time.Duration, tracked bool) time.Duration {
	var at float64
	if c.learner != nil {
		at = c.learner.pacer.next
	}
	if tracked {
		c.expire(now.Seconds())
		if c.full() {
			at = max(at, c.flight.nextExpiry(c.patience()))
		}
	}
	return time.Duration(math.Ceil(min(at, now.Seconds()+maxWait) * float64(time.Second)))
}

// maxWait keeps an enormous cost at a tiny rate from overflowing a Duration.
const maxWait = 24 * 60 * 60

// Sent records a call that leaves now. Its cost is not negative, and usually 1.
// A tracked call brings a ticket to be filled in, and any other brings nil.
func (c *Controller) Sent(now time.Duration, cost int, t *Ticket) {
	tracked := t != nil
	if !tracked {
		t = new(Ticket)
	}
	*t = Ticket{at: now.Seconds(), before: c.sent, cost: float64(cost), calm: true}
	if c.sent == 0 || c.idleAt(t.at) {
		c.first = mark{t.at, c.sent}
		if c.learner != nil {
			c.learner.resume(*t)
		}
	}
	if tracked {
		c.expire(t.at)
		t.epoch = c.flight.enter(t.at)
		t.level = c.flight.count()
	}
	if c.sent >= startWindow || c.trace != nil {
		c.traced().add(t.at, c.sent)
	}
	c.sent, c.latest = c.sent+t.cost, t.at
	if c.learner != nil {
		c.learner.sent(t)
	}
}

// Done records how a tracked call ended. It is called once for each.
func (c *Controller) Done(now time.Duration, t *Ticket, o Outcome) {
	counted := c.flight.leave(t.epoch)
	switch o.Kind {
	case Accepted:
		c.accepted(now.Seconds()-t.at, t.level, counted)
		c.lastOK = o.Route
		if c.learner != nil {
			c.learner.broken.forget(o.Route)
			c.learner.accepted(now.Seconds(), *t, float64(c.latency))
		}
	case Refused, Unavailable:
		if c.learner == nil {
			c.learner = newLearner(c.traced(), c.first, t.cost, float64(c.latency))
		}
		c.learner.refused(now.Seconds(), *t, o, c.lastOK)
	case Unknown:
		if c.learner != nil {
			c.learner.unknown(now.Seconds(), *t)
		}
	}
}

// Rate returns the learned rate in cost per second, or 0 if there is none.
func (c *Controller) Rate() float64 {
	if c.learner == nil || c.Cap() > 0 {
		return 0
	}
	return max(c.learner.est.rate, c.learner.est.proven)
}

// Window returns how many calls may be in flight on a host that has no learned
// rate or cap, or 0 on one that has. It doubles each round trip that fills it.
func (c *Controller) Window() int {
	if c.Rate() > 0 || c.Cap() > 0 {
		return 0
	}
	return int(startWindow + c.grown)
}

// Cap returns the learned cap on calls in flight, or 0 if there is none.
// A cap takes the place of a rate.
func (c *Controller) Cap() int {
	if c.learner == nil {
		return 0
	}
	return int(c.learner.cap.limit)
}

// An Excuse is what a host's record says of a bare 503.
type Excuse struct {
	// Host is set if its limit is known to refuse that way, and can explain the time since the last success.
	Host bool
	// Route is set as well if the route has just worked, or another was refused first.
	Route bool
	// PassedOver is set if the host has had a success since the call's previous 503.
	PassedOver bool
}

// Excuse weighs a bare 503 on a route, to a call whose previous one came at since.
func (c *Controller) Excuse(now, since time.Duration, route uint64) Excuse {
	l := c.learner
	if l == nil {
		return Excuse{}
	}
	host := l.est.by503 && now.Seconds() <= l.acceptedAt+l.est.longestDrought(l.gauge)
	return Excuse{
		Host:       host,
		Route:      host && (route == c.lastOK || l.stopped && route != l.stop.route),
		PassedOver: l.acceptedAt > since.Seconds(),
	}
}

func (c *Controller) accepted(took float64, level int32, counted bool) {
	switch {
	case c.latency == 0:
		c.latency = float32(took)
	case counted:
		c.latency += (float32(took) - c.latency) * latencyGain
	default:
		// A long poll says little, yet a host that has grown slow must show.
		c.latency += (float32(min(took, 2*c.patience())) - c.latency) * latencyGain
	}
	if 2*level > startWindow+c.grown && (c.learner == nil || c.learner.untroubled()) {
		c.grown++
	}
}

// idleAt reports whether calls have stayed away, unasked, for too long to measure across.
func (c *Controller) idleAt(now float64) bool {
	since := c.latest
	if l := c.learner; l != nil {
		since = max(since, l.pacer.next, l.pausedUntil)
	}
	return now > since+idleGap
}

// full reports whether as many calls are in flight as may be.
func (c *Controller) full() bool {
	if c.Cap() > 0 {
		return c.flight.count() >= c.learner.cap.window()
	}
	window := c.Window()
	return window > 0 && int(c.flight.count()) >= window
}

// expire stops counting long polls. A server that holds them has not refused
// them, so a starting window that they filled grows as it does for successes.
func (c *Controller) expire(now float64) {
	if now < c.flight.began+c.patience() {
		return
	}
	full := c.full()
	forgotten := c.flight.expire(now, c.patience())
	if full && c.Cap() == 0 {
		c.grown += forgotten
	}
}

// patience is the length of flight's epochs. Once the count is used to find a
// cap, it has to cover every ordinary call.
func (c *Controller) patience() float64 {
	if c.learner == nil || c.learner.est.rate == 0 {
		return minPatience
	}
	return max(minPatience, patienceLatencies*float64(c.latency))
}

func (c *Controller) traced() *trace {
	if c.trace == nil {
		c.trace = new(trace)
		c.trace.add(c.first.at, c.first.n)
		c.trace.add(max(c.latest, c.first.at), max(c.sent-1, c.first.n))
	}
	return c.trace
}
