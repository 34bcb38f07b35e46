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
	most   int64 // that there has ever been
}

func (t *trust) miss(now time.Duration) {
	if t.misses < maxMisses && now > t.missAt+missMemory {
		t.misses, t.missAt = 0, now
	}
	t.misses++
}

// weigh takes in a sample, and whether it shows a return.
func (t *trust) weigh(s sample, rose bool) {
	// A limit that never comes near to being free is a rate, on a bucket that holds less.
	if t.most = max(t.most, s.remaining+s.cost); rose && 2*t.most <= s.size {
		t.miss(s.at)
	}
}
