package adapt

import (
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
)

// A Sample is what was known when a call left, kept until its outcome is known.
type Sample struct {
	at      float64
	before  float64 // cost of all earlier calls
	cost    float64
	serial  uint64  // counts the calls since the server first refused, from 1
	gained  float32 // on the pacer's clock
	tracked bool    // its outcome will be reported
	test    uint8   // its place in a burst test, from 1
	probing bool    // it left while the learner was looking for the limit
}

// Controller is what is known of one server. The zero value is ready, and stays
// small until the server is busy. It is not safe for concurrent use. Each now is
// the time since one fixed start, and never goes back.
type Controller struct {
	suspended bool
	latency   float32 // mean, of successes
	firstTook float32 // the first call to end, which had to connect
	sent      float64 // cost of all calls
	first     mark    // the first call since the latest idle gap
	latest    float64 // time of the latest call

	history *history // nil until the server is busy
	learner *learner // nil until it refuses
}

const (
	// busyCalls is how many calls a server gets before their history is kept.
	busyCalls = 10
	// latencyGain is the weight of one success in the mean latency, where it
	// counts as at most outlierLatencies times that mean, or minOutlier.
	latencyGain      = 1.0 / 32
	outlierLatencies = 6
	minOutlier       = 0.5
	// idleGap is the longest silence that a cycle may span.
	idleGap = 10
	// maxWait keeps an enormous cost at a tiny rate from overflowing a Duration.
	maxWait = 24 * 60 * 60
)

// ReadyAt returns when the next call may go; a time not after now means at
// once. Done can bring the time forward.
func (c *Controller) ReadyAt(now time.Duration) time.Duration {
	at := c.learner.readyAt()
	return duration(min(at, now.Seconds()+maxWait))
}

// Sent records a call that leaves now. Its cost is not negative, and usually 1.
// A tracked call brings a sample to be filled in, and any other brings nil.
func (c *Controller) Sent(now time.Duration, cost int, call *Sample) {
	tracked := call != nil
	if !tracked {
		call = new(Sample)
	}
	*call = Sample{at: now.Seconds(), before: c.sent, cost: float64(cost), tracked: tracked}
	if c.sent == 0 || c.suspended || c.idleAt(call.at) {
		c.suspended = false
		c.first = mark{call.at, c.sent}
		if c.learner != nil {
			c.learner.resume(call)
		}
	}
	if c.sent >= busyCalls || c.history != nil {
		c.keepHistory().add(call.at, c.sent)
	}
	c.sent, c.latest = c.sent+call.cost, call.at
	if c.learner != nil {
		c.learner.sent(call)
	}
}

// Done records how a tracked call ended. It is called once for each. The caller
// enforces the wait that a refusal asks for.
func (c *Controller) Done(now time.Duration, call *Sample, o *attempt.Outcome) {
	at := now.Seconds()
	if c.firstTook == 0 {
		c.firstTook = float32(min(at-call.at, maxRTT))
	}
	switch o.Kind {
	case attempt.Answered:
		c.answered(at - call.at)
		if c.learner != nil {
			c.learner.accepted(at, call, float64(c.latency))
		}
	case attempt.Refused, attempt.Unavailable:
		if c.learner == nil {
			c.learner = newLearner(c.keepHistory(), c.first, call.cost, float64(c.latency))
			c.learner.firstTook = float64(c.firstTook)
		}
		c.learner.refused(at, call, o)
	default:
		if c.learner != nil {
			c.learner.unknown(at, call, o.Kind == attempt.Unreached)
		}
	}
}

// Suspend says that a call has left of which the controller is not told, since
// another limit has taken the place of the rate. No measure spans such a call.
func (c *Controller) Suspend() { c.suspended = true }

// Recovering reports whether the server has refused, and has yet to accept a later call.
func (c *Controller) Recovering() bool { return c.learner != nil && c.learner.phase == recovering }

// Rate returns the learned rate in cost per second, or 0 if there is none.
func (c *Controller) Rate() float64 {
	if c.learner == nil {
		return 0
	}
	return max(c.learner.estimate.rate, c.learner.estimate.shown)
}

// Explains503 reports whether the server's limit is known to refuse with bare
// 503s, and can explain the time since its last success.
func (c *Controller) Explains503(now time.Duration) bool {
	return c.learner != nil && c.learner.explains503(now.Seconds())
}

// String describes the learner's latest decision, for tests and debugging.
func (c *Controller) String() string {
	if c.learner == nil {
		return unpaced.String()
	}
	return c.learner.String()
}

// answered updates the mean latency. A long poll says little, yet a server that has grown slow must show.
func (c *Controller) answered(took float64) {
	if c.latency == 0 {
		c.latency = float32(took)
	}
	c.latency += (min(float32(took), max(outlierLatencies*c.latency, minOutlier)) - c.latency) * latencyGain
}

// idleAt reports whether calls have stayed away, by their own choice, for too long to measure across.
func (c *Controller) idleAt(now float64) bool {
	since := c.latest
	if l := c.learner; l != nil {
		since = max(since, l.readyAt(), l.pausedUntil)
	}
	return now > since+idleGap
}

// keepHistory starts the history, if need be, as if the calls so far were evenly spaced.
func (c *Controller) keepHistory() *history {
	if c.history == nil {
		c.history = new(history)
		c.history.add(c.first.at, c.first.n)
		c.history.add(max(c.latest, c.first.at), max(c.sent-1, c.first.n))
	}
	return c.history
}
