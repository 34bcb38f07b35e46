package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/hostpace/hostpace/limiter"
)

// maxEarlier is how many checkpoints one end may fall behind the other, by a
// restore from backup, before the replication has to start from the beginning.
const maxEarlier = 50

const (
	// witnessesEach stand for a read or a write. One would not do, since a later edit of a document brings its lost revision back.
	witnessesEach = 10
	// maxWitnesses are asked about in one request.
	maxWitnesses = 1000
)

// witnesses are some revisions of each read and each write since the last
// checkpoint. An end that lacks one has been restored from a backup.
type witnesses struct{ read, written []ref }

func someOf(refs []ref) []ref { return refs[:min(witnessesEach, len(refs))] }

var errReplaced = errors.New("it has lost what it had: the database was recreated or restored, " +
	"or the same replication is running twice; run again to copy what is missing")

// A checkpoint says that the target has all of the source up to Seq, but for
// Failed. It is believed only while both ends remember it.
type checkpoint struct {
	Rev     string   `json:"_rev,omitempty"`
	Token   string   `json:"token"`
	Earlier []string `json:"earlier"` // tokens, newest first
	Seq     seq      `json:"seq"`
	Failed  []ref    `json:"failed"`
	Marked  bool     `json:"marked,omitempty"` // it counts only beside its marker; see saveTo
}

// includes reports whether c is other, or came after it.
func (c checkpoint) includes(other checkpoint) bool {
	return other.Token != "" && (c.Token == other.Token || slices.Contains(c.Earlier, other.Token))
}

// checkpoints keeps a replication's checkpoint in _local on both ends.
type checkpoints struct {
	source, target database
	path, marker   string
	markerRevs     map[string]string // by database, for servers that check revisions in _local
	unfinished     bool              // a save has begun, and has not read its markers back
	last           checkpoint        // the latest that both ends have
}

// openCheckpoints finds where to continue. A replication shares its checkpoints
// only with earlier runs of the same identity.
func openCheckpoints(ctx context.Context, source, target database, identity []string, start seq) (*checkpoints, error) {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", identity))
	path := fmt.Sprintf("/_local/hostpace-%x", digest[:16])
	c := &checkpoints{source: source, target: target, path: path, marker: path + "-marker", markerRevs: map[string]string{}}

	onSource, err := c.readBelieved(ctx, source)
	if err != nil {
		return nil, err
	}
	onTarget, err := c.readBelieved(ctx, target)
	if err != nil {
		return nil, err
	}
	switch {
	case onTarget.includes(onSource):
		c.last = onSource
	case onSource.includes(onTarget):
		c.last = onTarget
	default:
		// Write to both ends before copying, so that save notices if one is replaced.
		err = c.save(ctx, start, nil, witnesses{})
	}
	return c, err
}

// readBelieved passes over a checkpoint that has no marker to vouch for it.
func (c *checkpoints) readBelieved(ctx context.Context, db database) (checkpoint, error) {
	stored, err := db.readCheckpoint(ctx, c.path)
	if err != nil {
		return stored, err
	}
	marker, err := c.readMarker(ctx, db)
	if stored.Marked && !marker.includes(stored) {
		return checkpoint{}, err
	}
	return stored, err
}

func (c *checkpoints) readMarker(ctx context.Context, db database) (checkpoint, error) {
	marker, err := db.readCheckpoint(ctx, c.marker)
	c.markerRevs[db.url] = marker.Rev
	return marker, err
}

// verify returns an error if an end no longer has the last checkpoint.
func (c *checkpoints) verify(ctx context.Context, db database) error {
	stored, err := c.readBelieved(ctx, db)
	if err == nil && !stored.includes(c.last) {
		return fmt.Errorf("%s: %w", db.endpoint, errReplaced)
	}
	return err
}

// save writes a checkpoint to each end that still has the last one, and
// its witnesses. Stopped between the two, it leaves the last one standing.
func (c *checkpoints) save(ctx context.Context, at seq, failed []ref, w witnesses) error {
	// Go ahead of the job's queued bulk calls. Writing twice does no harm.
	ctx = limiter.WithReplay(limiter.WithPriority(ctx))

	next := checkpoint{Token: rand.Text(), Seq: at, Failed: failed, Marked: true}
	if c.last.Token != "" {
		next.Earlier = append([]string{c.last.Token}, c.last.Earlier[:min(len(c.last.Earlier), maxEarlier-1)]...)
	}
	if c.unfinished && c.last.Token != "" { // a new marker would hide what that one missed
		for _, db := range []database{c.target, c.source} {
			if err := c.verify(ctx, db); err != nil {
				return err
			}
		}
	}
	c.unfinished = true
	if err := c.saveTo(ctx, c.target, next, w.written); err != nil {
		return err
	}
	if err := c.saveTo(ctx, c.source, next, w.read); err != nil {
		return err
	}
	c.last, c.unfinished = next, false
	return nil
}

// saveTo writes a marker, checks for the last checkpoint, writes the next, and
// reads the marker back. CouchDB has no conditional write in _local, so the
// database could be replaced just after the check, and be given a checkpoint for
// documents that it lacks. It would then lack the marker too. A backup may have
// the last checkpoint and lack later writes, which only their witnesses show.
func (c *checkpoints) saveTo(ctx context.Context, db database, next checkpoint, expected []ref) error {
	marker := checkpoint{Rev: c.markerRevs[db.url], Token: next.Token, Earlier: next.Earlier}
	if err := db.writeCheckpoint(ctx, c.marker, marker); err != nil {
		return err
	}
	stored, err := db.readCheckpoint(ctx, c.path)
	if err != nil {
		return err
	}
	if c.last.Token != "" && !stored.includes(c.last) {
		return fmt.Errorf("%s: %w", db.endpoint, errReplaced)
	}
	for some := range slices.Chunk(expected, maxWitnesses) {
		if lost, err := db.hasLost(ctx, some); err != nil || lost {
			return cmp.Or(err, fmt.Errorf("%s: %w", db.endpoint, errReplaced))
		}
	}
	next.Rev = stored.Rev
	if err := db.writeCheckpoint(ctx, c.path, next); err != nil {
		return err
	}
	marker, err = c.readMarker(ctx, db)
	if err == nil && marker.Token != next.Token {
		return fmt.Errorf("%s: %w", db.endpoint, errReplaced)
	}
	return err
}

func (db database) readCheckpoint(ctx context.Context, path string) (stored checkpoint, err error) {
	err = db.call(ctx, request{method: http.MethodGet, path: path}, nil, &stored)
	if hasStatus(err, http.StatusNotFound) {
		return checkpoint{}, nil
	}
	return stored, err
}

func (db database) writeCheckpoint(ctx context.Context, path string, c checkpoint) error {
	err := db.call(ctx, request{method: http.MethodPut, path: path}, c, new(any))
	if hasStatus(err, http.StatusUnauthorized, http.StatusForbidden) {
		return fmt.Errorf("%w (if it is read-only, use -checkpoint 0)", err)
	}
	return err
}
