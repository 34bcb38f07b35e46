package adapt

const traceMarks = 48

// mark says that n cost had been accepted before the time at.
type mark struct{ at, n float64 }

// trace is the history of accepted cost by send time: dense for the recent
// past, and ever coarser before it. A call counts as accepted until refused.
type trace struct {
	marks [traceMarks]mark
	len   int
	lost  float64 // cost refused
}

func (t *trace) add(at, sent float64) {
	if t.len > 0 && t.marks[t.len-1].at >= at {
		return
	}
	if t.len == traceMarks {
		t.thin(at)
	}
	t.marks[t.len] = mark{at, sent - t.lost}
	t.len++
}

// thin keeps marks whose ages differ by a ratio, widened until there is room.
func (t *trace) thin(now float64) {
	for ratio := 0.8; t.len > traceMarks*3/4; ratio *= 0.9 {
		kept := 1
		for i := 1; i < t.len; i++ {
			if i == t.len-1 || now-t.marks[i+1].at < ratio*(now-t.marks[kept-1].at) {
				t.marks[kept] = t.marks[i]
				kept++
			}
		}
		t.len = kept
	}
}

func (t *trace) refuse(at, cost float64) {
	t.lost += cost
	for i := t.len - 1; i >= 0 && t.marks[i].at > at; i-- {
		t.marks[i].n -= cost
	}
}

// fill is the level at end of a bucket that drains at rate.
func (t *trace) fill(end mark, rate float64) (level float64) {
	for _, m := range t.marks[:t.len] {
		if m.at <= end.at {
			level = max(level, end.n-m.n-rate*(end.at-m.at))
		}
	}
	return level
}

// leastRate is the slowest that a bucket of this burst can drain, and yet have
// accepted all that it did from since to end.
func (t *trace) leastRate(since float64, end mark, burst float64) (rate float64) {
	for _, m := range t.marks[:t.len] {
		if m.at >= since && m.at < end.at {
			rate = max(rate, (end.n-m.n-burst+0.5)/(end.at-m.at))
		}
	}
	return rate
}
