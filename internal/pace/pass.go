package pace

import (
	"time"

	"github.com/hostpace/hostpace/internal/adapt"
	"github.com/hostpace/hostpace/internal/quota"
)

// A Pass is a tracked call in flight. Its fields are under its host's lock.
type Pass struct {
	host  *Host
	scope *scope
	since time.Duration
	cost  int
	slot  bool
	lent  bool // a nested call has used what it paid
	ended bool

	lesson lesson

	request     Request
	account     account
	quotaTicket quota.Ticket
	book        *quota.Book // that issued the ticket
}

// A lesson is an outcome that is owed to a scope's learner.
type lesson struct {
	owed       bool
	generation uint32
	ticket     adapt.Ticket
}

func (l *lesson) begin(now time.Duration, s *scope, cost int) {
	l.owed, l.generation = true, s.generation
	s.learner.Sent(now, cost, &l.ticket)
}

// A Result is how a tracked call ended. The zero value teaches nothing.
type Result struct {
	adapt.Outcome
	Status   int // of the response, if there was one
	Failed   bool
	Quota    quota.Report
	KeepSlot bool // until FreeSlot
}

// A Change is what a result did that is worth a line in a log.
type Change struct {
	Scope    string
	Paused   time.Duration // a pause of this length began
	Paced    bool          // the scope has a learned rate or cap, which will space a retry
	SlowedTo float64       // the learned rate is new, or much lower
}

// muchLower is the fall in a learned rate that counts as a change.
const muchLower = 0.75

func (h *Host) track(now time.Duration, c *Call, p *Pass) {
	s := c.scope
	*p = Pass{} // a literal would be built elsewhere and copied, at a tenth of a request's cost
	p.host, p.scope, p.since = h, s, now
	p.cost, p.slot, p.request, p.account = c.Cost, c.slot, c.Request, c.account
	s.inFlight++
	if c.slot {
		h.inFlight++
	}
	if c.Request != nil && h.quotas != nil {
		p.book, p.quotaTicket = h.quotas, h.quotas.Sent(now, c.account.key)
	}
	switch {
	case c.prepaid && c.Outer.scope == s && c.Outer.lesson.owed:
		// It is the request that the outer call was admitted for, and knows better how it went.
		p.lesson, c.Outer.lesson = c.Outer.lesson, lesson{}
		if c.scopeCost > 0 {
			s.learner.Sent(now, c.scopeCost, nil)
		}
	case h.learn:
		p.lesson.begin(now, s, c.scopeCost)
	}
}

// Excuse asks the scope's learner about a bare 503 to this call.
func (p *Pass) Excuse(now, since time.Duration, route uint64) adapt.Excuse {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	return p.scope.learner.Excuse(now, since, route)
}

// Done must be called once, however the call ends.
func (p *Pass) Done(r *Result) Change {
	h := p.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now, s := h.registry.Now(), p.scope
	p.ended = true
	s.inFlight--
	s.lastUsed = now
	h.lastUsed = now
	if p.slot && !r.KeepSlot {
		h.inFlight--
	}
	if r.Kind == adapt.Refused || r.Kind == adapt.Unavailable {
		h.totals.Refused++
	} else if r.Failed {
		h.totals.Failed++
	}

	change, outcome := Change{Scope: s.name}, r.Outcome
	outcome.Pause = min(outcome.Pause, MaxPause)
	if p.request != nil && h.recordQuota(now, p, r) {
		outcome = adapt.Outcome{} // it says nothing of the host, nor of other accounts
	}
	change.SlowedTo = h.teach(now, p, outcome)
	change.Paced = s.refused && (s.learner.Rate() > 0 || s.learner.Cap() > 0)
	if outcome.Pause > 0 && h.pauseScope(now, s, outcome.Pause) {
		change.Paused = outcome.Pause
	}
	if h.queue != nil {
		h.queue.reopenAfter(p, h.quotas != nil)
		h.dispatch(now)
	}
	return change
}

// FreeSlot returns the slot of a call whose Result kept it.
func (p *Pass) FreeSlot() {
	h := p.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.slot {
		p.slot = false
		h.inFlight--
	}
	if h.queue != nil {
		h.queue.reopenAfter(p, false)
		h.dispatch(h.registry.Now())
	}
}

// recordQuota reports whether the call was refused because its quota is empty.
func (h *Host) recordQuota(now time.Duration, p *Pass, r *Result) (exhausted bool) {
	if h.quotas == nil {
		if r.Quota.IsZero() {
			return false
		}
		h.quotas = new(quota.Book)
	}
	p.account.find(p.request, h.registry.seed)
	if p.book != h.quotas {
		p.quotaTicket = quota.Ticket{}
	}
	refused, resetAt := r.Kind == adapt.Refused, h.quotas.ResetAt(now, p.account.key)
	h.quotas.Done(now, p.account.key, p.quotaTicket, r.Quota,
		quota.Outcome{Status: r.Status, Refused: refused, RetryAfter: min(r.Pause, MaxPause), InFlight: p.scope.inFlight})
	if h.quotas.ResetAt(now, p.account.key) > max(now, resetAt)+worthReview {
		account := p.account.key.Account
		h.failHopelessIn(now, p.scope, func(l lineKey) bool { return l.gate.stage != quotaStage || l.gate.quota.Account == account })
	}
	return refused && r.Quota.Exhausted()
}

// teach gives the learner its outcome, and returns its rate if that is news.
func (h *Host) teach(now time.Duration, p *Pass, o adapt.Outcome) (slowedTo float64) {
	s, l := p.scope, &p.lesson
	if !l.owed && h.learn && o.Kind == adapt.Refused {
		// A nested request looked fine, yet the caller found a refusal in it.
		l.begin(now, s, 0)
	}
	if !l.owed || l.generation != s.generation {
		return 0
	}
	l.owed = false
	s.learner.Done(now, &l.ticket, o)
	if !s.refused && (o.Kind == adapt.Refused || o.Kind == adapt.Unavailable) {
		s.refused = true
		h.updateUnpaced(now)
	}
	if !s.refused {
		return 0
	}
	rate := s.learner.Rate()
	if rate > 0 && (s.announced == 0 || rate < muchLower*s.announced) {
		s.announced = rate
		return rate
	}
	if rate*muchLower > s.announced {
		s.announced = rate
	}
	return 0
}

// pauseScope obeys a Retry-After, and reports whether a new pause began.
// One that came to a call with no scope stops the whole host.
func (h *Host) pauseScope(now time.Duration, s *scope, d time.Duration) (began bool) {
	p := &s.pause
	if s == &h.whole {
		p = &h.pause
		h.link.pause(now, now+d)
	}
	perSecond := max(s.learner.Rate(), s.limit.Limit().PerSecond())
	for m := range h.meters() {
		perSecond = max(perSecond, m.Limit().PerSecond())
	}
	before := p.until
	p.extend(now+d, perSecond)
	h.updateUnpaced(now)
	switch {
	case before > now && p.until <= before+worthReview:
	case s == &h.whole:
		h.failHopeless(now)
	default:
		h.failHopelessIn(now, s, func(lineKey) bool { return true })
	}
	return before <= now
}
