package attempt

import (
	"cmp"
	"math"
	"time"

	"github.com/hostpace/hostpace/backoff"
)

const (
	// pacedResends is how often a call is sent again with no backoff of its own
	// while a learned pace spaces it. A lone worker that slept would idle the host.
	pacedResends = 2

	// maxOverloads bounds the errors of one call that are put down to load.
	maxOverloads = 8

	// A call that is refused again and again, while like calls are accepted, may
	// itself be what the server cannot take. Once it has been passed over more than
	// maxTaught times, its refusals teach no limit.
	maxTaught = 2
	// It is held to be so once luck is this unlikely an explanation. A resend is taken
	// to be refused at least minRefusedShare of the time, since it comes when the server is full.
	unlucky         = 1e-5
	minRefusedShare = 0.2
	// If no refused call has been accepted later, this many refusals are proof enough.
	incurableAfter = 3

	// longestWindow is how long a limit can refuse every call: an hour, and a little over.
	longestWindow = 65 * time.Minute
)

// History is what one call has been through. The zero value is a new call.
type History struct {
	failures, refusals int
	paced              int           // resends that were left to the learned pace
	alone              bool          // its last refusal was its own fault,
	aloneSince         time.Duration // as were all since then
	overloads          int           // errors that were put down to the calls in flight
	refused            int           // all refusals, which MaxRefusals bounds
	renewed            bool          // the retry time has started again after an outage
	failingSince       time.Duration // the first failure, moved on by the time that does not count
}

// Queued takes time spent in a queue out of the call's retry time.
func (h *History) Queued(d time.Duration) {
	h.failingSince, h.aloneSince = h.failingSince+d, h.aloneSince+d
}

// Evidence is what the host's record says about a refusal or a failure.
// With no limiter there is none.
type Evidence struct {
	Paced     bool // a learned rate or cap will space the next attempt
	Limited   bool // the limit refuses with bare 503s, and can explain the time since the last success
	HasWorked bool // a call that differs only in ids has been accepted lately
	Untried   bool // it is too soon to say which of the calls of its part work
	Overload  bool // too many calls in flight explain it, and fewer will be
	Misled    bool // the quota headers have proved no guide to the limit

	PassedOver     int     // times that a like call was accepted between two refusals of this one
	Resource       bool    // its part is one path, which has never worked
	Lone           bool    // no other call is being tried, and slowing down has not made such spells rarer
	AmongSuccesses bool    // a like call was accepted just before its first refusal
	RefusedShare   float64 // of like calls
	Cured          bool    // some refused call has lately been accepted in the end
	OthersAlone    bool    // some call has lately been refused for its own sake

	StarvedFor time.Duration // how long its part has refused every call, if that may be keeping workers from healthy ones

	Outage Outage // from the breaker
}

// Effects are what follows from an outcome.
type Effects struct {
	Pause    time.Duration // no like call may go for this long
	Learn    bool          // the learner hears the outcome
	Alone    bool          // the refusal is the call's own fault
	Overload bool          // it is put down to the calls in flight, and to nothing else
	Health   bool          // the breaker hears it
	Retry    bool          // the call is sent again,
	Delay    time.Duration // after this long and any pause

	Starves      bool // the call is handed back to free its worker
	AwaitsOutage bool // the call has no retries left, and relies on the breaker, which must open, to space its attempts

	History History // the call's, with this attempt
}

// Decide is the whole policy. It reads no clock and changes nothing; only the
// jitter in Delay differs between two calls with the same arguments.
func Decide(now time.Duration, cfg *Config, o *Outcome, h History, ev Evidence) Effects {
	e := Effects{History: h, Health: o.Kind != Abandoned}
	e.History.renewAfter(ev.Outage)
	if cfg.MaxTime == 0 {
		e.History.Queued(o.Stalled)
	}
	switch kind := o.Kind; {
	case ev.Overload && h.overloads < maxOverloads && cfg.MaxRetries >= 0: // with no retries, the caller wants to fail fast
		e.retryOverload(now, cfg, o, ev)
	case kind == Abandoned:
	case kind == Answered:
		e.Learn, e.Pause = true, o.Wait
	case kind == Refused:
		e.weighRefusal(now, ev)
		// An empty quota says nothing of the pace that the host can take.
		e.Learn, e.Pause = e.Learn && (!o.Quota.Exhausted() || ev.Misled), o.Wait
		if e.retryRefusal(o, ev); e.Alone && o.Wait == 0 && !o.Quota.Exhausted() {
			left := cmp.Or(cfg.MaxTime, defaultMaxTime) - (now - e.History.aloneSince)
			e.Retry, e.Delay = left > 0, min(e.Delay, left)
		}
		if ev.StarvedFor > max(cfg.MaxOutage, refusalTimeout(o.Status)) {
			e.Starves, e.Retry, e.Learn = true, false, false
		}
	case kind == Unavailable:
		e.weighRefusal(now, ev)
		e.Learn = e.Learn && (ev.HasWorked || ev.Untried) // otherwise it is a broken path
		e.Health = !ev.Limited                            // a client that rivals shut out has no outage
		// Throttling spends none of the retry time, though it obeys a count of retries.
		if ev.Limited && ev.HasWorked && !e.Alone && cfg.MaxRetries == 0 {
			e.retryRefusal(o, ev)
		} else if e.retryFailure(now, cfg, o); e.leaveToPace(ev) {
			e.Delay = 0
		}
	case kind == Failed, kind == Unreached:
		if o.Status != 0 { // the wait is the server's, not an error's
			e.Pause = o.Wait
		}
		e.retryFailure(now, cfg, o)
	}
	e.weigh(ev.Outage, cfg, o)
	if cfg.MaxRefusals != 0 && e.History.refused > max(cfg.MaxRefusals, 0) {
		e.Retry = false
	}
	unapplied := o.Kind == Refused || o.Kind == Unreached
	e.Retry = e.Retry && !o.Final && (unapplied || o.Idempotent)
	if e.Retry && o.Kind == Failed && o.Stalled > 0 {
		e.Health = false // it may only be slow, which its next attempt will show
	}
	return e
}

// refusalTimeout is how long one part's refusals may hold up the others. A 503 is an outage, not a limit.
func refusalTimeout(status int) time.Duration {
	if status == StatusUnavailable {
		return defaultMaxOutage
	}
	return longestWindow
}

// weighRefusal decides whether a refusal is the pace's fault or the call's own.
func (e *Effects) weighRefusal(now time.Duration, ev Evidence) {
	h := &e.History
	incurable := !ev.Cured && (ev.OthersAlone || h.refusals+h.failures+h.paced >= incurableAfter)
	luck := math.Pow(max(ev.RefusedShare, minRefusedShare), float64(ev.PassedOver))
	// At the end of a job no like calls are left to compare with, so a call is taken to
	// be at fault if others lately were.
	likeTheOthers := ev.OthersAlone && (ev.AmongSuccesses || ev.Resource)
	if e.Alone = incurable && (ev.PassedOver > 0 || likeTheOthers) || luck < unlucky; !h.alone {
		h.aloneSince = now
	}
	h.alone = e.Alone
	e.Learn = !e.Alone && !ev.Resource && !ev.Lone && ev.PassedOver <= maxTaught && (ev.Cured || !ev.OthersAlone)
}

// leaveToPace reports whether the learned pace takes the place of a backoff.
func (e *Effects) leaveToPace(ev Evidence) bool {
	if !ev.Paced || e.History.paced >= pacedResends {
		return false
	}
	e.History.paced++
	return true
}

// retryRefusal spends neither the count of retries nor their time.
func (e *Effects) retryRefusal(o *Outcome, ev Evidence) {
	if o.Kind.Refusal() {
		e.History.refused++
	}
	if e.Retry = true; e.leaveToPace(ev) {
		return
	}
	h := &e.History
	if delay := (backoff.Policy{}).Delay(h.refusals); delay > o.Wait {
		e.Delay = delay
	}
	h.refusals++
	h.failingSince += e.Delay
}

// retryOverload treats an error that load caused as a refusal, though it obeys a count of retries.
func (e *Effects) retryOverload(now time.Duration, cfg *Config, o *Outcome, ev Evidence) {
	e.Overload, e.Health = true, false
	e.History.overloads++
	switch {
	case o.Kind == Refused:
		e.Pause = o.Wait
		e.retryRefusal(o, ev)
	case cfg.MaxRetries == 0 && o.Wait == 0:
		e.retryRefusal(o, ev)
	default:
		e.retryFailure(now, cfg, o)
	}
}

// retryFailure cuts the last delay short, so that the last try comes as the time runs out.
func (e *Effects) retryFailure(now time.Duration, cfg *Config, o *Outcome) {
	h := &e.History
	retries := h.failures
	if h.failures++; retries == 0 {
		h.failingSince = now
	}
	left := cmp.Or(cfg.MaxTime, defaultMaxTime) - (now - h.failingSince)
	if cfg.MaxTime == 0 && cfg.MaxRetries > 0 {
		left = math.MaxInt64
	}
	wait := o.Wait - e.Pause // the queue waits out a pause
	e.Retry = (cfg.MaxRetries == 0 || retries < cfg.MaxRetries) && left > 0 && wait <= left
	e.Delay = max(min(cfg.Backoff.Delay(retries), left), wait)
}
