package promlimit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hostpace/hostpace/limiter"
)

// There are three ways to matter. Each has its own league, so that no number of
// failing hosts can hide a busy one, nor the other way round.
const (
	failing = iota
	throttled
	busy
	leagues
)

const (
	halfLife = 10 * time.Minute

	// Each change of name makes new series. So a host must outdo a named one this
	// many times over, and a name that is deserved once lasts two half-lives.
	namedAdvantage = 4

	// A busy host has at least this many recent calls; otherwise every host that
	// a crawler meets would take the name of an idle one.
	leastBusy    = 10
	leastTrouble = 1

	// A host that is stuck makes few calls. That counts as this many bad ones.
	stuckWeight = 100
)

// A ranking follows how much each host matters, from one snapshot to the next.
// All of its work is the scrape's, so that calls pay nothing for it.
type ranking struct {
	at    time.Time
	hosts map[string]*standing
}

type standing struct {
	totals [leagues]uint64
	score  [leagues]float64 // the growth of totals, fading with time
}

// update forgets a host that the limiter has dropped, unless it has a name to defend.
func (r *ranking) update(now time.Time, hosts []limiter.HostStatus, named map[string]*account) {
	fade := math.Exp2(-now.Sub(r.at).Seconds() / halfLife.Seconds())
	earlier := r.hosts
	r.at, r.hosts = now, make(map[string]*standing, len(hosts))
	follow := func(h *limiter.HostStatus) {
		s := earlier[h.Host]
		if s == nil {
			s = new(standing)
		}
		s.update(now, h, fade)
		r.hosts[h.Host] = s
	}
	for i := range hosts {
		follow(&hosts[i])
	}
	for host := range named {
		if r.hosts[host] == nil {
			follow(&limiter.HostStatus{Host: host})
		}
	}
}

func (s *standing) update(now time.Time, h *limiter.HostStatus, fade float64) {
	t, state := h.Totals, stateOf(now, h)
	totals := [leagues]uint64{failing: t.Failed + t.Refused + t.Aborted*stuckWeight, throttled: t.Throttled, busy: t.Admitted}
	atLeast := [leagues]int{
		failing:   stuckWeight * (state.openBreakers + state.halfOpenBreakers),
		throttled: state.waiting + state.jobsWaiting,
		busy:      leastBusy * state.jobs,
	}
	if state.pause > 0 {
		atLeast[throttled] += stuckWeight
	}
	for league, total := range totals {
		if total < s.totals[league] {
			s.totals[league] = 0 // the host has been dropped since
		}
		s.score[league] = max(s.score[league]*fade+float64(total-s.totals[league]), float64(atLeast[league]))
	}
	s.totals = totals
}

// swaps gives names to the hosts that deserve them, at the cost of the idlest that do not.
func (r *ranking) swaps(named map[string]*account) (swaps []swap) {
	deserving := r.best(named)
	var spare []place
	for host := range named {
		if !deserving[host] {
			spare = append(spare, place{host, r.hosts[host].score[busy]})
		}
	}
	slices.SortFunc(spare, byScore)
	for host := range deserving {
		if named[host] == nil {
			swaps = append(swaps, swap{from: spare[len(swaps)].host, to: host})
		}
	}
	return swaps
}

// best takes hosts from the tops of the leagues in turn, up to as many as there are names.
func (r *ranking) best(named map[string]*account) map[string]bool {
	tables, best := r.tables(named), map[string]bool{}
	for rank := range len(named) {
		for _, table := range tables {
			if rank < len(table) && len(best) < len(named) {
				best[table[rank].host] = true
			}
		}
	}
	return best
}

type place struct {
	host  string
	score float64
}

func byScore(a, b place) int { return cmp.Compare(a.score, b.score) }

// tables lists the hosts that count in each league, best first.
func (r *ranking) tables(named map[string]*account) (tables [leagues][]place) {
	least := [leagues]float64{failing: leastTrouble, throttled: leastTrouble, busy: leastBusy}
	for host, s := range r.hosts {
		advantage := 1.0
		if named[host] != nil {
			advantage = namedAdvantage
		}
		for league, score := range s.score {
			if score *= advantage; score >= least[league] {
				tables[league] = append(tables[league], place{host, score})
			}
		}
	}
	for _, table := range tables {
		slices.SortFunc(table, func(a, b place) int { return byScore(b, a) })
	}
	return tables
}
