package pace

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hostpace/hostpace/internal/fleet"
	"github.com/hostpace/hostpace/internal/meter"
	"github.com/hostpace/hostpace/internal/minheap"
)

const (
	// maxReports keeps one round trip well within a call's patience.
	maxReports = 256
	// exchangeTimeout leaves time to connect. No call waits for it.
	exchangeTimeout = 2 * time.Second
	// recoveredAfter keeps a store that fails now and then from filling the log.
	recoveredAfter = time.Second
)

var errSilent = errors.New("no answer in time")

// A store carries the links' reports to the ledger, one round trip at a time.
//
// Its timer's goroutine is the only one, and ends when no report is due. Calls
// time their own wait, so a ledger that hangs holds up nothing but that goroutine.
// The lock is taken after any other.
type store struct {
	registry *Registry
	ledger   fleet.Ledger
	process  string
	seq      uint64

	silent   atomic.Int64                  // since when no report has been answered, or Never
	answered atomic.Pointer[chan struct{}] // closed and replaced after each exchange

	notify     func(error)
	troubled   atomic.Bool
	troubledAt time.Duration

	mu      sync.Mutex
	due     minheap.Heap[time.Duration, *link]
	timer   *time.Timer
	running bool
}

// Join makes a new registry part of a fleet. Notify is told when the ledger
// begins to fail, and with nil when it works again.
func (r *Registry) Join(ledger fleet.Ledger, notify func(error)) {
	s := &store{registry: r, ledger: ledger, process: rand.Text()[:12], notify: notify}
	s.silent.Store(int64(meter.Never))
	s.answered.Store(new(make(chan struct{})))
	r.store, r.global.link = s, s.newLink(&r.global)
}

func (s *store) newLink(owner linkOwner) *link {
	l := &link{account: fleet.NewAccount(s.ledger.Fallback(), mathrand.Float64()), store: s, owner: owner, due: meter.Never}
	l.turn.Value = l
	return l
}

func (s *store) silentSince() time.Duration { return time.Duration(s.silent.Load()) }

func (s *store) schedule(l *link, due time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if due == meter.Never {
		s.due.Remove(&l.turn)
	} else {
		s.due.Set(&l.turn, due)
	}
	s.setTimer()
}

func (s *store) setTimer() {
	switch first := s.due.Min(); {
	case s.running || first == nil:
	case s.timer == nil:
		s.timer = time.AfterFunc(first.Key()-s.registry.Now(), s.refresh)
	default:
		s.timer.Reset(first.Key() - s.registry.Now())
	}
}

func (s *store) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running {
		return
	}
	s.running = true
	for links := s.takeDue(); len(links) > 0; links = s.takeDue() {
		s.mu.Unlock()
		s.exchange(links)
		s.mu.Lock()
	}
	s.running = false
	s.silent.Store(int64(meter.Never))
	s.setTimer()
}

func (s *store) takeDue() (links []*link) {
	now := s.registry.Now()
	for first := s.due.Min(); first != nil && first.Key() <= now && len(links) < maxReports; first = s.due.Min() {
		links = append(links, first.Value)
		s.due.Remove(first)
	}
	return links
}

func (s *store) exchange(links []*link) {
	s.seq++
	reports := make([]fleet.Report, len(links))
	for i, l := range links {
		reports[i] = l.owner.report()
		reports[i].Process, reports[i].Seq = s.process, s.seq
	}

	grants, healthy := s.roundTrip(reports)
	var missed error
	for i, l := range links {
		g := &grants[i]
		if g.Err == nil {
			s.silent.Store(int64(meter.Never))
		}
		if l.owner.settle(g).Missed {
			missed = g.Err
		}
		healthy = healthy && g.Err == nil
	}
	switch now := s.registry.Now(); {
	case !healthy:
		s.troubledAt = now
		s.complain(missed)
	case now-s.troubledAt >= recoveredAfter && s.troubled.Swap(false):
		s.notify(nil)
	}
	close(*s.answered.Swap(new(make(chan struct{}))))
}

func (s *store) roundTrip(reports []fleet.Report) (grants []fleet.Grant, inTime bool) {
	ctx, cancel := context.WithTimeout(context.Background(), exchangeTimeout)
	defer cancel()
	sentAt := s.registry.Now()
	s.silent.CompareAndSwap(int64(meter.Never), int64(sentAt))
	overdue := time.AfterFunc(fleet.Patience, func() { s.complain(errSilent) })

	grants = s.ledger.Exchange(ctx, reports)
	if s.registry.Now()-sentAt >= fleet.FreshFor {
		for i := range grants {
			grants[i] = fleet.Grant{Err: cmp.Or(grants[i].Err, errSilent)}
		}
	}
	return grants, overdue.Stop()
}

func (s *store) complain(err error) {
	if err != nil && !s.troubled.Swap(true) {
		s.notify(err)
	}
}
