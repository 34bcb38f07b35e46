package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry/resume"
)

const (
	// maxFailed bounds the failures that a checkpoint carries to the next run.
	// With more, the checkpoint stays where it is, which forgets none either.
	maxFailed = 1000

	// lastCheckpointTime is what a replication that has to stop spends on saying where.
	lastCheckpointTime = 15 * time.Second
)

type tuning struct {
	workers, batchSize int
	checkpointEvery    time.Duration // zero means no checkpoints
}

// A replication copies one database to another, once.
type replication struct {
	spec
	tuning
	source, target database
	finished       resume.Tracker[seq]

	mu       sync.Mutex
	progress progress
	failed   failures // of this run, and of earlier ones until they are tried again
}

type progress struct {
	read, pending int // documents in the changes feed
	copied        int // revisions
	failed        int
}

func newReplication(s spec, t tuning, transport http.RoundTripper) *replication {
	client := &http.Client{
		Transport: transport,
		// A redirect would turn a write into a GET, and carry headers to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	if s.noCheckpoints {
		t.checkpointEvery = 0
	}
	return &replication{
		spec: s, tuning: t, failed: failures{},
		source: database{s.from, client}, target: database{s.to, client},
	}
}

// runAsJob runs r under its own limits, taking turns with lim's other jobs.
// The job's context ends if a call would sleep for too long.
func (r *replication) runAsJob(ctx context.Context, lim *limiter.Limiter) error {
	job, err := lim.Start(ctx, r.job)
	if err != nil {
		return err
	}
	defer job.Close()
	return r.run(job.Context())
}

func (r *replication) run(ctx context.Context) error {
	identity, err := r.connect(ctx)
	if err != nil {
		return err
	}
	if r.checkpointEvery == 0 {
		return r.copyAll(ctx, checkpoint{Seq: r.since}, nil)
	}
	saved, err := openCheckpoints(ctx, r.source, r.target, identity, r.since)
	if err != nil {
		return err
	}
	for _, earlier := range saved.last.Failed {
		r.failed[earlier] = "it failed in an earlier run"
	}

	if err = r.copyAll(ctx, saved.last, saved); err == nil {
		err = r.checkpoint(ctx, saved)
	}
	if err == nil || errors.Is(err, errReplaced) {
		return err
	}
	// ctx may have ended, by a signal or by max sleep. This one call outlives it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastCheckpointTime)
	defer cancel()
	if lastErr := r.checkpoint(limiter.WithMaxSleep(ctx, lastCheckpointTime), saved); lastErr != nil {
		return fmt.Errorf("%w; the last checkpoint failed too, so the one before it stands: %w", err, lastErr)
	}
	return err
}

// connect checks both ends, and returns all that decides what is copied.
func (r *replication) connect(ctx context.Context) (identity []string, err error) {
	sourceCreated, err := r.source.created(ctx)
	if err != nil {
		return nil, err
	}
	targetCreated, err := r.target.created(ctx)
	if hasStatus(err, http.StatusNotFound) {
		if !r.createTarget {
			return nil, fmt.Errorf("%w (-create-target would create it)", err)
		}
		if err = r.target.create(limiter.WithReplay(ctx), r.createParams); err == nil {
			targetCreated, err = r.target.created(ctx)
		}
	}
	return []string{
		r.from.url, sourceCreated, r.to.url, targetCreated,
		string(r.since), string(r.filter.DocIDs), string(r.filter.Selector),
	}, err
}

// A task is a batch's leaves, and what to call once they are dealt with.
type task struct {
	leaves []ref
	done   func()
}

// copyAll feeds the workers until the changes run out or something fails.
func (r *replication) copyAll(ctx context.Context, from checkpoint, saved *checkpoints) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	start := func(group *sync.WaitGroup, fn func() error) {
		group.Go(func() {
			if err := fn(); err != nil {
				stop(err)
			}
		})
	}

	var copying, saving sync.WaitGroup
	tasks, copied := make(chan task), make(chan struct{})
	start(&copying, func() error {
		defer close(tasks)
		return r.feed(ctx, from, tasks)
	})
	for range r.workers {
		start(&copying, func() error { return r.work(ctx, tasks) })
	}
	if saved != nil {
		start(&saving, func() error { return r.checkpointUntil(ctx, copied, saved) })
	}
	copying.Wait()
	close(copied)
	saving.Wait()
	return context.Cause(ctx)
}

// feed hands out what failed before, and then the changes in their order.
func (r *replication) feed(ctx context.Context, from checkpoint, tasks chan<- task) error {
	hand := func(t task) {
		select {
		case tasks <- t:
		case <-ctx.Done(): // and so the next call fails
		}
	}

	for earlier := range slices.Chunk(from.Failed, r.batchSize) {
		purged, err := r.source.missing(ctx, earlier)
		if err != nil {
			return err
		}
		r.record(purged, batch{})
		hand(task{without(earlier, purged), func() {}})
	}

	for since := from.Seq; ; {
		p, err := r.source.changes(ctx, since, r.batchSize, r.filter)
		if err != nil {
			return err
		}
		r.mu.Lock()
		r.progress.read += p.docs
		r.progress.pending = max(p.pending, 0)
		r.mu.Unlock()

		hand(task{p.leaves, r.finished.Begin(p.last)})
		if p.docs == 0 || p.pending == 0 {
			return nil
		}
		since = p.last
	}
}

func (r *replication) work(ctx context.Context, tasks <-chan task) error {
	for t := range tasks {
		b := batch{source: r.source, target: r.target, failed: failures{}}
		if err := b.copy(ctx, t.leaves); err != nil {
			return err
		}
		r.record(t.leaves, b) // first, so that no checkpoint passes a failure without listing it
		t.done()
	}
	return nil
}

// record replaces what was known of some leaves by the outcome of their batch.
func (r *replication) record(leaves []ref, b batch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, leaf := range leaves {
		delete(r.failed, leaf)
	}
	maps.Copy(r.failed, b.failed)
	r.progress.copied += b.copied
	r.progress.failed = len(r.failed)
}

// checkpointUntil saves progress now and then. Under a tight limit it does so
// less often, so that checkpoints take at most a tenth of the time.
func (r *replication) checkpointUntil(ctx context.Context, copied <-chan struct{}, saved *checkpoints) error {
	for pause := r.checkpointEvery; ; {
		select {
		case <-copied:
			return nil
		case <-time.After(pause):
		}
		if safe, ok := r.finished.Safe(); !ok || slices.Equal(safe, saved.last.Seq) {
			continue
		}
		began := time.Now()
		if err := r.checkpoint(ctx, saved); err != nil {
			return err
		}
		pause = max(r.checkpointEvery, 9*time.Since(began))
	}
}

// checkpoint saves the last place with no unfinished batch before it.
func (r *replication) checkpoint(ctx context.Context, saved *checkpoints) error {
	safe, ok := r.finished.Safe()
	if !ok {
		safe = saved.last.Seq
	}
	failed := r.failures().refs()
	if len(failed) > maxFailed {
		safe, failed = saved.last.Seq, saved.last.Failed
	}
	return saved.save(ctx, safe, failed)
}

func (r *replication) failures() failures {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.failed)
}

func (r *replication) status() progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress
}

func (f failures) refs() []ref {
	return slices.SortedFunc(maps.Keys(f), func(a, b ref) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Rev, b.Rev))
	})
}

func without(refs, unwanted []ref) []ref {
	return slices.DeleteFunc(slices.Clone(refs), func(r ref) bool { return slices.Contains(unwanted, r) })
}
