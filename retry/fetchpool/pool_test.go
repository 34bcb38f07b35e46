package fetchpool_test

import (
	"context"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hostpace/hostpace/retry/fetchpool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	config  = fetchpool.Config[int]
	pool    = fetchpool.Pool[int, string, int]
	request = fetchpool.Request[int, string, int]
)

const itemDelay = 90 * time.Second

// filled returns a pool of the keys below n, each on all the sources.
func filled(tb testing.TB, cfg config, n int, sources ...string) *pool {
	tb.Helper()
	p, err := fetchpool.New[int, string](cfg)
	require.NoError(tb, err)
	for key := range n {
		for _, s := range sources {
			if err := p.Push(key, s, 0); err != nil {
				tb.Fatal(err)
			}
		}
	}
	return p
}

// backOff fails just enough fetches to back off a pool's only source.
func backOff(tb testing.TB, p *pool) {
	tb.Helper()
	for range 31 {
		r, err := p.Next(context.Background())
		require.NoError(tb, err)
		p.Fail(r.Key, r.Source)
	}
}

func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func TestItems(t *testing.T) {
	bubble(t, "a second push adds its source and merges its context", func(t *testing.T) {
		p := filled(t, config{Merge: func(a, b int) int { return 10*a + b }}, 0)
		require.NoError(t, p.Push(7, "a", 1))
		require.NoError(t, p.Push(7, "b", 2))
		require.NoError(t, p.Push(7, "a", 3))
		assert.Equal(t, 1, p.Len())
		for _, source := range []string{"a", "b", "a", "b"} {
			assert.Equal(t, []request{{Key: 7, Source: source, Context: 123}}, p.Batch())
			time.Sleep(itemDelay)
		}
	})
	bubble(t, "without Merge the later context wins", func(t *testing.T) {
		p := filled(t, config{}, 1, "a")
		require.NoError(t, p.Push(0, "a", 5))
		assert.Equal(t, []request{{Source: "a", Context: 5}}, p.Batch())
	})
	bubble(t, "one is handed out once per delay, however often it is pushed", func(t *testing.T) {
		p := filled(t, config{}, 1, "a")
		require.Len(t, p.Batch(), 1)
		time.Sleep(itemDelay - 1)
		require.NoError(t, p.Push(0, "b", 0))
		assert.Empty(t, p.Batch())
		time.Sleep(time.Nanosecond)
		assert.Equal(t, []request{{Source: "b"}}, p.Batch())
	})
	bubble(t, "a batch has at most 100", func(t *testing.T) {
		p := filled(t, config{}, 250, "a")
		for _, size := range []int{100, 100, 50, 0} {
			assert.Len(t, p.Batch(), size)
		}
	})
	bubble(t, "retries do not starve the back of the pool", func(t *testing.T) {
		p := filled(t, config{TimeoutThreshold: math.MaxInt}, 1000, "a")
		seen := map[int]int{}
		for range 20 {
			for _, r := range p.Batch() {
				seen[r.Key]++
			}
			time.Sleep(itemDelay)
		}
		for key := range 1000 {
			require.Equal(t, 2, seen[key], "key %d", key)
		}
	})
	bubble(t, "a large source does not starve a small one", func(t *testing.T) {
		p := filled(t, config{}, 1000, "large")
		require.NoError(t, p.Push(-1, "small", 0))
		assert.Contains(t, p.Batch(), request{Key: -1, Source: "small"})
	})
	bubble(t, "Done and Remove end one, and ignore a stranger", func(t *testing.T) {
		p := filled(t, config{}, 3, "a")
		p.Remove(0)
		require.Len(t, p.Batch(), 2)
		p.Done(1, "a")
		p.Done(2, "someone else")
		p.Done(9, "a")
		p.Fail(9, "a")
		p.Remove(9)
		time.Sleep(itemDelay)
		assert.Empty(t, p.Batch())
		assert.Zero(t, p.Len())
	})
	bubble(t, "a failed one moves on at once, and rests when all its sources have failed", func(t *testing.T) {
		p := filled(t, config{}, 1, "a", "b")
		for _, source := range []string{"a", "b"} {
			require.Equal(t, []request{{Source: source}}, p.Batch())
			p.Fail(0, source)
		}
		assert.Empty(t, p.Batch())
		time.Sleep(itemDelay)
		assert.Equal(t, []request{{Source: "a"}}, p.Batch())
	})
	bubble(t, "a late failure does not end a later fetch", func(t *testing.T) {
		p := filled(t, config{}, 1, "a", "b")
		p.Batch()
		time.Sleep(itemDelay)
		require.Equal(t, []request{{Source: "b"}}, p.Batch())
		p.Fail(0, "a")
		assert.Empty(t, p.Batch())
	})
}

func TestSources(t *testing.T) {
	bubble(t, "30 timeouts are forgiven and 31 are not, whatever succeeds between", func(t *testing.T) {
		p := filled(t, config{}, 30, "a")
		p.Batch()
		time.Sleep(itemDelay)
		require.Len(t, p.Batch(), 30)
		for key := 1; key < 30; key++ {
			p.Done(key, "a")
		}
		time.Sleep(itemDelay)
		assert.Empty(t, p.Batch())
	})
	bubble(t, "one that is backed off is passed over", func(t *testing.T) {
		p := filled(t, config{}, 100, "a")
		backOff(t, p)
		require.NoError(t, p.Push(99, "b", 0))
		assert.Equal(t, []request{{Key: 99, Source: "b"}}, p.Batch())
	})
	bubble(t, "an answered probe restores one and clears its count", func(t *testing.T) {
		p := filled(t, config{}, 1000, "a")
		backOff(t, p)
		time.Sleep(36 * time.Second)
		probes := p.Batch()
		require.Len(t, probes, 10)
		p.Done(probes[3].Key, "a")
		for _, r := range p.Batch()[:30] {
			p.Fail(r.Key, r.Source)
		}
		assert.Len(t, p.Batch(), 100)
	})
	bubble(t, "an answer from before the backoff, or from elsewhere, restores nothing", func(t *testing.T) {
		p := filled(t, config{}, 1000, "a")
		early, err := p.Next(t.Context())
		require.NoError(t, err)
		backOff(t, p)
		p.Done(early.Key, "a")
		require.Empty(t, p.Batch())

		time.Sleep(36 * time.Second)
		p.Done(p.Batch()[0].Key, "b")
		assert.Len(t, p.Batch(), 1, "only the lost probe is replaced")
	})
	bubble(t, "a backoff outlasts the source's items, but not for ever", func(t *testing.T) {
		p := filled(t, config{SourceRetryDelay: 24 * time.Hour}, 31, "a")
		backOff(t, p)
		for key := range 31 {
			p.Remove(key)
		}
		require.NoError(t, p.Push(0, "a", 0))
		assert.Empty(t, p.Batch())

		p.Remove(0)
		time.Sleep(time.Hour)
		require.NoError(t, p.Push(0, "a", 0))
		assert.Len(t, p.Batch(), 1)
	})
	bubble(t, "no ninth round goes while the last probes are awaited", func(t *testing.T) {
		p := filled(t, config{SourceRetryDelay: time.Second, ItemRetryDelay: time.Hour}, 1000, "a")
		backOff(t, p)
		probes := 0
		for range 600 {
			probes += len(p.Batch())
			time.Sleep(time.Second)
		}
		assert.Equal(t, 80, probes)
	})
	bubble(t, "a silent one gets 8 rounds of 10 probes in about 20 minutes, and is dropped", func(t *testing.T) {
		p := filled(t, config{}, 100, "dead")
		require.Len(t, p.Batch(), 100)
		time.Sleep(itemDelay)

		start := time.Now()
		last, period, rounds := start, 29*time.Second, 0
		for ; p.Len() > 0; time.Sleep(time.Second) {
			require.Less(t, time.Since(start), time.Hour)
			if probes := p.Batch(); len(probes) > 0 {
				assert.Len(t, probes, 10)
				assert.Greater(t, time.Since(last), period, "periods grow from 30 s")
				last, period, rounds = time.Now(), time.Since(last), rounds+1
			}
		}
		assert.Equal(t, 8, rounds)
		assert.InDelta(t, 20, last.Sub(start).Minutes(), 2.5)
		assert.Len(t, p.Dropped(), 100)
		assert.Empty(t, p.Dropped(), "each is reported once")

		require.NoError(t, p.Push(0, "dead", 0))
		assert.Len(t, p.Batch(), 1, "pushed again, it starts afresh")
	})
}

func TestNext(t *testing.T) {
	bubble(t, "waits for a push, then for the retry delay", func(t *testing.T) {
		p, start := filled(t, config{}, 0), time.Now()
		time.AfterFunc(time.Minute, func() { assert.NoError(t, p.Push(1, "a", 0)) })
		for _, at := range []time.Duration{time.Minute, time.Minute + itemDelay} {
			r, err := p.Next(t.Context())
			require.NoError(t, err)
			assert.Equal(t, request{Key: 1, Source: "a"}, r)
			assert.Equal(t, at, time.Since(start))
		}
	})
	bubble(t, "takes nothing for a dead context", func(t *testing.T) {
		p := filled(t, config{}, 1, "a")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := p.Next(ctx)
		require.ErrorIs(t, err, context.Canceled)
		assert.Len(t, p.Batch(), 1)
	})
	bubble(t, "tells workers of each item once, fetched or dropped", func(t *testing.T) {
		p := filled(t, config{}, 500, "dead")
		for key := range 200 {
			require.NoError(t, p.Push(key, "live", 0))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var ends [500][]string
		var workers sync.WaitGroup
		for range 8 {
			workers.Go(func() {
				for {
					switch r, err := p.Next(ctx); {
					case ctx.Err() != nil:
						return
					case err != nil:
						assert.ErrorIs(t, err, fetchpool.ErrNoSource)
						ends[r.Key] = append(ends[r.Key], "dropped")
					case r.Source == "live":
						p.Done(r.Key, r.Source)
						ends[r.Key] = append(ends[r.Key], "fetched")
					default:
						p.Fail(r.Key, r.Source)
					}
				}
			})
		}
		workers.Wait()
		for key, end := range ends {
			want := "dropped"
			if key < 200 {
				want = "fetched"
			}
			require.Equal(t, []string{want}, end, "key %d", key)
		}
	})
}

func TestAFullPoolRefusesOnlyNewItems(t *testing.T) {
	p := filled(t, config{MaxItems: 2}, 2, "a")
	err := p.Push(2, "a", 0)
	require.ErrorIs(t, err, fetchpool.ErrFull)
	require.ErrorContains(t, err, "MaxItems is 2")
	require.NoError(t, p.Push(1, "b", 0))
	p.Remove(0)
	require.NoError(t, p.Push(2, "a", 0))
}

func TestAnItemHasAtMostAThousandSources(t *testing.T) {
	p, err := fetchpool.New[int, int](config{})
	require.NoError(t, err)
	for source := range 1000 {
		require.NoError(t, p.Push(0, source, 0))
	}
	require.ErrorIs(t, p.Push(0, 1000, 0), fetchpool.ErrFull)
	require.NoError(t, p.Push(0, 999, 0))
}

func TestAPanicInMergeLeavesThePoolUsable(t *testing.T) {
	p := filled(t, config{Merge: func(_, _ int) int { panic("merge") }}, 1, "a")
	assert.Panics(t, func() { _ = p.Push(0, "b", 0) })
	assert.Equal(t, []request{{Source: "a"}}, p.Batch())
}

func TestABadConfigNamesItsField(t *testing.T) {
	for field, cfg := range map[string]config{
		"ItemRetryDelay":   {ItemRetryDelay: -1},
		"SourceRetryDelay": {SourceRetryDelay: -1},
		"BatchSize":        {BatchSize: -1},
		"TimeoutThreshold": {TimeoutThreshold: -1},
		"MaxItems":         {MaxItems: -1},
	} {
		_, err := fetchpool.New[int, string](cfg)
		assert.ErrorContains(t, err, "Config."+field)
	}
}

func TestAnItemGoesAtOnceToItsOtherSourceWhenOneIsDroppedMidFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := filled(t, config{ItemRetryDelay: 24 * time.Hour}, 1000, "dead")
		unanswered, err := p.Next(t.Context())
		require.NoError(t, err)
		require.NoError(t, p.Push(unanswered.Key, "other", 0))

		began := time.Now()
		for p.Len() > 1 {
			r, err := p.Next(t.Context())
			require.NoError(t, err)
			p.Fail(r.Key, r.Source)
		}
		require.Less(t, time.Since(began), time.Hour)
		assert.Equal(t, []request{{Key: unanswered.Key, Source: "other"}}, p.Batch())
	})
}
