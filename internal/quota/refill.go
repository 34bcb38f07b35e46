package quota

import "time"

const (
	// short is the longest window to which the rounding of a reset matters.
	short = 15 * time.Second
	// One late response can spoil a survey, so the shortest windows have another this often.
	resurvey = 15 * time.Second
	// A quota of no more than tiny has too few units to measure a rate with.
	tiny = 2
)

// A sample is a count that a gauge has come to believe.
type sample struct {
	sentAt, at time.Duration // of the request, and of its response
	wait       time.Duration // from the response to the reset
	stated     bool          // wait is not a guess
	refused    bool
	full       bool // the quota has been full since the last sample

	size, remaining, cost int64
	supply                int64 // remaining, plus all that we have spent: it rises only as units return
	inFlight              int64 // units that supply may be short of
}

func (s sample) reset() time.Duration { return s.at + s.wait }

// A refill learns how a quota comes back: whole at a reset, or bit by bit at a rate.
//
// It learns from requests that the count has room for, since a refusal can cost a whole
// window. A burst shows nothing of what happens after it, so the second time that a short
// window is wanted in full, it is surveyed: spent evenly, by a second before its reset.
type refill struct {
	reset
	trust
	rate rate

	last sample
	rise sample // the last to show a return
	mark int64  // supply above this shows a return

	surveyTo time.Duration // when the survey ends, or zero
	surveyAt time.Duration // when the last began
	surveyed bool          // and found no rate

	spare int64 // requests to leave unspent, while there is a rate
	wary  bool  // a request that went before a far reset was refused, so no other will
}

func (f *refill) observe(s sample) {
	first, rose := f.last.size == 0, s.supply > f.mark
	f.window = max(f.window, s.wait)
	switch {
	case first:
	case s.refused && (f.untilFull || s.sentAt < f.due && f.rate.gap > 0):
		f.overshot(s)
	case s.refused && s.sentAt >= f.due:
		if f.slack == time.Second { // rounding cannot explain it
			f.refusedWhenDue(s)
		}
		f.tooSoon(s)
	case s.refused:
		f.surveyed, f.surveyTo = true, 0
	case !rose:
	case f.cameBackWhole(s):
		f.turnOver(s)
	case s.size <= tiny && f.surveyTo > 0 && f.window <= rounding:
		f.surveyTo, f.misses = 0, maxMisses // it is faster than it says, and too small to measure
	default:
		var guess time.Duration // the time since the last return says little, if most of it was a wait for the reset
		if f.window > rounding || f.surveyTo > 0 {
			guess = s.wait / time.Duration(max(s.size/s.cost, 1))
		}
		isFirst := f.rate.gap == 0
		f.rate.measure(f.rise, f.last, s, guess)
		f.surveyed, f.surveyTo = false, 0
		if isFirst && f.last.remaining < s.cost && s.sentAt >= f.due && s.wait > short && s.wait > f.window*9/10 {
			f.rate.rises, f.rate.early = 2, 1 // a new window that begins nearly empty is a sliding one
		}
	}
	if f.weigh(s, rose && !first); first || rose {
		f.mark, f.rise = s.supply+s.inFlight, s
	}
	f.mark = min(f.mark, s.supply+s.inFlight) // others may spend too
	f.reset.observe(s, !f.wary)
	f.last = s
}

// overshot takes in the refusal of a request that went before the reset. Others may be
// spending too, so it first leaves more to spare, and only then gives up on the rate.
func (f *refill) overshot(s sample) {
	requests := s.size / s.cost
	if f.rate.gap > 0 && f.spare < requests/2 {
		f.spare = min(2*f.spare+1, requests/2)
		return
	}
	f.rate, f.wary, f.untilFull = rate{}, f.window > rounding, false
	f.miss(s.at)
}

// cameBackWhole tells a new window from a rate that has filled the quota.
func (f *refill) cameBackWhole(s sample) bool {
	if f.rate.gap == 0 {
		return s.full && (!f.last.full || s.sentAt >= f.due)
	}
	return s.full && (f.rate.stalled(f.rise, f.last) || s.sentAt >= f.due && (s.wait > short || f.rate.rises < 2))
}

// turnOver takes in the first sample of a new window.
func (f *refill) turnOver(s sample) {
	surveying, waited := f.surveyTo > 0, f.last.remaining < s.cost && s.sentAt < f.due+time.Second/2
	f.surveyed, f.surveyTo = f.surveyed || surveying || f.rate.rises == 1, 0
	if f.rate.gap > 0 && f.rate.stalled(f.rise, f.last) {
		f.miss(s.at)
	}
	f.rate = rate{}
	mayBeLate := f.slack >= 0 && s.wait+f.slack >= rounding
	if surveying && mayBeLate && s.sentAt < f.due {
		f.slack, mayBeLate = f.slack-time.Second, false
	}
	if (surveying || waited) && !f.last.refused { // after a pause, any kind of quota is full
		f.whole, f.premature = true, false
	}
	again := mayBeLate && f.window <= short/3 && s.at > f.surveyAt+resurvey
	if waited && (!f.surveyed || again) && s.stated && f.window <= short {
		f.surveyAt = s.at
		f.surveyTo = s.at + max(s.wait+max(f.slack, 0)-time.Second, min(s.wait, time.Second)*9/10)
	}
}

// misleads reports whether the quota is best ignored.
func (f *refill) misleads() bool { return f.misses >= maxMisses && f.window <= rounding }

// readyAt returns when a request should go, given when the count and the reset say that it
// may, how many are left, and when the last request and the last to bring a count were sent.
func (f *refill) readyAt(sure time.Duration, left int64, lastSent, lastHeard time.Duration) time.Duration {
	s, r := f.last, &f.rate
	switch surveying := f.surveyTo > s.at; {
	case surveying && s.size <= tiny && s.full && lastSent < s.at && (s.wait == time.Second || s.wait == rounding):
		return s.at + time.Second/4 // even with none left: it may be ten times as fast as it says
	case surveying && left > 0:
		return max(sure, lastSent+(f.surveyTo-lastSent)/time.Duration(left))
	case r.gap == 0, left > 1+f.spare:
		return sure
	}
	// A log of requests gives back in bursts, but never before its reset, nor more than it holds.
	steady := r.rises > 1 && (r.early > 0 || r.run > 1 && f.window <= rounding) && !r.stalled(f.rise, s)
	roundTrip := s.at - s.sentAt
	trusted := steady && !f.wary && lastSent-lastHeard <= roundTrip+4*r.gap
	switch measured := lastHeard + r.wait(left-f.spare, roundTrip); {
	case trusted && f.untilFull && f.spare == 0:
		return min(sure, measured)
	case trusted:
		return min(measured, sure+f.window)
	case left > 0: // the last units are a safe way to see whether more have returned
		return max(sure, min(lastHeard+2*r.gap, f.due))
	}
	return sure
}
