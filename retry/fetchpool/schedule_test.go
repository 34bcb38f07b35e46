package fetchpool

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Whatever happens, an item is never out twice within its delay, never asked of
// a source that lacks it, and never stranded: left alone, every one is dropped.
func TestNoItemIsLostOrStranded(t *testing.T) {
	type fetch struct {
		source int
		at     time.Duration
	}
	rapid.Check(t, func(t *rapid.T) {
		p, err := New[int, int](Config[int]{
			TimeoutThreshold: 1,
			SourceRetryDelay: rapid.SampledFrom([]time.Duration{time.Second, 30 * time.Second}).Draw(t, "delay"),
		})
		require.NoError(t, err)
		var (
			s            = &p.schedule
			now          time.Duration
			wanted       = map[int][]int{}
			out          = map[int]fetch{}
			keys, origin = rapid.IntRange(0, 15), rapid.IntRange(0, 2)
		)
		end := func(key int) {
			delete(wanted, key)
			delete(out, key)
		}
		drain := func(t *rapid.T) {
			for r, ok := s.next(now); ok; r, ok = s.next(now) {
				require.Contains(t, wanted[r.Key], r.Source)
				// A fetch also ends early when its source is dropped.
				if last, ok := out[r.Key]; ok && last.source == r.Source {
					require.GreaterOrEqual(t, now-last.at, s.ItemRetryDelay)
				}
				out[r.Key] = fetch{r.Source, now}
			}
			require.Greater(t, s.nextEvent(), now)
		}
		check := func(t *rapid.T) {
			for _, r := range p.Dropped() {
				require.Contains(t, wanted, r.Key)
				end(r.Key)
			}
			for key, f := range out {
				if s.sources[f.source] == nil {
					delete(out, key)
				}
			}
			require.ElementsMatch(t, slices.Collect(maps.Keys(wanted)), slices.Collect(maps.Keys(s.items)))
		}
		t.Repeat(map[string]func(*rapid.T){
			"": check,
			"push": func(t *rapid.T) {
				key, source := keys.Draw(t, "key"), origin.Draw(t, "source")
				require.NoError(t, s.push(key, source, 0, now))
				wanted[key] = append(wanted[key], source)
			},
			"drain": drain,
			"wait": func(t *rapid.T) {
				for range rapid.IntRange(1, 8).Draw(t, "minutes") {
					now += time.Minute
					drain(t)
				}
			},
			"done": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				s.answer(key, origin.Draw(t, "source"), now)
				s.remove(key, now)
				end(key)
			},
			"fail": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				s.fail(key, out[key].source, now)
				delete(out, key)
			},
		})

		for deadline := now + 24*time.Hour; len(s.items) > 0; drain(t) {
			now = max(now, s.nextEvent())
			require.Less(t, now, deadline, "an item is stranded")
		}
		check(t)
		require.Nil(t, s.waiting.Front())
		require.Zero(t, s.turns.Len())
		require.Len(t, s.sources, s.idle.Len(), "a source is kept for ever")
	})
}
