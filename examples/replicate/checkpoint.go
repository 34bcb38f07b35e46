package main

import (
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

var errReplaced = errors.New("its checkpoint has gone: the database was recreated or restored, " +
	"or the same replication is running twice; run again to copy what is missing")

// A checkpoint says that the target has all of the source up to Seq, but for
// Failed. It is believed only while both ends remember it.
type checkpoint struct {
	Rev     string   `json:"_rev,omitempty"`
	Token   string   `json:"token"`
	Earlier []string `json:"earlier"` // tokens, newest first
	Seq     seq      `json:"seq"`
	Failed  []ref    `json:"failed"`
}

// includes reports whether c is other, or came after it.
func (c checkpoint) includes(other checkpoint) bool {
	return other.Token != "" && (c.Token == other.Token || slices.Contains(c.Earlier, other.Token))
}

// checkpoints keeps a replication's checkpoint in _local on both ends.
type checkpoints struct {
	source, target database
	path           string
	last           checkpoint // the latest that both ends have
}

// openCheckpoints finds where to continue. A replication shares its checkpoints
// only with earlier runs of the same identity.
func openCheckpoints(ctx context.Context, source, target database, identity []string, start seq) (*checkpoints, error) {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", identity))
	c := &checkpoints{source: source, target: target, path: fmt.Sprintf("/_local/hostpace-%x", digest[:16])}

	onSource, err := c.read(ctx, source)
	if err != nil {
		return nil, err
	}
	onTarget, err := c.read(ctx, target)
	if err != nil {
		return nil, err
	}
	switch {
	case onTarget.includes(onSource):
		c.last = onSource
	case onSource.includes(onTarget):
		c.last = onTarget
	default:
		// Mark both ends before copying, so that save notices if one is replaced.
		err = c.save(ctx, start, nil)
	}
	return c, err
}

func (c *checkpoints) read(ctx context.Context, db database) (stored checkpoint, err error) {
	err = db.call(ctx, request{method: http.MethodGet, path: c.path}, nil, &stored)
	if hasStatus(err, http.StatusNotFound) {
		return checkpoint{}, nil
	}
	return stored, err
}

// save writes a checkpoint to each end that still has the last one. Stopped
// between the two, it leaves the last one standing.
func (c *checkpoints) save(ctx context.Context, at seq, failed []ref) error {
	// Go ahead of the job's queued bulk calls. Writing twice does no harm.
	ctx = limiter.WithReplay(limiter.WithPriority(ctx))

	next := checkpoint{Token: rand.Text(), Seq: at, Failed: failed}
	if c.last.Token != "" {
		next.Earlier = append([]string{c.last.Token}, c.last.Earlier[:min(len(c.last.Earlier), maxEarlier-1)]...)
	}
	for _, db := range []database{c.target, c.source} {
		stored, err := c.read(ctx, db)
		if err != nil {
			return err
		}
		if c.last.Token != "" && !stored.includes(c.last) {
			return fmt.Errorf("%s: %w", db.endpoint, errReplaced)
		}
		next.Rev = stored.Rev
		err = db.call(ctx, request{method: http.MethodPut, path: c.path}, next, new(any))
		if hasStatus(err, http.StatusUnauthorized, http.StatusForbidden) {
			return fmt.Errorf("%w (if it is read-only, use -checkpoint 0)", err)
		} else if err != nil {
			return err
		}
	}
	c.last = next
	return nil
}
