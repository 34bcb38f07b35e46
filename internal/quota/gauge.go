package quota

import "time"

const (
	// A request that goes alone, to fetch news, holds up the rest for two round
	// trips, kept within these bounds.
	minPatience = time.Second
	maxPatience = 5 * time.Second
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

// A reading is what one response showed of a quota.
type reading struct {
	remaining int64
	reset     time.Duration // when at least one more request may go
	stated    bool          // reset is the server's word, not our guess
}

// lower returns the more cautious of two readings.
func lower(a, b reading) reading {
	if a.remaining < b.remaining || a.remaining == b.remaining && a.reset > b.reset {
		return a
	}
	return b
}

// A gauge tracks one quota of one account.
//
// Responses arrive out of order, so it believes the lowest reading. Only a request
// sent after that reading arrived is sure to have been counted later, and may raise
// it. That holds alike for fixed windows, sliding windows and buckets.
type gauge struct {
	name  string
	limit int64

	believed reading
	news     uint64  // requests numbered above this left after believed arrived
	higher   reading // the lowest reading passed over since then, if remaining > 0
	lost     int64   // requests that ended since then with no reading

	// Whole seconds put each reading's reset up to a second late, so the earliest is
	// the best. It holds only until some of the refill that it promised is spent,
	// which shows as more remaining than unspent.
	earliest time.Duration
	unspent  int64

	refill refill

	announced bool // a response other than a refusal has shown it
	counting  bool // believed is our own count, since only refusals show it

	pausedUntil time.Duration // by Retry-After
	roundsDown  bool          // the server has refused a request with a reset of 0
	probeGap    time.Duration

	lastSent  time.Duration
	lastHeard time.Duration // when the newest request to bring a reading was sent
	roundTrip time.Duration
}

// describes reports whether p speaks of this quota. Quotas with no name are told
// apart by their size.
func (g *gauge) describes(p Policy) bool {
	return g.name == p.Name && (p.Name != "" || g.limit == p.Limit || g.limit == 0 || p.Limit == 0)
}

// due is when at least one request more than believed.remaining may go.
func (g *gauge) due() time.Duration {
	if g.earliest > 0 && g.believed.remaining <= g.unspent {
		return min(g.earliest, g.believed.reset)
	}
	return g.believed.reset
}

func (g *gauge) expired(now time.Duration) bool {
	return now >= max(g.due(), g.lastSent)+linger
}

func (g *gauge) readyAt(inFlight int64) time.Duration {
	left := g.believed.remaining - inFlight
	nextProbe := g.lastSent + min(max(2*g.roundTrip, minPatience), maxPatience)
	switch {
	case left > g.lost:
		return 0
	case left > 0: // the lost requests may never have been counted
		return nextProbe
	case left == 0 && g.lost == 0:
		return g.due()
	default:
		return max(g.due(), nextProbe)
	}
}

// emptyUntil is the reset if the server has said that nothing remains, or else zero.
func (g *gauge) emptyUntil(now time.Duration) time.Duration {
	if due := g.due(); g.believed.remaining == 0 && g.believed.stated && due > now {
		return due
	}
	return 0
}

// observe takes in what the response to t said. The newest request so far is
// numbered sent.
func (g *gauge) observe(now time.Duration, t Ticket, sent uint64, p Policy, o Outcome) {
	turnedAway := o.Refused && p.Remaining == 0
	g.announced, g.counting = g.announced || !turnedAway, false
	if turnedAway && o.RetryAfter > 0 {
		g.pausedUntil = max(g.pausedUntil, now+o.RetryAfter)
		g.earliest = 0
		g.believe(reading{reset: g.pausedUntil, stated: true}, sent)
	}
	if now < g.pausedUntil || !turnedAway && t.at+settle <= g.lastHeard {
		return
	}
	first, fresh := g.believed == reading{}, t.number > g.news
	if t.number > 0 {
		g.lastHeard, g.roundTrip = max(g.lastHeard, t.at), now-t.at
	}
	if p.Limit > 0 {
		g.limit = p.Limit
	}
	switch {
	case !turnedAway:
		g.probeGap = 0
	case fresh:
		g.probeGap = min(2*max(g.probeGap, minProbeGap), maxProbeGap)
		g.roundsDown = g.roundsDown || p.HasReset && p.Reset == 0
	}

	g.refill.observe(now, t, sent, p, turnedAway)

	r, bounded := g.read(now, p)
	if within := g.refill.within; within > 0 {
		r.reset = min(r.reset, now+within)
	}
	switch {
	case turnedAway || !bounded:
		g.earliest = 0
	case now < g.earliest:
		g.earliest, g.unspent = min(g.earliest, r.reset), g.unspent-1
	case first || fresh && g.higher.remaining == 0: // nothing overtook it, so a count can start here
		g.earliest, g.unspent = r.reset, r.remaining
	default:
		g.earliest = 0
	}

	lowest := r
	if g.higher.remaining > 0 {
		lowest = lower(r, g.higher)
	}
	switch {
	case first || fresh:
		g.believe(lowest, sent)
		g.lost = 0
	case r.remaining <= g.believed.remaining:
		g.believe(lower(r, g.believed), sent)
	default:
		g.higher = lowest
	}
}

func (g *gauge) believe(r reading, sent uint64) {
	g.believed, g.higher, g.news = r, reading{}, sent
}

// read turns p into a reading, and reports whether more is sure to come by its reset.
func (g *gauge) read(now time.Duration, p Policy) (r reading, bounded bool) {
	switch {
	case p.HasReset && g.roundsDown:
		return reading{p.Remaining, now + max(p.Reset+time.Second, g.probeGap/2), true}, true
	case p.HasReset && p.Reset > 0:
		return reading{p.Remaining, now + p.Reset, true}, true
	case p.HasReset: // some time within this second
		return reading{p.Remaining, now + max(g.probeGap, time.Second), false}, true
	case p.Window > 0 && p.Window <= maxWindowWait:
		return reading{p.Remaining, now + p.Window, false}, true
	}
	gap := max(g.probeGap, minProbeGap)
	if p.Limit > 0 {
		gap = max(gap, p.Window/time.Duration(p.Limit))
	}
	return reading{p.Remaining, now + min(gap, maxProbeGap), false}, false
}

// count takes the request t, served with no reading, off a quota that only refusals
// show: the first after the reset starts a count from the limit. It reports false
// if there is nothing to take it from.
func (g *gauge) count(now time.Duration, t Ticket, sent uint64) bool {
	if g.announced || g.limit == 0 {
		return false
	}
	if !g.counting && t.at >= g.due() {
		g.believe(reading{remaining: g.limit, reset: now}, sent)
		g.counting, g.lost = true, 0
	}
	if !g.counting || g.believed.remaining == 0 {
		return false
	}
	g.believed.remaining--
	return true
}

// lose notes a request that may have been counted, but brought no reading.
func (g *gauge) lose(sent uint64) {
	g.lost++
	g.news = sent
}
