package adapt

import "math"

const (
	// restCalls is the gaps that a bucket is left after a believed refusal, as
	// room for the network's jitter. It saves them up, so they are not lost.
	restCalls = 0.7
	// stopShare of the pace, up to a call a second, is the least rate during a
	// stop. An estimate that a probe has left far behind must not stall the host.
	stopShare = 0.5
	// scoutTrips is the time between calls that look for room, in round trips.
	scoutTrips = 2.5
	// silentTrips is how many round trips without a refusal mean that a call was accepted.
	silentTrips = 2.0
	// jitterTrips is how much two calls' times on the network may differ, in round trips.
	jitterTrips = 0.2
)

// A stop runs from a believed refusal until the server accepts again.
type stop struct {
	began       float64
	serial      uint64  // of the first call sent since
	first, last mark    // refusals
	route       uint64  // of the first refusal
	refusals    int     // of calls that left before it began
	level       int32   // the fewest in flight at any of them
	pace        float64 // when it began
	early       bool    // the first refusal came as a surprise
	outage      bool    // every refusal was a bare 503

	rate  float64 // at which calls go while it lasts, or 0
	rest  float64 // the wait after the first refusal
	lag   float64 // the wait after the latest of any others
	pause float64 // of all its Retry-Afters
	scout Ticket  // the first call since the latest wait, if there is one
}

// stuck reports whether the server took more than a moment to have room.
func (s *stop) stuck() bool { return s.lag > 0 || s.pause > 0 }

// plan sets the first wait, and the rate after it.
func (s *stop) plan(e *estimate, g gauge) {
	s.rate = max(e.rate, min(stopShare*s.pace, g.unit))
	switch {
	case s.rate == 0:
		s.rest = g.trip / 2
	case e.window.size == 0:
		s.rest = g.calls(restCalls) / s.rate
	}
}

// extend takes in a further refusal.
func (s *stop) extend(here mark, level int32, pause float64, bare503 bool) {
	s.last, s.level, s.outage = here, min(s.level, level), s.outage && bare503
	s.pause, s.lag, s.scout = s.pause+pause, 0, Ticket{}
}

// gapAfter lets each call's refusal return before the next goes, unless the
// server should have room again already.
func (s *stop) gapAfter(cost float64, g gauge) float64 {
	if s.rate > 0 && !s.stuck() {
		return cost / s.rate
	}
	return max(gapAt(cost, s.rate), scoutTrips*g.trip)
}

// scoutGotThrough is told of each call that leaves. Where successes are slow,
// or none is reported, the scout has been accepted once its refusal is overdue.
func (s *stop) scoutGotThrough(t Ticket, g gauge) bool {
	if s.scout.serial == 0 {
		s.scout = t
	}
	silent, overdue := t.at-s.scout.at, silentTrips*g.trip
	if untracked := s.scout.level == 0; untracked {
		return silent > silentTrips*maxTrip
	}
	return g.latency > overdue && silent > overdue
}

const (
	// lagGrowth is the wait after a further refusal, as a share of the stop so far.
	lagGrowth = 0.4
	// It may leap to lagShare of the time that the bucket takes to drain, in
	// which nothing is lost, but not to over lagLeap times the stop so far.
	lagShare = 0.4
	lagLeap  = 10.0
	// While the rate is a guess the share is blindShare, and with none the leap is at most blindLag.
	blindShare = 0.2
	blindLag   = 1.0
	// At a window it may leap to windowLagShare of the doubt about where that ends.
	windowLagShare = 0.3
	// maxLag is the longest wait of all.
	maxLag = 30.0
	// outageLag is the longest while all refusals are bare 503s that no known limit
	// explains. The breaker spaces those.
	outageLag = 0.3
	// Whatever explains them, it is at most maxOutageLag, or the breaker would hear too few to open.
	maxOutageLag = 5.0
)

// nextLag is how long to wait after a further refusal. It grows with the stop,
// so that a long one costs few refusals, and starts as long as it harmlessly can.
func (s *stop) nextLag(now float64, e *estimate, t *trace, g gauge) float64 {
	age, accepted := max(now-s.began, minTrip), (s.first.n-e.start.n)/g.unit
	lag, leap := lagGrowth*age, lagLeap*age
	switch {
	case e.window.size > 0:
		length := e.window.size / e.rate
		unsure := min(e.window.lastLag+length*max(1-e.rate/s.pace, 0), length)
		lag = onTheSecond(now, max(lag, windowLagShare*unsure), t.back(s.last, e.window.size).at, g)
	case e.cycles > 1:
		lag = max(lag, min(lagShare*e.bucket.size/e.rate, leap))
	case e.cycles == 1:
		lag = onTheSecond(now, max(lag, min(blindShare*e.bucket.size/e.rate, leap)), e.start.at, g)
	case accepted > 0:
		lag = onTheSecond(now, max(lag, min(blindShare*accepted*age, leap, blindLag)), e.start.at, g)
	default:
		lag = min(lag, blindLag)
	}
	if !s.outage {
		return min(lag, maxLag)
	}
	if !e.excused {
		lag = min(lag, max(outageLag, gapAt(e.memory(), e.rate)))
	}
	return min(lag, maxOutageLag)
}

// onTheSecond cuts a lag short to end a whole number of seconds after a window
// began to fill, if it can. Nearly every real window is that long.
func onTheSecond(now, lag, began float64, g gauge) float64 {
	began += jitterTrips * g.trip
	if end := began + math.Floor(now+lag-began); end > max(now, began) {
		return end - now
	}
	return lag
}
