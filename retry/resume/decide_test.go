package resume_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/retry/resume"
)

// Histories.
const (
	w = iota + 1
	x
	y
	z
)

func oneHistory(high, purge uint64) resume.Source {
	return resume.Source{Failovers: []resume.Failover{{History: y}}, High: high, Purge: purge}
}

func failedOverTwice(purge uint64) resume.Source {
	log := []resume.Failover{{History: y, Seq: 900}, {History: x, Seq: 500}, {History: w}}
	return resume.Source{Failovers: log, High: 1000, Purge: purge}
}

func at(history, seq, snapStart, snapEnd, purgeSeen uint64) resume.Checkpoint {
	return resume.Checkpoint{History: history, Seq: seq, SnapStart: snapStart, SnapEnd: snapEnd, PurgeSeen: purgeSeen}
}

func TestResumes(t *testing.T) {
	for name, c := range map[string]struct {
		source     resume.Source
		from, next resume.Checkpoint
	}{
		"from nothing":                      {failedOverTwice(300), resume.Checkpoint{}, at(y, 0, 0, 0, 300)},
		"from 0, in any history":            {failedOverTwice(300), at(z, 0, 0, 70, 0), at(y, 0, 0, 0, 300)},
		"late in a large snapshot":          {oneHistory(1e6, 1e5), at(y, 9e5, 0, 1e6, 0), at(y, 9e5, 0, 1e6, 1e5)},
		"exactly at the purge":              {failedOverTwice(300), at(y, 300, 0, 950, 0), at(y, 300, 0, 950, 300)},
		"below a purge it began after":      {failedOverTwice(300), at(y, 200, 0, 950, 300), at(y, 200, 0, 950, 300)},
		"in a snapshot before the failover": {failedOverTwice(0), at(w, 450, 400, 500, 0), at(y, 450, 400, 500, 0)},
		"when none of a snapshot was read":  {failedOverTwice(0), at(w, 450, 450, 550, 0), at(y, 450, 450, 450, 0)},
	} {
		t.Run(name, func(t *testing.T) {
			d, err := resume.Decide(c.from, c.source)
			require.NoError(t, err)
			assert.Equal(t, resume.Decision{Next: c.next}, d)
		})
	}
}

func TestRollsBack(t *testing.T) {
	for name, c := range map[string]struct {
		source resume.Source
		from   resume.Checkpoint
		to     uint64
	}{
		"when a purged delete would be missed":  {oneHistory(5, 4), at(y, 2, 0, 5, 0), 0},
		"from just below the purge":             {failedOverTwice(300), at(y, 299, 299, 299, 0), 0},
		"when the purge has moved on":           {failedOverTwice(300), at(y, 200, 0, 950, 250), 0},
		"from an unknown history":               {failedOverTwice(0), at(z, 100, 100, 100, 0), 0},
		"to the failover":                       {failedOverTwice(0), at(w, 650, 600, 700, 0), 500},
		"to the start of a snapshot it split":   {failedOverTwice(0), at(w, 480, 450, 550, 0), 450},
		"to the failover from a whole snapshot": {failedOverTwice(0), at(w, 550, 450, 550, 0), 500},
		"to High from beyond it":                {failedOverTwice(0), at(y, 1200, 1200, 1200, 0), 1000},
		"to 0 rather than below the purge":      {failedOverTwice(450), at(w, 520, 400, 600, 0), 0},
		"to 0 even if it has seen that purge":   {failedOverTwice(450), at(w, 520, 400, 600, 450), 0},
	} {
		t.Run(name, func(t *testing.T) {
			d, err := resume.Decide(c.from, c.source)
			require.NoError(t, err)
			assert.Equal(t, resume.Decision{Rollback: true, Next: at(y, c.to, c.to, c.to, c.source.Purge)}, d)
		})
	}
}

func TestNonsenseIsAnErrorThatNamesIt(t *testing.T) {
	for want, c := range map[string]struct {
		source resume.Source
		from   resume.Checkpoint
	}{
		"Seq 1 is outside":   {source: oneHistory(9, 0), from: at(y, 1, 2, 3, 0)},
		"Seq 4 is outside":   {source: oneHistory(9, 0), from: at(y, 4, 2, 3, 0)},
		"Failovers is empty": {},
		"past its High":      {source: resume.Source{Failovers: []resume.Failover{{History: y, Seq: 5}}, High: 4}},
		"not newest first":   {source: resume.Source{Failovers: []resume.Failover{{History: w}, {History: x, Seq: 5}}, High: 9}},
	} {
		_, err := resume.Decide(c.from, c.source)
		assert.ErrorContains(t, err, want)
	}
}
