package pace

import "time"

// This file finds a part that refuses everything, and whose calls have filled a pool of workers
// that healthy calls share. Only an experiment can prove that. After a long wait, one of the part's
// calls is handed back. If a healthy call follows at once, it was waiting for that worker.

const (
	// A pool has stopped once no new call has come for poolLull.
	poolLull = 30 * time.Second
	// A call came from the freed worker if it left within promptly.
	promptly = 5 * time.Second
	// maxFreed bounds the calls that the experiment costs a part.
	maxFreed = 3
)

// A workerPool is what a scope sees of the workers that call it.
type workerPool struct {
	arrivedAt time.Duration // of the latest new call
	healthyAt time.Duration // of the latest that no refusing part held
	freed     *partState    // whose call was last handed back
	freedAt   time.Duration
}

// starvation is a found part's share of the evidence. A success clears it.
type starvation struct {
	suspect   bool // it has caught a new call just after a healthy one came
	freed     int
	abandoned bool // its calls no longer wait for it
}

// noteArrival takes in a call that has yet to be refused.
func (c *Call) noteArrival(now time.Duration) {
	pool, t := &c.scope.trouble.pool, c.part.trouble
	if pool.arrivedAt = now; c.part == c.scope || !t.refusing && c.part.pause.until <= now {
		pool.healthyAt = now
	} else if now < pool.healthyAt+poolLull {
		t.starvation.suspect = true
	}
}

// starvedFor returns how long a found part has refused every call, if that may be starving the others.
func starvedFor(now time.Duration, scope, own *partState) time.Duration {
	t, pool := own.trouble, &scope.trouble.pool
	stopped := now >= max(pool.arrivedAt, pool.freedAt)+poolLull
	if s := &t.starvation; t.refusing && (s.abandoned || s.suspect && stopped && s.freed < maxFreed) {
		return now - t.refusingSince
	}
	return 0
}

// free notes that a call of a part has been handed back.
func (w *workerPool) free(now time.Duration, own *partState) {
	if s := &own.trouble.starvation; s.suspect && !s.abandoned {
		w.freed, w.freedAt, s.freed = own, now, s.freed+1
	}
}

// relieve follows a success. If that came from the freed worker, the part is waited for no longer.
func (h *Host) relieve(now time.Duration, p *Permit, change *Change) {
	pool := &p.scope.trouble.pool
	own := pool.freed
	if own == nil || p.since < pool.freedAt || p.since > pool.freedAt+promptly || !own.trouble.refusing {
		return
	}
	own.unlearn() // or its return would be noticed only after a long backoff
	pool.freed, own.trouble.starvation.abandoned, change.Abandoned = nil, true, own.label()
	for w := range own.waiters.All() {
		if err := turnAway(now, &w.Call); err != nil {
			h.finish(now, w, err)
		}
	}
	h.recheck((*learnedRate)(own))
}

// turnAway returns an error for a call that the pause of its abandoned part would hold.
func turnAway(now time.Duration, c *Call) error {
	p := c.part
	if t := p.trouble; t == nil || !t.starvation.abandoned || !c.tracked || p.pause.until <= now || now < t.refusingSince+c.MaxOutage {
		return nil
	}
	return bound{at: p.pause.until, cause: Cause{Kind: Abandoned, Name: p.name, Part: p.label()}}.error(now)
}
