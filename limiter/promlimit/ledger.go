package promlimit

import (
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/hostpace/hostpace/limiter"
)

// otherHosts is the label of all hosts that have no name. No hostname has brackets.
const otherHosts = "(other)"

// A ledger counts each event once, under its host's name or among the others.
//
// What a host had counted when it lost its name has to go somewhere, or sums
// would fall. Adding it to a live series would make rate() see it all happen
// again. So it goes to a series that never changes, and is replaced under a new
// label whenever there is more: "(retired 1)", then "(retired 2)".
type ledger struct {
	maxHosts int
	named    *xsync.Map[string, *account]
	full     atomic.Bool // once every name is taken, they only change hands
	seed     maphash.Seed
	others   [64]account // striped, so that calls to different hosts seldom share a lock

	naming      sync.Mutex
	retired     tally
	retirements int
}

type account struct {
	mu     sync.Mutex
	closed bool
	tally  tally
}

func newLedger(maxHosts int) *ledger {
	return &ledger{maxHosts: maxHosts, named: xsync.NewMap[string, *account](), seed: maphash.MakeSeed()}
}

func (l *ledger) record(e limiter.Event) {
	a, _ := l.named.Load(e.Host)
	if a == nil && !l.full.Load() && e.Host != "" { // a Start that MaxJobs held has no host
		a = l.open(e.Host)
	}
	if a == nil || !a.record(&e) {
		l.others[maphash.String(l.seed, e.Host)%uint64(len(l.others))].record(&e)
	}
}

// open returns nil if the last name has just been taken.
func (l *ledger) open(host string) *account {
	l.naming.Lock()
	defer l.naming.Unlock()
	a, _ := l.named.Load(host)
	if a == nil && !l.full.Load() {
		a = new(account)
		l.named.Store(host, a)
		l.full.Store(l.named.Size() == l.maxHosts)
	}
	return a
}

func (l *ledger) names() map[string]*account { return xsync.ToPlainMap(l.named) }

// A swap gives one host's name to another.
type swap struct{ from, to string }

func (l *ledger) rename(swaps []swap) {
	if len(swaps) == 0 {
		return
	}
	l.naming.Lock()
	defer l.naming.Unlock()
	for _, s := range swaps {
		a, _ := l.named.LoadAndDelete(s.from)
		l.retired.add(a.close())
		l.named.Store(s.to, new(account))
	}
	l.retirements++
}

// rows returns every count, by the value of its host label.
func (l *ledger) rows() map[string]*tally {
	rows := map[string]*tally{otherHosts: {}}
	for host, a := range l.names() {
		rows[host] = new(tally)
		a.addTo(rows[host])
	}
	for i := range l.others {
		l.others[i].addTo(rows[otherHosts])
	}
	l.naming.Lock()
	defer l.naming.Unlock()
	if retired := l.retired; l.retirements > 0 {
		rows[fmt.Sprintf("(retired %d)", l.retirements)] = &retired
	}
	return rows
}

// record reports false if the account was closed after its caller had looked it up.
func (a *account) record(e *limiter.Event) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed {
		a.tally.record(e)
	}
	return !a.closed
}

func (a *account) close() *tally {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	return &a.tally
}

func (a *account) addTo(sum *tally) {
	a.mu.Lock()
	defer a.mu.Unlock()
	sum.add(&a.tally)
}
