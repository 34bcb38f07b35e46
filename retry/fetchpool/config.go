package fetchpool

import (
	"cmp"
	"fmt"
	"time"
)

// Config holds a Pool's settings. The zero value is a good one.
type Config[C any] struct {
	// ItemRetryDelay is how long a fetch may go unanswered before the item is
	// handed out again. Zero means 90 s.
	ItemRetryDelay time.Duration
	// SourceRetryDelay is a source's first period of backoff. All 8 come to
	// about 40 times this. Zero means 30 s, and so 20 minutes.
	SourceRetryDelay time.Duration
	// BatchSize is the most that Batch returns. Zero means 100.
	BatchSize int
	// TimeoutThreshold is how many failed or unanswered fetches a source is
	// forgiven, in total. Zero means 30.
	TimeoutThreshold int
	// MaxItems caps the pool. Zero means 2,000,000.
	MaxItems int
	// Merge combines an item's context, a, with that of a later Push, b. It
	// runs under the pool's lock, so it must be pure. Nil keeps b.
	Merge func(a, b C) C
}

func (c Config[C]) validate() error {
	return cmp.Or(
		notNegative("ItemRetryDelay", c.ItemRetryDelay),
		notNegative("SourceRetryDelay", c.SourceRetryDelay),
		notNegative("BatchSize", c.BatchSize),
		notNegative("TimeoutThreshold", c.TimeoutThreshold),
		notNegative("MaxItems", c.MaxItems),
	)
}

func notNegative[N int | time.Duration](field string, n N) error {
	if n < 0 {
		return fmt.Errorf("fetchpool: Config.%s is %v: it must not be negative", field, n)
	}
	return nil
}

func (c Config[C]) withDefaults() Config[C] {
	c.ItemRetryDelay = cmp.Or(c.ItemRetryDelay, 90*time.Second)
	c.SourceRetryDelay = cmp.Or(c.SourceRetryDelay, 30*time.Second)
	c.BatchSize = cmp.Or(c.BatchSize, 100)
	c.TimeoutThreshold = cmp.Or(c.TimeoutThreshold, 30)
	c.MaxItems = cmp.Or(c.MaxItems, 2_000_000)
	if c.Merge == nil {
		c.Merge = func(_, b C) C { return b }
	}
	return c
}
