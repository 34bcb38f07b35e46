package quota

import (
	"time"
)

const (
	// A request that goes alone, to fetch a count, holds up the rest for two round
	// trips, kept within these bounds.
	minAlone = time.Second
	maxAlone = 5 * time.Second
	// settle is how long a request may take to reach the server's counter.
	settle = 2 * time.Second
	// linger keeps a quota past its reset, so that callers who return soon after do
	// not all go at once.
	linger = time.Minute
	// With no reset stated, a window up to maxWindowWait is waited out. Otherwise
	// probes go at gaps that double from minProbeGap to maxProbeGap.
	maxWindowWait = 5 * time.Minute
	minProbeGap   = time.Second
	maxProbeGap   = time.Minute
)

// A gauge tracks what remains of one quota.
//
// Responses arrive out of order, so it believes the lowest count. Only a request sent
// after that count arrived is sure to have been counted later, and may raise it.
type gauge struct {
	name, partition string
	limit           int64 // as stated, or zero
	size            int64 // the limit, or else the most that there has been
	cost            int64 // of the last request

	remaining int64
	news      uint64 // requests numbered above this left after remaining arrived
	higher    int64  // the lowest count passed over since then, or zero
	higherAt  uint64 // requests numbered up to this may have been counted before it
	wasFull   bool   // a count since then was the first of a full quota
	lost      int64  // requests that ended since then with no count
	spent     int64  // by all the requests that have brought a count
	refill    refill
	tally     tally
	source    *example // of the last count
	mixed     mixed

	stated    bool // the reset is the server's word, not our guess
	announced bool // a response other than a refusal has shown the quota
	counting  bool // remaining is our own count, since only refusals show it

	pausedUntil time.Duration // by Retry-After
	probeGap    time.Duration

	lastSent  time.Duration
	lastHeard time.Duration // when the newest request to bring a count was sent
	roundTrip time.Duration
}

// due is when at least one request more than remain may go.
func (g *gauge) due() time.Duration {
	if g.pausedUntil > g.lastHeard {
		return g.pausedUntil
	}
	return g.refill.due
}

func (g *gauge) expired(now time.Duration) bool {
	return now >= max(g.due(), g.lastSent)+linger
}

// left is how many requests remain for a caller who may not touch a share of the quota.
func (g *gauge) left(reserve float64) int64 {
	kept := int64(reserve * float64(g.size))
	return (max(g.remaining-kept, 0) + g.cost - 1) / max(g.cost, 1)
}

// afterProbe is when to stop waiting for the count that the last request should bring.
func (g *gauge) afterProbe() time.Duration {
	return g.lastSent + min(max(2*g.roundTrip, minAlone), maxAlone)
}

// readyAt returns when one more request may go, beside those in flight.
func (g *gauge) readyAt(inFlight int64, reserve float64) time.Duration {
	if g.misleads() {
		return 0
	}
	left := g.left(reserve) - inFlight
	afterProbe := g.afterProbe()
	var sure time.Duration // by the server's own word
	switch {
	case left > g.lost:
	case left > 0: // the lost requests may never have been counted
		sure = afterProbe
	case left == 0 && g.lost == 0 && (g.higher == 0 || inFlight == 0): // or what was due may be spent
		sure = g.due()
	default:
		sure = max(g.due(), afterProbe)
	}
	if g.pausedUntil > g.lastHeard {
		return sure
	}
	return g.refill.readyAt(sure, left-g.lost, g.lastSent, g.lastHeard)
}

// emptyUntil is when a request may go, if the server has said that none may now, or else zero.
func (g *gauge) emptyUntil(now time.Duration, reserve float64) time.Duration {
	if g.left(reserve) > 0 || !g.stated || g.misleads() {
		return 0
	}
	if at := min(g.due(), g.readyAt(0, reserve)); at > now {
		return at
	}
	return 0
}

// observe takes in what the response to t said. The newest request so far is
// numbered sent, and inFlight others may have been counted too.
func (g *gauge) observe(now time.Duration, t Ticket, sent uint64, inFlight int64, p Policy, o Outcome) {
	refused := o.Refused && p.Remaining == 0
	first, fresh := g.cost == 0, t.number > g.news
	g.announced, g.counting = g.announced || !refused, false
	g.cost = max(p.Cost, 1)
	if g.nearReset(now) {
		g.tally.restart(now, g.remaining)
	}
	if !refused && o.Status != notModified {
		g.spent, g.tally.spent, g.tally.top = g.spent+g.cost, g.tally.spent+g.cost, max(g.tally.top, p.Remaining+g.cost)
	}
	if !refused && (now < g.pausedUntil || t.at+settle <= g.lastHeard) {
		return
	}
	if t.number == 0 {
		t.at = now
	}
	g.lastHeard, g.roundTrip = max(g.lastHeard, t.at), now-t.at
	if p.Limit > 0 {
		g.limit, g.size = p.Limit, p.Limit
	}
	switch {
	case !refused:
		g.probeGap = 0
	case fresh:
		g.probeGap = min(2*max(g.probeGap, minProbeGap), maxProbeGap)
	}

	g.size = max(g.size, p.Remaining+1)
	full := g.wasFull || p.Remaining+g.cost >= g.size
	if g.refill.rate.gap == 0 { // the first of a new window may still be in flight
		full = full || p.Remaining+g.cost+inFlight*g.cost >= g.size
	}
	lowest := p.Remaining
	if g.higher > 0 && t.number <= g.higherAt {
		lowest = min(lowest, g.higher)
	}
	if first || fresh {
		g.lost = 0
	} else if p.Remaining > g.remaining {
		g.higher, g.higherAt = lowest, sent
		g.wasFull = g.wasFull || p.Remaining+g.cost >= g.size && 2*g.remaining < g.size
		return
	}
	g.believe(lowest, sent)
	g.stated = p.HasReset && p.Reset > 0 || now < g.pausedUntil
	if refused && o.RetryAfter > 0 {
		g.pausedUntil, g.stated = max(g.pausedUntil, now+o.RetryAfter), true
	}
	g.refill.observe(sample{
		sentAt: t.at, at: now, wait: g.wait(p), stated: p.HasReset, refused: refused && fresh, full: full,
		remaining: lowest, size: g.size, cost: g.cost, supply: g.spent + lowest, inFlight: inFlight * g.cost,
	})
}

func (g *gauge) believe(remaining int64, sent uint64) {
	g.remaining, g.higher, g.wasFull, g.news = remaining, 0, false, sent
}

// wait returns p's reset, or a guess where it states none.
func (g *gauge) wait(p Policy) time.Duration {
	gap := max(g.probeGap, minProbeGap)
	switch {
	case p.HasReset && p.Reset > 0:
		return p.Reset
	case p.HasReset: // some time within this second
		return max(gap/2, time.Second)
	case p.Window > 0 && p.Window <= maxWindowWait:
		return p.Window
	case p.Limit > 0:
		gap = max(gap, p.Window/time.Duration(p.Limit))
	}
	return min(gap, maxProbeGap)
}

// count takes the request t, served with no count, off a quota that only refusals
// show: the first after the reset starts a count from the limit. It reports false
// if there is nothing to take it from.
func (g *gauge) count(now time.Duration, t Ticket, sent uint64) bool {
	if g.announced || g.limit == 0 {
		return false
	}
	if !g.counting && t.at >= g.due() {
		g.believe(g.limit, sent)
		g.counting, g.lost, g.stated, g.refill = true, 0, false, refill{}
	}
	if !g.counting || g.remaining == 0 {
		return false
	}
	g.remaining--
	return true
}

// lose notes a request that may have been counted, but brought no count.
func (g *gauge) lose(sent uint64) {
	g.lost++
	g.news = sent
}

// notModified is HTTP 304. Programs with no HTTP link this package, so it cannot ask net/http.
const notModified = 304
