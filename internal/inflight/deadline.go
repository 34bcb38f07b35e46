package inflight

import "time"

// pressedShare is how much of its time a call may lose to a window that is only a guess or an experiment.
const pressedShare = 0.1

// Hurry is told of a waiting call that has a deadline. If the call is pressed for time, a host that has
// yet to answer gets a wider window, and a dip that has found no queue is kept shallow.
func (c *Controller) Hurry(now, waited, left time.Duration) {
	k := c.knee
	if k == nil || k.queued || c.flight.count < k.allowed()+c.lent {
		return
	}
	switch k.pressedAt = now - waited + duration(pressedShare*seconds(waited+left)); {
	case now < k.pressedAt:
	case c.answers == 0:
		k.window, k.stirredAt = 2*float64(c.flight.count), now
	case k.phase == dipping:
		k.dip.window = max(k.dip.window, int32(k.dip.before.level()/holdDepth))
	}
}
