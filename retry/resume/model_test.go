package resume_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/retry/resume"
)

type rule func(resume.Checkpoint, resume.Source) (resume.Decision, error)

// A change writes a value that no other change has, or deletes if that is 0.
type change struct {
	seq        uint64
	key, value int
}

// A store holds the latest change of each key.
type store map[int]change

func (s store) live() store {
	live := maps.Clone(s)
	maps.DeleteFunc(live, func(_ int, c change) bool { return c.value == 0 })
	return live
}

// A world is a source that writes, purges and fails over, and its replica.
type world struct {
	source  resume.Source
	changes []change // the source's present history; changes[i].seq is i+1

	replica    store
	checkpoint resume.Checkpoint
}

func (m *world) sourceAt(seq uint64) store {
	s := store{}
	for _, c := range m.changes[:seq] {
		s[c.key] = c
	}
	return s
}

func (m *world) write(key, value int) {
	m.source.High++
	m.changes = append(m.changes, change{m.source.High, key, value})
}

// failOver promotes a copy of the source that has only the changes up to seq.
func (m *world) failOver(history, seq uint64) {
	m.changes, m.source.High = m.changes[:seq], seq
	log := slices.DeleteFunc(m.source.Failovers, func(f resume.Failover) bool { return f.Seq > seq })
	m.source.Failovers = slices.Insert(log, 0, resume.Failover{History: history, Seq: seq})
}

// stream connects the replica, and drops the stream after limit changes.
func (m *world) stream(t *testing.T, decide rule, limit int) {
	d, err := decide(m.checkpoint, m.source)
	require.NoError(t, err)
	cp := &m.checkpoint
	*cp = d.Next
	if d.Rollback {
		then := m.sourceAt(cp.Seq)
		for key, c := range m.replica {
			if c.seq > cp.Seq {
				m.replica[key] = then[key]
			}
		}
	}

	if cp.Seq == cp.SnapEnd {
		cp.SnapStart = cp.Seq
	}
	cp.SnapEnd = m.source.High
	latest := m.sourceAt(m.source.High)
	for _, c := range m.changes[cp.Seq:] {
		if purged := c.value == 0 && c.seq <= m.source.Purge; purged || latest[c.key] != c {
			continue
		}
		if limit--; limit < 0 {
			return
		}
		m.replica[c.key], cp.Seq = c, c.seq
	}
	cp.Seq = cp.SnapEnd
}

// converges plays one seed, and reports whether the replica equalled the source
// each time that it had caught up.
func converges(t *testing.T, decide rule, seed uint64) bool {
	r := rand.New(rand.NewPCG(seed, 0))
	m := world{source: oneHistory(0, 0), replica: store{}}
	sincePurge := func() uint64 { return m.source.Purge + r.Uint64N(m.source.High-m.source.Purge+1) }
	for step := 1; step <= 200; step++ {
		switch n := r.IntN(100); {
		case n < 45:
			m.write(r.IntN(10), step)
		case n < 65:
			m.write(r.IntN(10), 0)
		case n < 70:
			m.source.Purge = sincePurge()
		case n < 76:
			m.failOver(uint64(z+step), sincePurge())
		case n < 94:
			m.stream(t, decide, r.IntN(5))
		default:
			m.stream(t, decide, len(m.changes))
			if !maps.Equal(m.replica.live(), m.sourceAt(m.source.High).live()) {
				return false
			}
		}
	}
	return true
}

const seeds = 1000

func TestTheReplicaAlwaysEndsEqualToTheSource(t *testing.T) {
	for seed := range uint64(seeds) {
		require.True(t, converges(t, resume.Decide, seed), "seed %d", seed)
	}
}

func TestTheModelCatchesAWeakenedRule(t *testing.T) {
	// Each hides from Decide the fact that one of its tests depends on.
	for name, hide := range map[string]func(*resume.Checkpoint, *resume.Source){
		"no purge test":           func(_ *resume.Checkpoint, s *resume.Source) { s.Purge = 0 },
		"no purge test on resume": func(c *resume.Checkpoint, s *resume.Source) { c.PurgeSeen = s.Purge },
		"no history test":         func(c *resume.Checkpoint, s *resume.Source) { c.History = s.Failovers[0].History },
		"no snapshot test":        func(c *resume.Checkpoint, _ *resume.Source) { c.SnapStart, c.SnapEnd = c.Seq, c.Seq },
	} {
		weakened := func(c resume.Checkpoint, s resume.Source) (resume.Decision, error) {
			hide(&c, &s)
			return resume.Decide(c, s)
		}
		caught := false
		for seed := uint64(0); seed < seeds && !caught; seed++ {
			caught = !converges(t, weakened, seed)
		}
		assert.True(t, caught, name)
	}
}
