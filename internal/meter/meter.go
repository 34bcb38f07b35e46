package meter

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// A Meter enforces one limit. The nil Meter enforces none.
//
// Tokens give the spacing. A window's ceiling follows from that alone while
// every call costs 1 and the burst is 1; otherwise it takes a log.
type Meter struct {
	tokens rate.Limiter
	limit  Limit
	log    *log

	// Without a log, these two let one be reconstructed when it is first needed.
	last   time.Duration // the latest admission
	streak int32         // admissions since the last empty period

	// spare is a lower bound on the tokens at hand, which saves asking for them.
	spare int32
}

// Backlog is the calls that must go before the one being asked about.
type Backlog struct {
	Cost    int64
	Largest int
}

// New returns a full meter for a valid limit, or nil if the limit never binds.
func New(l Limit) *Meter {
	if !l.Binds() {
		return nil
	}
	perSecond, _ := l.refill()
	m := &Meter{tokens: *rate.NewLimiter(perSecond, l.burst), limit: l}
	if l.kind == window && l.burst > 1 {
		m.log = new(log)
	}
	return m
}

// Limit returns the limit in force.
func (m *Meter) Limit() Limit {
	if m == nil {
		return Limit{}
	}
	return m.limit
}

// ReadyAt returns when a call of this cost may go; now or earlier means at once.
func (m *Meter) ReadyAt(now time.Duration, cost int) time.Duration {
	if m == nil || cost == 1 && m.spare > 0 && m.log == nil {
		return now
	}
	return m.recount(now, cost)
}

func (m *Meter) recount(now time.Duration, cost int) time.Duration {
	if int(m.spare) < cost {
		m.spare = int32(min(max(m.available(now), 0), MaxCount))
	}
	if cost > 1 {
		m.keepLog()
	}
	if m.log != nil {
		m.log.expire(now - m.limit.period)
	}
	return m.Forecast(now, Backlog{}, cost)
}

// Forecast returns a time before which a call cannot go, if nothing goes before
// from and the backlog goes first. It changes nothing, so from may lie ahead.
func (m *Meter) Forecast(from time.Duration, ahead Backlog, cost int) time.Duration {
	if m == nil || cost == 0 {
		return from
	}
	at := from
	// A cost above the burst goes when the bucket is full, and leaves a debt.
	if need := ahead.Cost + int64(min(cost, m.limit.burst)); need > int64(m.spare) {
		at += duration((float64(need) - m.available(from)) / float64(m.tokens.Limit()))
	}
	if n := int64(m.limit.count); m.log != nil && int64(ahead.Largest) <= n {
		// A cost above the ceiling goes alone, into an empty window.
		total := ahead.Cost + min(int64(cost), n)
		windows := (total - 1) / n
		room := max(from, m.log.roomAt(total-windows*n, n, m.limit.period))
		at = max(at, room+duration(float64(windows)*m.limit.period.Seconds()))
	}
	return min(at, Never)
}

// Take admits a call that ReadyAt has just allowed.
func (m *Meter) Take(now time.Duration, cost int) {
	if m == nil || cost == 0 {
		return
	}
	m.spend(now, cost)
	switch {
	case m.log != nil:
		m.log.add(now, int64(cost), m.limit.period)
	case now-m.last >= m.limit.period:
		m.streak = 1
	case m.streak < MaxCount:
		m.streak++
	}
	m.last = now
}

// DropBurst discards saved tokens, so that the next calls are evenly spaced.
// A quota keeps them: they are all that it has for a long time.
func (m *Meter) DropBurst(now time.Duration) {
	if m != nil && !m.limit.isQuota() {
		m.spend(now, max(0, int(m.tokens.TokensAt(instant(now)))))
	}
}

// Rested reports whether a new meter would behave just like this one.
func (m *Meter) Rested(now time.Duration) bool {
	if m == nil {
		return true
	}
	inWindow := m.streak > 0 || m.log != nil && m.log.total > 0
	return m.full(now) && (!inWindow || now-m.last >= m.limit.period)
}

// Retune returns a meter for l that remembers what m has admitted, so that a
// change of limit is no way to a fresh burst.
func (m *Meter) Retune(now time.Duration, l Limit) *Meter {
	if m.Limit() == l {
		return m
	}
	next := New(l)
	if m == nil || next == nil {
		return next
	}
	kept := m.available(now)
	if kept < 0 { // a debt takes no longer to pay off than it would have
		kept *= min(1, l.PerSecond()/m.limit.PerSecond())
	}
	if l.kind == window && l.period == m.limit.period {
		if next.log != nil {
			m.keepLog()
			kept += float64(max(0, l.burst-m.limit.burst)) // the log guards against abuse
		}
		next.log, next.last, next.streak = m.log, m.last, m.streak
	}
	if !m.full(now) {
		next.owe(now, next.available(now)-kept)
	}
	return next
}

func (m *Meter) inDebt(now time.Duration) bool { return m.available(now) < 0 }

func (m *Meter) full(now time.Duration) bool {
	return m.tokens.TokensAt(instant(now)) >= float64(m.limit.burst)
}

// available returns the tokens that may be spent, the late-timer credit included.
func (m *Meter) available(now time.Duration) float64 {
	perSecond, credit := m.limit.refill()
	return m.tokens.TokensAt(instant(now)) + credit.Seconds()*float64(perSecond)
}

// spend takes tokens whether or not they are there.
func (m *Meter) spend(now time.Duration, n int) {
	t := instant(now)
	m.spare = max(0, m.spare-int32(n))
	if n <= m.limit.burst {
		m.tokens.ReserveN(t, n)
		return
	}
	// ReserveN refuses more than the burst, so widen it for this one call.
	m.tokens.SetBurstAt(t, n)
	m.tokens.ReserveN(t, n)
	m.tokens.SetBurstAt(t, m.limit.burst)
}

// owe takes tokens from a full bucket. A fraction is a whole one taken earlier.
func (m *Meter) owe(now time.Duration, tokens float64) {
	if tokens > 0 {
		whole := math.Ceil(min(tokens, MaxCount))
		m.spend(now-duration((whole-tokens)/float64(m.tokens.Limit())), int(whole))
	}
}

// keepLog starts a window's log, assuming the worst of the calls that it missed:
// that they went as late as their spacing allowed.
func (m *Meter) keepLog() {
	if m.log != nil || m.limit.kind != window {
		return
	}
	m.log = new(log)
	perSecond, credit := m.limit.refill()
	missed := min(int64(m.streak), int64(m.limit.count))
	for step := missed/exactEntries + 1; missed > 0; {
		cost := min(step, missed)
		missed -= cost
		at := min(m.last, m.last+credit-duration(float64(missed)/float64(perSecond)))
		m.log.add(at, cost, m.limit.period)
	}
}

func instant(now time.Duration) time.Time { return time.Unix(0, int64(now)) }
