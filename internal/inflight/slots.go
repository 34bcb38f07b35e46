package inflight

import (
	"math"
	"time"
)

const (
	// A limit on calls in flight leaves a server's slot idle for each round trip,
	// and a rate must leave slots free for slow calls. The limit is the better if the
	// trip is under tripShare of the latency plus twice its spread, or
	// pausedTripShare where finding a rate would cost pauses, or firstTripShare on a new connection.
	tripShare       = 0.08
	pausedTripShare = 0.3
	firstTripShare  = 0.7
	// A refusal that took over slowTrip times as long as the quickest answer had to connect, and shows nothing.
	slowTrip = 3.0

	// A limit is tried if it would carry slotGain times what the rate does.
	slotGain = 1.05
	// Two refusals must have come within sameShare of one level, with steadyRounds of answers between them.
	sameShare    = 0.15
	steadyRounds = 1.5
	// A pause of longPause is not about calls in flight.
	longPause = 5.0
	// maxTries bounds the doubling of the wait between tries.
	maxTries = 8
	// gapMemory is about how many calls the mean gap between them covers.
	gapMemory = 8.0
)

// slots decides whether refusals come from a server that serves so many calls at
// a time. Most come from a limit on the rate, which package adapt learns, so a
// limit on calls in flight has to earn its place.
type slots struct {
	inCharge    bool    // such a limit has taken the place of a rate
	floor       int32   // at which it would carry no more than the rate did
	trip, pause float64 // of the refusal that led to it
	connected   bool    // most of that trip went on connecting
	timedOut    bool    // that refusal had waited in the server's queue

	accepted    int32 // the calls in flight at the last refusal
	refusedAt   time.Duration
	answers     float64 // since then
	tries, wait int32   // limits tried so far, and refusals until the next may be

	sentAt time.Duration
	gap    float64 // mean, between calls
}

func (s *slots) sent(now time.Duration, latency float64) {
	s.gap += (min(seconds(now-s.sentAt), 2*latency) - s.gap) / gapMemory
	s.sentAt = now
}

// answered discounts a refusal that came before the host's first answer, since its trip
// included connecting. If it was not clearly the quicker, the next refusal gets the try.
func (s *slots) answered(c *Controller) {
	switch s.answers++; {
	case !s.inCharge:
	case s.outrun(c):
		s.tries, s.wait = 0, 0
	case c.answers > 1:
	case s.trip < firstTripShare*float64(c.latency):
		s.connected = true
	default:
		s.tries, s.wait = 0, 0
	}
}

// suit reports whether a limit on calls in flight could do better than a rate.
func (s *slots) suit(c *Controller) bool {
	share := tripShare
	if s.pause > 0 {
		share = pausedTripShare
	}
	return c.answers == 0 || s.timedOut || !s.outrun(c) && (s.connected || s.trip < share*float64(c.latency)+2*float64(c.spread))
}

func (s *slots) outrun(c *Controller) bool {
	return !s.timedOut && c.knee != nil && c.knee.quickest > 0 && s.trip > slowTrip*c.knee.quickest
}

// consider returns a limit to try after a refusal, or 0. Slots refuse at the same
// level each time, and it is above what a rate keeps in flight on average.
func (s *slots) consider(f *fault, c *Controller) (limit int32) {
	if f.at <= s.refusedAt { // one overshoot is one piece of evidence
		s.accepted = min(s.accepted, max(f.others, 1))
		return 0
	}
	limit = max(f.level-1, f.others)
	first, latency := s.refusedAt == 0, float64(c.latency)
	steady := s.answers >= steadyRounds*float64(limit)
	same := math.Abs(float64(limit-s.accepted)) <= 1+sameShare*float64(limit)
	load := latency * s.answers / seconds(f.now-s.refusedAt) // by Little's law
	if limit == 1 || f.pause > 0 {
		// A mean with pauses in it is far too low. And a limit of 1 is never refused,
		// so it would not come to light if a rate could carry more.
		load = max(load, latency/s.gap)
	}
	gain := float64(min(limit, s.accepted)) > slotGain*load
	s.accepted, s.refusedAt, s.answers, s.trip, s.pause = limit, f.now, 0, f.took, f.pause
	s.timedOut, s.connected = c.knee.outwaited(f.took), false
	switch {
	case !s.suit(c):
		return 0
	case s.timedOut && (s.tries == 0 || steady):
		// A limit on the rate refuses at once.
	case s.tries == 0 && f.pause > 0 && limit > 1:
		// Each step towards a rate would cost a pause, so this is tried first.
	case first || !steady:
		return 0
	default:
		if s.wait--; s.wait >= 0 || !same || !gain {
			return 0
		}
		s.floor = int32(load)
	}
	s.tries = min(s.tries+1, maxTries)
	s.inCharge, s.wait = true, 1<<s.tries
	return limit
}

func (s *slots) giveUp() { s.inCharge, s.floor, s.pause = false, 0, 0 }
