package quota

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hostpace/hostpace/internal/part"
)

// The bounds on one account.
const (
	maxParts  = 32
	maxGauges = 32
	// maxAsked is how many questions in a row may come to nothing, for each trait.
	// A path holds names as well as words, and each would otherwise cost a refusal.
	maxAsked = 4
)

// An account is what is known of one set of credentials.
type account struct {
	root   *node
	routes []*route // of every part
	gauges []*gauge
	sent   uint64 // numbers the requests, which orders events that share an instant
	opened time.Duration
	asked  [part.Depth + 1]uint8
}

func newAccount(now time.Duration) *account {
	r := new(route)
	return &account{root: part.NewTree(r), routes: []*route{r}, opened: now}
}

func (a *account) inFlight(g *gauge) (n int64) {
	for _, r := range a.routes {
		if slices.Contains(r.gauges, g) || !r.known {
			n += int64(r.flights.Len())
		}
	}
	return n
}

// overlap is how many requests may have been counted on either side of t.
func (a *account) overlap(t Ticket) int64 { return int64(a.sent-t.number) + t.ahead }

// retire stops counting the requests sent by then, which a count of g has already
// taken off what remains. Otherwise long polls would be paid for twice, and for ever.
func (a *account) retire(g *gauge, then time.Duration) {
	for _, r := range a.routes {
		for slices.Contains(r.gauges, g) && r.flights.Len() > 0 && r.flights.Front().Value.at <= then {
			r.flights.Front().Value.leave()
		}
	}
}

// heard takes in a report. Besides those that the account knows of, early requests may be in flight.
func (a *account) heard(now time.Duration, t *part.Traits, ticket Ticket, report Report, o Outcome, early int64) {
	n := a.root.Find(t)
	e := cmp.Or(exampleOf(n, t), &example{})
	gauges, least := make([]*gauge, 0, MaxPolicies), int64(math.MaxInt64)
	exempt := o.served() && n.State.exempt
	for _, p := range report.Policies {
		g := a.gauge(now, n.State, e, ticket, p)
		if g.source == e && ticket.number > 0 && t.InOtherFolder(&e.traits) && g.contradicts(now, p, a.overlap(ticket)) {
			g.noteMixed(now)
		} else if now > g.mixed.until {
			g.mixed = mixed{}
		}
		exempt = exempt || o.served() && ticket.asks && p.Remaining == 0 && g.cost > 0 && g.pausesLong(now, 0)
		gauges, least = append(gauges, g), min(least, p.Remaining)
	}
	if exempt { // as a HEAD may be, or the endpoint that tells the quota
		gauges = nil
	}
	a.place(now, t, e, gauges, ticket).exempt = exempt
	e.remaining = least
	for i, g := range gauges {
		g.observe(now, ticket, a.sent, a.inFlight(g)+early, report.Policies[i], o)
		g.source = e
		a.retire(g, ticket.at-settle)
	}
}

// heardNothing handles a request that brought no report. If it was served, and is not of a
// kind that a quota in force has counted, it draws on none. Otherwise it may have been counted unseen.
func (a *account) heardNothing(now time.Duration, t *part.Traits, ticket Ticket, o Outcome) {
	n := a.root.Find(t)
	gauges, counted := n.State.gauges, false
	for _, g := range gauges {
		counted = o.served() && g.count(now, ticket, a.sent) || counted
	}
	e := exampleOf(n, t)
	inForce := func(g *gauge) bool { return ticket.at < g.due() }
	switch {
	case counted:
	case o.served() && (e == nil || !slices.ContainsFunc(gauges, inForce)):
		a.place(now, t, cmp.Or(e, &example{}), nil, ticket)
	default:
		for _, g := range gauges {
			g.lose(a.sent)
		}
	}
}

// place puts a request, and its example, in a part that draws on gauges.
func (a *account) place(now time.Duration, t *part.Traits, e *example, gauges []*gauge, ticket Ticket) *route {
	n := a.root.Find(t)
	if r := n.State; r.known && !slices.Equal(r.gauges, gauges) {
		n = a.separate(now, t)
	}
	n.Record(t, false) // so that a segment which many requests share is not taken for an id
	r := n.State
	if !slices.Contains(r.examples, e) {
		e.traits = t.Bare()
	}
	e.at, r.lastUsed = now, now
	r.remember(e)
	r.link(gauges, ticket.number, a.sent)
	return r
}

// gauge returns the gauge that a response to a request like e describes, which it creates
// if need be. Two quotas may look alike, so a count that cannot follow from the one that
// another kind of request brought is not the same quota's.
func (a *account) gauge(now time.Duration, r *route, e *example, t Ticket, p Policy) *gauge {
	for _, gauges := range [...][]*gauge{r.gauges, a.gauges} {
		for _, g := range gauges {
			switch {
			case !g.describes(p):
			case g.source == e, t.number == 0, !g.contradicts(now, p, a.overlap(t)):
				return g
			case slices.Contains(r.gauges, g):
				g.refill.rate = rate{} // the other quota's counts have passed for a refill
			}
		}
	}
	if len(a.gauges) == maxGauges {
		a.gauges = slices.Delete(a.gauges, 0, 1) // it lives on in the routes that draw on it
	}
	g := &gauge{name: strings.Clone(p.Name), partition: strings.Clone(p.Partition), limit: p.Limit}
	a.gauges = append(a.gauges, g)
	return g
}

// separate splits parts until a request shares none with an example of another kind. It
// returns the request's part.
func (a *account) separate(now time.Duration, t *part.Traits) *node {
	for {
		n := a.root.Find(t)
		e, d := nearest(n, t, 0)
		if e == nil || a.root.Size() >= maxParts && !a.prune(now, n) || !split(n, d) {
			return n
		}
		a.asked = [len(a.asked)]uint8{}
		a.routes = append(a.routes, n.Child(d.of.Get(d.name)).State)
	}
}

// prune merges the parts that have long been quiet, other than keep, and reports whether that made room.
func (a *account) prune(now time.Duration, keep *node) bool {
	a.root.Prune(func(n *node) bool {
		r := n.State
		quiet := n != keep && r.flights.Len() == 0 && now >= r.lastUsed+linger && r.emptyUntil(now, 0) == 0
		if quiet {
			a.routes = slices.DeleteFunc(a.routes, func(other *route) bool { return other == r })
		}
		return quiet
	})
	return a.root.Size() < maxParts
}

// question reports whether a request should go although its part's quota is empty for
// a long while, to see whether it draws on another, and the trait that sets it apart.
func (a *account) question(now time.Duration, n *node, t *part.Traits, reserve float64) (name part.Name, worth bool) {
	var e *example
	var d difference
	for _, g := range n.State.gauges {
		if !g.pausesLong(now, reserve) {
			continue
		}
		if !worth {
			e, d = nearest(n, t, -1)
		}
		if worth = true; e != nil && d.count == 0 && g.isDrawnOnBy(e) {
			return 0, false
		}
	}
	return d.name, worth && a.asked[d.name] < maxAsked
}

// emptyUntil is when a request may go, if the server has said that none may now, or else zero.
func (r *route) emptyUntil(now time.Duration, reserve float64) (at time.Duration) {
	for _, g := range r.gauges {
		at = max(at, g.emptyUntil(now, reserve))
	}
	return at
}

// waits adds up the waits for empty quotas, with and without a reserve, to show when any changes.
func (r *route) waits(now time.Duration, reserve float64) (sum time.Duration) {
	for _, g := range r.gauges {
		for _, share := range [...]float64{0, reserve} {
			if g.left(share) == 0 {
				sum += max(g.readyAt(0, share)-now, 0)
			}
		}
	}
	return sum
}

// expired reports whether forgetting the account changes nothing.
func (a *account) expired(now time.Duration) bool {
	live := func(g *gauge) bool { return !g.expired(now) }
	return !slices.ContainsFunc(a.gauges, live) &&
		!slices.ContainsFunc(a.routes, func(r *route) bool { return r.flights.Len() > 0 })
}
