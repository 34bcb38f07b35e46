package quota

import "time"

const (
	// A quota is given up after maxMisses within missMemory.
	maxMisses  = 3
	missMemory = 30 * time.Second
)

// trust is the evidence that a quota's headers are no guide to its limit. It matters only for
// a window of a second or two, whose reset is mostly rounding. Refusals teach that limit better.
type trust struct {
	misses int // times since missAt that the headers have proved wrong
	missAt time.Duration
	most   int64         // that there has ever been
	since  time.Duration // of the first sample
}

func (t *trust) miss(now time.Duration) {
	if t.misses < maxMisses && now > t.missAt+missMemory {
		t.misses, t.missAt = 0, now
	}
	t.misses++
}

// refusedWhenDue takes in the refusal of a request that had waited past the reset. A rival may have
// got there first. But if the quota has given under one request a second for a minute, waiting for its resets does not pay.
func (t *trust) refusedWhenDue(s sample) {
	if age, returned := s.at-t.since, (s.supply-t.most)/s.cost; age > time.Minute && time.Duration(returned)*time.Second < age {
		t.miss(s.at)
	}
}

// weigh takes in a sample, and whether it shows a return.
func (t *trust) weigh(s sample, rose bool) {
	if t.most == 0 {
		t.since = s.at
	}
	// A limit that never comes near to being free is a rate, on a bucket that holds less.
	if t.most = max(t.most, s.remaining+s.cost); rose && 2*t.most <= s.size {
		t.miss(s.at)
	}
}
