package pace

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/fair"
	"github.com/hostpace/hostpace/internal/part"
	"github.com/hostpace/hostpace/internal/queue"
	"github.com/hostpace/hostpace/internal/quota"
)

// quotaLeft is what response headers have said is left for some of an account's
// requests. The zero value is for a call that no quota concerns.
type quotaLeft struct {
	book *quota.Book
	key  quota.Key
}

func (h *Host) quotaOf(now time.Duration, c *Call) quotaLeft {
	if c.Request && h.memo != nil && len(h.memo.reserves) > 0 {
		h.recallReserves(now, h.traitsOf(c.Subject))
	}
	if !c.Request || h.quotas == nil {
		return quotaLeft{}
	}
	reserve := h.caps.Reserve
	if c.Urgent {
		reserve = 0
	}
	return quotaLeft{h.quotas, h.quotas.Find(now, h.traitsOf(c.Subject), reserve)}
}

func (q quotaLeft) ReadyAt(now time.Duration, _ int) time.Duration { return q.book.ReadyAt(now, q.key) }

func (q quotaLeft) take(now time.Duration, _ int, p *Permit) {
	p.quota, p.quotaTicket = q, q.book.Sent(now, q.key, p.host.traitsOf(p.subject))
}

func (q quotaLeft) forecast(now, _ time.Duration, _ int, _ queue.Backlog) bound {
	return bound{at: q.book.ResetAt(now, q.key), cause: Cause{Kind: EmptyQuota}}
}

// emptyAt reports whether the quota is sure to be empty still at a later time.
func (q quotaLeft) emptyAt(now, later time.Duration) bool {
	return q.book != nil && q.book.ResetAt(now, q.key) > later
}

func (q quotaLeft) misleads() bool { return q.book != nil && q.book.Misleads(q.key) }

// recordQuota takes in what the end of a request showed of its quotas.
func (h *Host) recordQuota(now time.Duration, p *Permit, o *attempt.Outcome) {
	if !p.request || h.quotas == nil && o.Quota.IsZero() {
		return
	}
	if h.quotas == nil {
		h.quotas = new(quota.Book)
		h.regroup(now)
	}
	if p.quota.book != h.quotas {
		p.quotaTicket = quota.Ticket{}
	}
	traits, misled := h.traitsOf(p.subject), p.quota.misleads()
	changed := h.quotas.Done(now, traits, p.quotaTicket, o.Quota, quota.Outcome{
		Status: o.Status, Refused: o.Kind == attempt.Refused, RetryAfter: min(o.Wait, MaxPause),
		InFlight: int(p.part.inFlight), Reserve: h.caps.Reserve,
	})
	if !misled && p.quota.misleads() {
		p.part.unlearn() // the quota has set the pace, so the calls so far measure nothing
	}
	if h.memo != nil {
		h.noteQuota(now, traits, o.Quota, o.Status)
	}
	account := traits.Get(part.Account).Value
	if h.waiting == nil || h.waiting.accounts[account] == nil {
		return
	}
	if waiters := h.waiting.accounts[account]; changed {
		for _, w := range slices.Collect(waiters.All()) {
			if h.quotaOf(now, &w.Call) != w.quota {
				h.move(now, w)
			}
		}
		h.failHopeless(now, h.waiting.accounts.of(account))
	}
	for key := range h.quotas.Keys(account, h.caps.Reserve) {
		h.waiting.Recheck(quotaLeft{h.quotas, key})
	}
}

// accountWaiters lists the waiters that a quota concerns, so that news of one
// account costs no work for the others.
type accountWaiters map[uint64]*fair.List[*waiter]

func (a *accountWaiters) add(w *waiter) {
	if w.quota.book == nil {
		return
	}
	if *a == nil {
		*a = accountWaiters{}
	}
	account := w.quota.key.Account
	if (*a)[account] == nil {
		(*a)[account] = new(fair.List[*waiter])
	}
	(*a)[account].PushBack(&w.inAccount, w)
}

func (a accountWaiters) remove(w *waiter) {
	if w.quota.book == nil {
		return
	}
	if w.inAccount.Remove(); a[w.quota.key.Account].Front() == nil {
		delete(a, w.quota.key.Account)
	}
}

func (a accountWaiters) of(account uint64) iter.Seq[*waiter] {
	return cmp.Or(a[account], new(fair.List[*waiter])).All()
}
