package quota

import (
	"cmp"
	"time"
)

// minTimedLimit is the smallest quota in which a little can be told from a lot.
const minTimedLimit = 5

// A refill times how soon a quota comes back. A bucket can fill in far less than a
// second, which is the shortest reset that whole seconds can state.
//
// Suppose a quota is seen full, then low, then with a little given back. The time
// that took is at least a bucket's gap between tokens, or a sliding window's length,
// so waiting as long always yields a request. A fixed window gives back all or nothing.
type refill struct {
	within time.Duration // zero until it has been timed at under a second
	wrong  bool          // the server refused all the same, so timing is given up

	fullAt    time.Duration // when the last request to find the quota full was sent
	low       int64         // what remained when it was last seen low
	afterFull uint64        // requests numbered above these left after those were seen
	afterLow  uint64
}

// observe takes in the response to t. The newest request so far is numbered sent.
func (f *refill) observe(now time.Duration, t Ticket, sent uint64, p Policy, turnedAway bool) {
	switch {
	case f.wrong, turnedAway && f.within > 0:
		*f = refill{wrong: true}
	case turnedAway, p.Limit < minTimedLimit:
	case p.Remaining == p.Limit-1:
		f.fullAt, f.afterFull, f.afterLow = max(f.fullAt, t.at), sent, 0
	case f.afterFull == 0, t.number <= f.afterFull, p.Remaining >= p.Limit/2:
	case f.afterLow > 0 && p.Remaining >= f.low:
		if took := now - f.fullAt; t.number > f.afterLow && took < cmp.Or(f.within, time.Second) {
			f.within = took
		}
	case p.Remaining <= p.Limit/4:
		f.low, f.afterLow = p.Remaining, sent
	}
}
