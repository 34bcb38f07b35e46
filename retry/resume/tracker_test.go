package resume_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hostpace/hostpace/retry/resume"
)

func TestSafeIsTheEndOfTheFinishedPrefix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			tracker  resume.Tracker[int]
			dones    []func()
			finished []bool
		)
		begin := func(*rapid.T) {
			dones, finished = append(dones, tracker.Begin(len(dones)+1)), append(finished, false)
		}
		begin(t)
		t.Repeat(map[string]func(*rapid.T){
			"begin": begin,
			"finish, perhaps again": func(t *rapid.T) {
				i := rapid.IntRange(0, len(dones)-1).Draw(t, "i")
				dones[i]()
				finished[i] = true
			},
			"": func(t *rapid.T) {
				want := slices.Index(append(finished, false), false)
				pos, ok := tracker.Safe()
				require.Equal(t, want, pos)
				require.Equal(t, want > 0, ok)
			},
		})
	})
}

func TestParallelWorkersReachTheEnd(t *testing.T) {
	var tracker resume.Tracker[int]
	var workers sync.WaitGroup
	for pos := range 1000 {
		workers.Go(tracker.Begin(pos))
	}
	workers.Wait()
	pos, _ := tracker.Safe()
	assert.Equal(t, 999, pos)
}

func TestWorkThatIsStuckDoesNotPinTheWorkAfterIt(t *testing.T) {
	type position [64]byte
	var tracker resume.Tracker[*position]
	stuck := tracker.Begin(nil)
	passed, last := new(position), new(position)
	tracker.Begin(passed)()
	tracker.Begin(last)()

	ref := weak.Make(passed)
	runtime.GC()
	assert.Nil(t, ref.Value())

	stuck()
	pos, _ := tracker.Safe()
	assert.Same(t, last, pos)
}
