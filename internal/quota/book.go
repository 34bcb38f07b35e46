package quota

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hostpace/hostpace/internal/part"
)

const (
	maxAccounts = 1 << 15
	// evictionSample is how many accounts are looked at to make room for one more.
	evictionSample = 16
	// maxNameLen bounds a name shown in an Empty.
	maxNameLen = 32
)

// A Book holds the quotas of one host, for each account and part. The zero Book is
// ready to use.
//
// Find a request's Key, and ask ReadyAt. Call Sent as it leaves and Done when it ends,
// however it ends. Done can change ReadyAt and ResetAt for any Key of the account.
type Book struct {
	accounts  map[uint64]*account
	out       int // tickets not yet done
	early     int // requests from before the Book that the server may yet count
	earlyAt   time.Duration
	nextSweep time.Duration
}

// A Key stands for the requests that may go at the same times.
type Key struct {
	Account uint64
	part    *node   // nil for the account's root, which may not exist yet
	reserve float64 // the share of each quota that they leave to others
	asks    bool    // they may go through a long wait, one at a time, since their quota may be another
}

// A Ticket stands for a request in flight. The zero Ticket is a request sent before
// the Book existed.
type Ticket struct {
	number uint64
	at     time.Duration
	ahead  int64 // of the requests on its quotas, those in flight when it left
	asks   bool
	flight *flight
}

// Find returns the Key of a request that must leave a share of each quota unspent.
func (b *Book) Find(now time.Duration, t *part.Traits, reserve float64) Key {
	k := Key{Account: t.Get(part.Account).Value, reserve: reserve}
	if a := b.accounts[k.Account]; a != nil {
		n := a.root.Find(t)
		if _, k.asks = a.question(now, n, t, reserve); n != a.root {
			k.part = n
		}
	}
	return k
}

// Keys yields every Key that Find could now return for an account, with or without a reserve.
func (b *Book) Keys(account uint64, reserve float64) iter.Seq[Key] {
	return func(yield func(Key) bool) {
		a := b.accounts[account]
		if a == nil {
			return
		}
		for n := range a.root.All() {
			if n == a.root {
				n = nil
			}
			for _, asks := range [...]bool{false, true} {
				if !yield(Key{account, n, 0, asks}) || reserve > 0 && !yield(Key{account, n, reserve, asks}) {
					return
				}
			}
		}
	}
}

// route returns nil if nothing is known of k's account.
func (b *Book) route(k Key) (*account, *route) {
	if a := b.accounts[k.Account]; a != nil {
		return a, cmp.Or(k.part, a.root).State
	}
	return nil, nil
}

// ReadyAt returns when a request may go, if nothing more is heard. At or before now means at once.
func (b *Book) ReadyAt(now time.Duration, k Key) (at time.Duration) {
	a, r := b.route(k)
	if r == nil {
		return 0
	}
	if !r.known && r.flights.Len() > 0 {
		return a.opened + minAlone // the host has quotas, so learn this one first
	}
	for _, g := range r.gauges {
		switch inFlight := a.inFlight(g); {
		case g.expired(now):
		case !k.asks || !g.pausesLong(now, k.reserve):
			// Early requests may be other accounts', whose answers will wake nobody here.
			afterEarly := min(g.readyAt(inFlight+int64(b.early), k.reserve), b.earlyAt+settle)
			at = max(at, g.readyAt(inFlight, k.reserve), afterEarly)
		case inFlight > 0: // their answers may settle the question
			at = max(at, g.afterProbe())
		}
	}
	return at
}

// ResetAt returns the time until which the server has said that a request may not go, or zero.
func (b *Book) ResetAt(now time.Duration, k Key) time.Duration {
	if _, r := b.route(k); r != nil && !k.asks {
		return r.emptyUntil(now, k.reserve)
	}
	return 0
}

// Misleads reports whether a quota of k's has been given up, so that its refusals should teach a rate.
func (b *Book) Misleads(k Key) bool {
	_, r := b.route(k)
	return r != nil && slices.ContainsFunc(r.gauges, (*gauge).misleads)
}

// Sent counts a request that leaves now. Its traits must not change until it is done.
func (b *Book) Sent(now time.Duration, k Key, t *part.Traits) Ticket {
	a := b.open(now, k.Account)
	n := a.root.Find(t)
	if k.asks {
		name, _ := a.question(now, n, t, k.reserve)
		a.asked[name] = min(a.asked[name]+1, maxAsked)
	}
	r := n.State
	ahead := int64(r.flights.Len())
	for _, g := range r.gauges {
		g.lastSent, ahead = now, max(ahead, a.inFlight(g))
	}
	a.sent++
	b.out++
	ticket := Ticket{number: a.sent, at: now, ahead: ahead, asks: k.asks, flight: &flight{traits: t, at: now}}
	ticket.flight.join(r)
	return ticket
}

// Done takes in the end of a request, and what its response reported. It reports whether
// the account's waiting requests need a fresh look: their Keys may have changed, or
// their waits have grown long.
func (b *Book) Done(now time.Duration, t *part.Traits, ticket Ticket, report Report, o Outcome) (changed bool) {
	switch {
	case ticket.number > 0:
		b.out--
		ticket.flight.leave()
	case b.accounts == nil:
		b.early, b.earlyAt = max(0, o.InFlight), now
	default:
		b.early = max(0, min(b.early-1, o.InFlight-b.out))
	}
	a := b.open(now, t.Get(part.Account).Value)
	parts, before := a.root.Size(), a.root.Find(t).State.waits(now, o.Reserve)
	if report.IsZero() {
		a.heardNothing(now, t, ticket, o)
	} else {
		if ticket.at >= b.earlyAt+settle {
			b.early = 0
		}
		a.heard(now, t, ticket, report, o, int64(b.early))
	}
	after := a.root.Find(t).State.waits(now, o.Reserve)
	return ticket.asks || a.root.Size() != parts || (after-before).Abs() > time.Second
}

// open returns an account, which it creates if need be.
func (b *Book) open(now time.Duration, id uint64) *account {
	if now >= b.nextSweep {
		maps.DeleteFunc(b.accounts, func(_ uint64, a *account) bool { return a.expired(now) })
		b.nextSweep = now + linger
	}
	a := b.accounts[id]
	if a == nil {
		if b.accounts == nil {
			b.accounts = make(map[uint64]*account)
		}
		if len(b.accounts) == maxAccounts {
			b.evict(now)
		}
		a = newAccount(now)
		b.accounts[id] = a
	}
	return a
}

// evict forgets one account, sparing those with an empty quota if it can.
func (b *Book) evict(now time.Duration) {
	empty := func(g *gauge) bool { return g.emptyUntil(now, 0) > 0 }
	seen := 0
	for id, a := range b.accounts {
		if seen++; seen == evictionSample || !slices.ContainsFunc(a.gauges, empty) {
			delete(b.accounts, id)
			return
		}
	}
}

// Idle reports whether forgetting the Book changes nothing.
func (b *Book) Idle(now time.Duration) bool {
	for _, a := range b.accounts {
		if !a.expired(now) {
			return false
		}
	}
	return b.out == 0
}

// An Empty is a quota that some account has used up.
type Empty struct {
	Resource string // short, and safe to print; empty if the server gave no name
	ResetAt  time.Duration
}

// Empties lists the quotas that are known to be empty, soonest reset first.
func (b *Book) Empties(now time.Duration) []Empty {
	var empties []Empty
	for _, a := range b.accounts {
		for _, g := range a.gauges {
			if at := g.emptyUntil(now, 0); at > 0 {
				empties = append(empties, Empty{printable(g.name), at})
			}
		}
	}
	slices.SortFunc(empties, func(a, b Empty) int {
		return cmp.Or(cmp.Compare(a.ResetAt, b.ResetAt), cmp.Compare(a.Resource, b.Resource))
	})
	return empties
}

func printable(name string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '.' {
			return r
		}
		return '_'
	}, name[:min(len(name), maxNameLen)])
}
