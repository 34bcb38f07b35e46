package adapt

import "math"

const (
	// After a believed refusal, calls wait restCalls gaps or restTrips round
	// trips, whichever is longer. That is room for the network's jitter.
	restCalls = 0.75
	restTrips = 0.2
	// A window saves nothing up, so there the wait is less, and a small share of it at most.
	windowRestCalls = 0.5
	windowRestShare = 0.02
	// lagGrowth is the wait after a further refusal, as a share of the stop so far.
	lagGrowth = 0.4
	// The wait may be lagShare of the time in which the server loses nothing,
	// if that is under lagLeap times the stop so far.
	lagShare = 0.4
	lagLeap  = 10.0
	// blindLag is the most that it leaps to, and the longest in an outage, with no rate.
	blindLag = 1.0
	// blindShare takes the place of lagShare with no rate.
	blindShare = 0.2
	// windowLagShare is the first wait at a window, as a share of the doubt about its end.
	windowLagShare = 0.3
	// maxLag is the longest wait of all.
	maxLag = 30.0
	// outageLag is the longest while all refusals are bare 503s. The breaker spaces those.
	outageLag = 0.3
	// scoutTrips is the time between calls that look for room, in round trips.
	scoutTrips = 1.5
	// jitterTrips is how much two calls' times on the network may differ, in round trips.
	jitterTrips = 0.2
)

// A stop runs from a believed refusal until the server accepts again.
type stop struct {
	began       float64
	serial      uint64  // of the first call sent since
	first, last mark    // refusals
	level       int32   // the lowest in flight of any refused call
	pace        float64 // when it began
	early       bool    // the first refusal came as a surprise
	outage      bool    // every refusal was a bare 503

	rest  float64 // the wait after the first refusal
	lag   float64 // the wait after the latest of any others
	pause float64 // of all its Retry-Afters
	scout Ticket  // the first call since the latest wait
	sent  bool    // there is a scout
}

// stuck reports whether the server took more than a moment to have room.
func (s *stop) stuck() bool { return s.lag > 0 || s.pause > 0 }

func restAfter(e *estimate, g gauge) float64 {
	switch {
	case e.rate == 0:
		return g.trip / 2
	case e.window.size > 0:
		return min(g.calls(windowRestCalls), windowRestShare*e.window.size) / e.rate
	}
	return max(g.calls(restCalls)/e.rate, restTrips*g.trip)
}

// nextLag is how long to wait after a further refusal. It grows with the stop,
// so that a long one costs few refusals, and starts as long as it harmlessly can.
func (s *stop) nextLag(now float64, e *estimate, t *trace, g gauge) float64 {
	age, accepted := now-s.began, (s.first.n-e.start.n)/g.unit
	lag := lagGrowth * age
	switch {
	case e.window.size > 0:
		length := e.window.size / e.rate
		unsure := min(e.window.lastLag+length*max(1-e.rate/s.pace, 0), length)
		lag = onTheSecond(now, max(lag, windowLagShare*unsure), t.back(s.last, e.window.size).at, g)
	case e.cycles > 1:
		lag = max(lag, min(lagShare*e.bucket.size/e.rate, lagLeap*age))
	case e.cycles == 1:
		lag = onTheSecond(now, max(lag, min(blindShare*e.bucket.size/e.rate, lagLeap*age)), e.start.at, g)
	case accepted > 0:
		lag = onTheSecond(now, max(lag, min(blindShare*accepted*age, lagLeap*age, blindLag)), e.start.at, g)
	default:
		lag = min(lag, blindLag)
	}
	if s.outage {
		return min(lag, outageLag)
	}
	return min(lag, maxLag)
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
