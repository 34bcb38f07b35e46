package meter

import (
	"math"
	"sort"
	"time"
)

// exactEntries is how many admissions a log keeps one by one. Beyond that, those
// in the same 1/exactEntries of the period count as the latest of them, which
// bounds the memory and errs on the safe side.
const exactEntries = 4096

// A log holds the admissions of the last period, oldest first.
type log struct {
	entries []entry
	oldest  int   // entries before this one have expired
	expired int64 // their cost
	total   int64
}

type entry struct {
	at    time.Duration
	total int64 // the log's total up to and including this entry
}

func (l *log) add(now time.Duration, cost int64, period time.Duration) {
	l.total += cost
	n, slice := len(l.entries), period/exactEntries+1
	if n-l.oldest >= exactEntries && l.entries[n-1].at/slice == now/slice {
		l.entries = l.entries[:n-1]
	}
	l.entries = append(l.entries, entry{now, l.total})
}

// expire forgets what was admitted at or before cutoff.
func (l *log) expire(cutoff time.Duration) {
	for ; l.oldest < len(l.entries) && l.entries[l.oldest].at <= cutoff; l.oldest++ {
		l.expired = l.entries[l.oldest].total
	}
	if l.oldest > len(l.entries)/2 {
		l.entries = l.entries[:copy(l.entries, l.entries[l.oldest:])]
		l.oldest = 0
	}
}

// roomAt returns when cost, at most the ceiling, fits under it.
func (l *log) roomAt(cost, ceiling int64, period time.Duration) time.Duration {
	mustExpire := l.total + cost - ceiling
	if mustExpire <= l.expired {
		return math.MinInt64
	}
	live := l.entries[l.oldest:]
	i := sort.Search(len(live), func(i int) bool { return live[i].total >= mustExpire })
	return live[i].at + period
}
