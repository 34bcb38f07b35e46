package pace

import "time"

// poolLull is how long a pool of workers may take from one new call to the next, while it moves.
const poolLull = 30 * time.Second

// starvation finds a part that refuses everything, and whose calls have filled a pool of workers
// that healthy calls share. Then the last new call is one of its own, and none follows. Workers
// that serve only that part are all caught at its first refusals, while other calls go on arriving.
type starvation struct {
	healthyAt time.Duration // when a new call last came that was not for such a part
	caughtAt  time.Duration // when one last came that was, soon after; or zero
}

// noteArrival takes in a call that has yet to be refused.
func (c *Call) noteArrival(now time.Duration) {
	switch s := &c.scope.trouble.starvation; {
	case c.part == c.scope || !c.part.trouble.refusing:
		*s = starvation{healthyAt: now}
	case s.caughtAt > 0 || now < s.healthyAt+poolLull:
		s.caughtAt = now
	}
}

// starvedFor returns how long a found part has refused every call, if it is starving the others.
func starvedFor(now time.Duration, scope, own *partState) time.Duration {
	t, caughtAt := own.trouble, scope.trouble.starvation.caughtAt
	if own == scope || !t.refusing || !t.abandoned && (caughtAt == 0 || now < caughtAt+poolLull) {
		return 0
	}
	return now - t.refusingSince
}

// abandon stops waiting for a part. Until it accepts a call, those that cannot go at once fail.
func (h *Host) abandon(now time.Duration, own *partState) {
	own.trouble.abandoned = true
	for w := range own.waiters.All() {
		if err := h.turnAway(now, &w.Call); err != nil {
			h.finish(now, w, err)
		}
	}
}

// turnAway returns an error for a call that its abandoned part would hold.
func (h *Host) turnAway(now time.Duration, c *Call) error {
	if t := c.part.trouble; t == nil || !t.abandoned || !c.tracked {
		return nil
	}
	at := max(c.part.pause.until, (*learnedRate)(c.part).ReadyAt(now, c.Cost))
	if at <= now {
		return nil
	}
	return bound{at: at, cause: Cause{Kind: Abandoned, Name: c.part.name, Part: c.part.label()}}.error(now)
}
