// Package adapt learns a host's limits from what it accepts and refuses.
//
// It never cuts a rate blindly. It runs just above its estimate until it is
// refused, and then measures what the server took.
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
	// Unavailable is a bare 503, which is throttling only among successes.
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
	at     float64 // send time
	before float64 // cost sent before it
	cost   float64
	level  int32  // calls in flight when it left, itself included
	epoch  uint32 // of flight
	held   bool   // the pace held it back
	test   uint8  // its place in a test, from 1
}

// Controller is the state of one host. The zero value is ready. It is not safe
// for concurrent use. Each now is the time since one fixed start.
type Controller struct {
	flight  flight
	grown   int32   // growth of the starting window
	latency float32 // mean, of successes
	sent    float64 // cost of every call
	first   float64 // time of the first call
	lastOK  uint64  // route of the last success
	trace   *trace  // nil until the host is busy
	learner *learner
}

const (
	startWindow = 10       // calls in flight before anything is known
	latencyGain = 1.0 / 32 // weight of one sample in the mean latency
	traceAfter  = 10       // cost that a host takes before it earns a trace
)

// ReadyAt returns when the next call may go; a time not after now means at
// once. Tracked calls are those whose end will be reported to Done.
func (c *Controller) ReadyAt(now time.Duration, tracked bool) time.Duration {
	at := 0.0
	if c.learner != nil {
		at = c.learner.pacer.next
	}
	if tracked {
		c.expire(now.Seconds())
		if c.flight.count() >= c.window() {
			at = max(at, c.flight.nextExpiry(c.patience()))
		}
	}
	ready := time.Duration(math.Ceil(at * float64(time.Second)))
	if c.learner != nil && ready > now {
		c.learner.pacer.holding = c.learner.pacer.next > now.Seconds()
	}
	return ready
}

// Sent records a call that leaves now.
func (c *Controller) Sent(now time.Duration, cost int, tracked bool) Ticket {
	t := Ticket{at: now.Seconds(), before: c.sent, cost: float64(cost)}
	if c.sent == 0 {
		c.first = t.at
	}
	if tracked {
		c.expire(t.at)
		t.epoch = c.flight.enter(t.at)
		t.level = c.flight.count()
	}
	if c.sent >= traceAfter {
		c.traced().add(t.at, c.sent)
	}
	c.sent += t.cost
	if c.learner != nil {
		c.learner.send(&t)
	}
	return t
}

// Done records how a tracked call ended.
func (c *Controller) Done(now time.Duration, t Ticket, o Outcome) {
	counted := c.flight.leave(t.epoch)
	if o.Kind == Accepted {
		c.accepted(now.Seconds(), t, o.Route, counted)
		return
	}
	if o.Kind == Unknown {
		return
	}
	if c.learner == nil {
		c.learner = &learner{trace: c.traced(), cycle: cycle{start: mark{at: c.first}}}
	}
	if o.Kind == Unavailable && c.learner.broken.repeats(o.Route) && o.Route != c.lastOK {
		return
	}
	c.learner.refused(now.Seconds(), t, o.Pause.Seconds())
}

func (c *Controller) accepted(now float64, t Ticket, route uint64, counted bool) {
	c.lastOK = route
	if took := float32(now - t.at); c.latency == 0 {
		c.latency = took
	} else if counted {
		c.latency += (took - c.latency) * latencyGain
	}
	l := c.learner
	if 2*t.level > startWindow+c.grown && (l == nil || l.doubt.level <= calmDoubt) {
		c.grown++
	}
	if l != nil {
		l.broken.forget(route)
		l.accepted(t, float64(c.latency))
	}
}

// Rate returns the learned rate in cost per second, or 0 if there is none.
func (c *Controller) Rate() float64 {
	if c.learner == nil {
		return 0
	}
	return c.learner.rate
}

// Cap returns the learned cap on calls in flight, or 0 if there is none.
func (c *Controller) Cap() int { return 0 }

func (c *Controller) window() int32 {
	if c.Rate() > 0 {
		return math.MaxInt32
	}
	return startWindow + c.grown
}

func (c *Controller) patience() float64 { return minPatience }

// expire stops counting long polls. A server that holds them has not refused
// them, so a window that they filled grows as it does for successes.
func (c *Controller) expire(now float64) {
	full := c.flight.count() >= c.window()
	if n := c.flight.expire(now, c.patience()); full {
		c.grown += n
	}
}

func (c *Controller) traced() *trace {
	if c.trace == nil {
		c.trace = new(trace)
		c.trace.add(c.first, 0)
	}
	return c.trace
}
