package quota

import (
	"time"

	"github.com/hostpace/hostpace/internal/part"
)

// A tally checks whether one counter explains all the counts since the last reset.
type tally struct {
	since      time.Duration
	soundSince time.Duration // the earlier tallies have all added up from then
	top, spent int64         // the most that there was, and what our requests took
}

// left is what should remain, if nothing has returned.
func (t tally) left() int64 { return t.top - t.spent }

// restart begins a new tally, given what remained at the end of this one.
func (t *tally) restart(now time.Duration, remaining int64) {
	if t.left() != remaining {
		t.soundSince = now
	}
	t.since, t.top, t.spent = now, 0, 0
}

// nearReset reports whether the quota may have been reset by now.
func (g *gauge) nearReset(now time.Duration) bool { return now+rounding >= g.refill.last.reset() }

// describes reports whether p may speak of this quota. Quotas with no name are told
// apart by their size.
func (g *gauge) describes(p Policy) bool {
	sameSize := g.limit == p.Limit || g.limit == 0 || p.Limit == 0
	return g.name == p.Name && g.partition == p.Partition && (p.Name != "" || sameSize)
}

// contradicts reports whether p cannot follow from the last count: well before the reset,
// more remains than any refill could have brought, or the reset is another. Up to overlap
// requests may have been counted on either side of the one that brought p.
func (g *gauge) contradicts(now time.Duration, p Policy, overlap int64) bool {
	last := g.refill.last
	if !last.stated || g.nearReset(now) {
		return false
	}
	unexplained := func(gained int64, since time.Duration) bool {
		refilled := float64(g.size) * float64(now-since) / float64(g.refill.window)
		return float64(gained) > refilled+float64((overlap+last.inFlight+1)*g.cost)
	}
	// Two counts that fall side by side never jump, but fall half as fast as we spend.
	if unexplained(p.Remaining-last.remaining, last.sentAt) || unexplained(p.Remaining-g.tally.left(), g.tally.since) {
		return true
	}
	// The time until a bucket is full follows what is missing, and some servers always state the window.
	ifBucket := time.Duration(float64(last.wait) * float64(g.size-p.Remaining) / float64(g.size-last.remaining))
	apart := func(wait time.Duration) bool { return (p.Reset - wait).Abs() > rounding+g.roundTrip }
	return p.HasReset && !g.refill.untilFull && apart(last.reset()-now) && apart(ifBucket) && apart(last.wait)
}

// pausesLong reports whether the quota is empty for long enough to be worth a question.
func (g *gauge) pausesLong(now time.Duration, reserve float64) bool {
	return g.left(reserve) == 0 && g.readyAt(0, reserve) >= now+part.LongPause
}

// isDrawnOnBy reports whether requests like e are sure to draw on this quota: the server
// named it, or their own count was as low, or the counts add up only with theirs.
func (g *gauge) isDrawnOnBy(e *example) bool {
	addsUp := e.at >= g.tally.soundSince && g.tally.left() == g.remaining
	asLow := e.remaining <= g.remaining
	if g.refill.untilFull || g.refill.rate.gap > 0 { // such a count hovers just above empty
		asLow = e.remaining <= g.remaining+g.size/4+g.cost
	}
	return g.name != "" || g.source == e || asLow || addsUp
}

const (
	// A quota is taken for several once its counts have not added up in mixedAfter windows, each
	// within mixedApart windows of the last. It is believed again once they have added up for mixedFor.
	mixedAfter = 2
	mixedApart = 3
	mixedFor   = 10 * time.Minute
	// That is only for windows of up to maxMixedWindow. A longer one is too costly to overrun.
	maxMixedWindow = time.Minute + rounding
)

// mixed counts the windows in which requests that differ only in ids, such as a
// channel's, brought counts that no one quota could give.
type mixed struct {
	windows int
	latest  time.Duration // the start of the last one's tally
	until   time.Duration // when they are forgotten
}

func (g *gauge) noteMixed(now time.Duration) {
	m := &g.mixed
	if m.windows == 0 || m.latest != g.tally.since {
		m.windows, m.latest = m.windows+1, g.tally.since
	}
	if m.until = now + mixedApart*g.refill.window; m.windows >= mixedAfter {
		m.until = now + mixedFor
	}
}

// misleads reports whether the counts are best ignored, so that refusals teach the pace.
func (g *gauge) misleads() bool {
	return g.refill.misleads() || g.mixed.windows >= mixedAfter && g.refill.window <= maxMixedWindow
}
