package pace

import (
	"cmp"
	"time"

	"github.com/hostpace/hostpace/internal/fleet"
	"github.com/hostpace/hostpace/internal/meter"
	"github.com/hostpace/hostpace/internal/minheap"
)

// A link ties a host, or the global limit, to a fleet, and is under its owner's
// lock. It is asked last, once nothing in this process holds the call back, so
// that no token is fetched for a call that could not use it.
//
// Without a store it is nil, and holds nothing back.
type link struct {
	account fleet.Account
	store   *store
	owner   linkOwner
	err     error // of the last exchange

	due  time.Duration                      // as the store last heard
	turn minheap.Item[time.Duration, *link] // under the store's lock
}

// A linkOwner takes its own lock around each half of an exchange.
type linkOwner interface {
	report() fleet.Report
	settle(*fleet.Grant) fleet.News
}

func (l *link) readyAt(now time.Duration, cost int) time.Duration {
	if l == nil {
		return now
	}
	return l.ask(now, cost)
}

func (l *link) ask(now time.Duration, cost int) time.Duration {
	at := l.account.ReadyAt(now, cost, l.store.silentSince())
	l.schedule()
	return at
}

func (l *link) take(now time.Duration, cost int) {
	if l != nil {
		l.account.Take(now, cost)
	}
}

func (l *link) forecast(now time.Duration, cost int) bound {
	if l == nil {
		return bound{}
	}
	return bound{at: l.account.NotBefore(now, cost), source: Source{Kind: FleetLimit}}
}

func (l *link) asking(now time.Duration) bool { return l.account.Asking(now, l.store.silentSince()) }

// trouble is the last exchange's error. An idle link will have no next one to
// clear it, so it goes by whether others have found the store working since.
func (l *link) trouble() error {
	if l.idle() && !l.store.troubled.Load() {
		return nil
	}
	return l.err
}

func (l *link) idle() bool { return l == nil || l.account.Idle() }

func (l *link) pause(now, until time.Duration) {
	if l != nil {
		l.account.Pause(now, until)
		l.schedule()
	}
}

func (l *link) lift(now time.Duration) {
	if l != nil {
		l.account.Lift(now)
		l.schedule()
	}
}

func (l *link) report(now time.Duration, host string, waiting bool) fleet.Report {
	r := l.account.Report(now, waiting)
	r.Host = host
	l.schedule()
	return r
}

func (l *link) settle(now time.Duration, g *fleet.Grant) fleet.News {
	l.err = g.Err
	defer l.schedule()
	return l.account.Settle(now, g)
}

// schedule follows anything that may have moved the account's next report.
func (l *link) schedule() {
	if due := l.account.Due(); due != l.due {
		l.due = due
		l.store.schedule(l, due)
	}
}

// shareLimits follows any change to the limits on the whole host.
func (h *Host) shareLimits(now time.Duration) {
	if h.state == nil || h.link == nil {
		return
	}
	var limits []meter.Limit
	for m := range h.meters() {
		limits = append(limits, m.Limit())
	}
	h.link.account.SetLimits(now, limits, !h.held.Empty())
	h.link.schedule()
}

func (h *Host) report() fleet.Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.registry.Now()
	if h.queue != nil && h.registry.global.isNext(now, &h.queue.globalSeat) {
		h.link.account.Renew(h.queue.globalSeat.cost)
	}
	return h.link.report(now, h.key, h.queue != nil)
}

// holdFor is how near the global limit's next token must be for a host to hold on to its own.
const holdFor = time.Second

// isNext reports whether a host is about to have its turn. It then keeps its own
// token meanwhile, or processes would each hold one of the two and never both.
func (g *global) isNext(now time.Duration, seat *globalSeat) bool {
	if !seat.taken || g.forecast(now, backlog{}, seat.cost).at > now+holdFor {
		return false
	}
	g.lock(now)
	defer g.mu.Unlock()
	return g.seats.Head().Value == seat
}

func (h *Host) settle(g *fleet.Grant) fleet.News {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.registry.Now()
	news := h.link.settle(now, g)
	if news.Lifted {
		h.pause = pause{}
		h.whole.forget()
		h.rulesChanged(now, false)
	}
	if news.PausedUntil > 0 {
		h.pauseScope(now, &h.whole, min(news.PausedUntil-now, MaxPause))
	}
	if news.Later {
		h.failHopeless(now)
	}
	h.dispatch(now)
	return news
}

func (g *global) shareLimit() {
	if g.link == nil {
		return
	}
	var limits []meter.Limit
	if g.limit != nil {
		limits = append(limits, g.limit.Limit())
	}
	g.link.account.SetLimits(g.now, limits, false)
	g.link.schedule()
	g.linkAt = 0
}

func (g *global) report() fleet.Report {
	g.lock(g.registry.Now())
	defer g.mu.Unlock()
	return g.link.report(g.now, "", g.seats.Head() != nil)
}

func (g *global) settle(grant *fleet.Grant) fleet.News {
	g.lock(g.registry.Now())
	news := g.link.settle(g.now, grant)
	g.linkAt = 0
	g.schedule()
	g.mu.Unlock()

	if news.Later {
		for h := range g.registry.hosts.all() {
			h.review()
		}
	}
	return news
}

func (h *Host) review() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.registry.Now()
	h.failHopeless(now)
	h.dispatch(now)
}

// FleetStatus is a host's standing in a fleet.
type FleetStatus struct {
	Processes int
	Share     float64
	Err       error // why the store is not being heard from
}

func (h *Host) fleetStatus(now time.Duration) *FleetStatus {
	if h.link == nil {
		return nil
	}
	g := &h.registry.global
	g.lock(now)
	defer g.mu.Unlock()
	st := &FleetStatus{Err: h.link.trouble()}
	if g.limit != nil {
		st.Err = cmp.Or(st.Err, g.link.trouble())
	}
	if now >= h.link.store.silentSince()+fleet.Patience {
		st.Err = cmp.Or(st.Err, errSilent)
	}
	st.Processes, st.Share = h.link.account.Status()
	return st
}
