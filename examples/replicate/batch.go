package main

import (
	"context"
	"errors"
	"net/http"
	"os"

	"github.com/hostpace/hostpace/limiter"
)

// maxBulkBytes bounds one _bulk_docs, and so the attachments that a worker holds.
const maxBulkBytes = 4 << 20

// A batch copies some revisions from a source to a target. An error ends the
// replication; what concerns one revision alone goes into failed instead.
type batch struct {
	source, target database
	copied         int
	failed         failures
	witnesses      []ref // some revisions of each write, by which to tell if the target loses it
}

func (b *batch) copy(ctx context.Context, leaves []ref) error {
	missing, err := b.target.missing(ctx, leaves)
	if err != nil {
		return err
	}
	// Attachments are left for later, since nothing yet says how large they are.
	revisions, err := b.source.bulkGet(ctx, missing, false, b.failed)
	if err != nil {
		return err
	}
	for len(revisions) > 0 {
		n, size := 1, revisions[0].fullSize
		for ; n < len(revisions) && size+revisions[n].fullSize <= maxBulkBytes; n++ {
			size += revisions[n].fullSize
		}
		if size > maxBulkBytes {
			err = b.copyAlone(ctx, revisions[0].ref)
		} else {
			err = b.copyTogether(ctx, revisions[:n])
		}
		if err != nil {
			return err
		}
		revisions = revisions[n:]
	}
	return nil
}

func (b *batch) copyTogether(ctx context.Context, revisions []revision) error {
	var whole []revision
	var partial []ref
	for _, r := range revisions {
		if r.stubs {
			partial = append(partial, r.ref)
		} else {
			whole = append(whole, r)
		}
	}
	// Behind the other workers' first reads, this one would leave the target idle.
	completed, err := b.source.bulkGet(limiter.WithPriority(ctx), partial, true, b.failed)
	if err != nil {
		return err
	}
	return b.store(ctx, append(whole, completed...))
}

// store halves a request that is turned down as a whole, until it fits or the
// revision to blame stands alone.
func (b *batch) store(ctx context.Context, revisions []revision) error {
	if len(revisions) == 0 {
		return nil
	}
	stored, err := b.target.bulkDocs(ctx, revisions, b.failed)
	b.stored(stored...)
	switch {
	case !hasStatus(err, http.StatusRequestEntityTooLarge, http.StatusBadRequest, http.StatusPreconditionFailed):
		return err
	case len(revisions) > 1:
		half := len(revisions) / 2
		if err := b.store(ctx, revisions[:half]); err != nil {
			return err
		}
		return b.store(ctx, revisions[half:])
	case revisions[0].attachments && hasStatus(err, http.StatusRequestEntityTooLarge):
		return b.copyAlone(ctx, revisions[0].ref) // a quarter smaller without base64
	default:
		b.failed[revisions[0].ref] = err.Error()
		return nil
	}
}

// copyAlone passes one revision through a file, so that its size takes no
// memory, and so that the transport can send it again after a refusal.
func (b *batch) copyAlone(ctx context.Context, r ref) error {
	file, err := os.CreateTemp("", "replicate-")
	if err != nil {
		return err
	}
	// Unlinked now, it cannot outlive a kill. Windows makes that wait.
	if os.Remove(file.Name()) != nil {
		defer os.Remove(file.Name())
	}
	defer file.Close()

	upload, err := b.source.download(ctx, r, file)
	if err == nil {
		err = b.target.call(limiter.WithReplay(ctx), upload, nil, new(any))
	}
	if _, answered := errors.AsType[*statusError](err); answered {
		b.failed[r] = err.Error() // even a 504 may be this revision's size, which must not hold up the rest
		return nil
	}
	if err == nil {
		b.stored(r)
	}
	return err
}

// stored notes what one write has stored.
func (b *batch) stored(refs ...ref) {
	b.copied += len(refs)
	b.witnesses = append(b.witnesses, someOf(refs)...)
}
