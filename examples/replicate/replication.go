package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/hostpace/hostpace/backoff"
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

var errLastCheckpoint = errors.New("the last checkpoint failed too, so the one before it stands")

// A replication copies one database to another.
type replication struct {
	spec
	tuning
	source, target database
	start          seq // spec.since, but with "now" pinned when first connected
	finished       *resume.Tracker[seq]
	hasRead        bool   // a page of changes
	caughtUp       func() // called when a continuous one has no more to copy for now

	mu        sync.Mutex
	progress  progress
	failed    failures // of this run, and of earlier ones until they are tried again
	witnesses witnesses
}

type progress struct {
	read, pending int // documents in the changes feed
	copied        int // revisions
	failed        int
	state         state
}

type state int

const (
	queued state = iota
	copying
	following // continuous, and waiting for changes
	ended
)

func newReplication(s spec, t tuning, source, target http.RoundTripper) *replication {
	if s.noCheckpoints {
		t.checkpointEvery = 0
	}
	return &replication{
		spec: s, tuning: t, failed: failures{},
		source: newDatabase(s.from, source), target: newDatabase(s.to, target),
	}
}

// keepRunning starts a continuous replication again from its checkpoint whenever
// it stops, until ctx ends. If it has never read a change, waiting would not
// help: something is wrong with what it was told.
func (r *replication) keepRunning(ctx context.Context, lim *limiter.Limiter, warn *log.Logger) error {
	delays := backoff.Policy{Initial: time.Second, Max: time.Minute}
	for restarts := 0; ; restarts++ {
		began := time.Now()
		err := r.runAsJob(ctx, lim)
		if ctx.Err() != nil && !errors.Is(err, errLastCheckpoint) {
			return nil // which is how it is meant to end
		}
		if ctx.Err() != nil || !r.hasRead {
			return err
		}
		if time.Since(began) > delays.Max {
			restarts = 0
		}
		delay := delays.Delay(restarts)
		warn.Printf("%s: starting again in %v: %v", r.job.Name, delay.Round(time.Second), err)
		if sleep(ctx, delay) != nil {
			return nil
		}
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
	r.finished, r.witnesses = new(resume.Tracker[seq]), witnesses{}
	r.setState(copying)
	identity, err := r.connect(ctx)
	if err != nil {
		return err
	}
	if r.checkpointEvery == 0 {
		return r.copyAll(ctx, checkpoint{Seq: r.start}, nil)
	}
	saved, err := openCheckpoints(ctx, r.source, r.target, identity, r.start)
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
		return fmt.Errorf("%w; %w: %w", err, errLastCheckpoint, lastErr)
	}
	return err
}

// connect checks both ends, and returns all that decides what is copied.
func (r *replication) connect(ctx context.Context) (identity []string, err error) {
	source, err := r.source.info(ctx)
	if err != nil {
		return nil, err
	}
	if r.start == nil {
		if r.start = r.since; unquoted(r.since) == "now" {
			r.start = source.Latest
		}
	}
	target, err := r.target.info(ctx)
	if hasStatus(err, http.StatusNotFound) {
		target, err = r.createMissingTarget(ctx, source, err)
	}
	identity = []string{
		r.from.url, string(source.Created), r.to.url, string(target.Created),
		string(r.since), string(r.filter.DocIDs), string(r.filter.Selector),
	}
	if err != nil || r.filter.function == "" {
		return identity, err
	}
	code, err := r.source.filterCode(ctx, r.filter.function)
	return append(identity, r.filter.function, r.filter.params.Encode(), code), err
}

func (r *replication) createMissingTarget(ctx context.Context, source databaseInfo, notFound error) (databaseInfo, error) {
	if !r.createTarget {
		return databaseInfo{}, fmt.Errorf("%w (-create-target would create it)", notFound)
	}
	params := url.Values{}
	if source.Props.Partitioned {
		params.Set("partitioned", "true")
	}
	maps.Copy(params, r.createParams)
	if err := r.target.create(ctx, params); err != nil {
		return databaseInfo{}, err
	}
	return r.target.info(ctx)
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

	var working, saving sync.WaitGroup
	tasks, copied := make(chan task), make(chan struct{})
	start(&working, func() error {
		defer close(tasks)
		return r.feed(ctx, from, tasks)
	})
	for range r.workers {
		start(&working, func() error { return r.work(ctx, tasks) })
	}
	if saved != nil {
		start(&saving, func() error { return r.checkpointUntil(ctx, copied, saved) })
	}
	working.Wait()
	close(copied)
	saving.Wait()
	return context.Cause(ctx)
}

// feed hands out what failed before, and then the changes in their order. A
// continuous replication then waits for more.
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

	for since, atEnd := from.Seq, false; !atEnd || r.continuous; {
		asked := time.Now()
		p, err := r.source.changes(ctx, since, r.batchSize, r.filter, atEnd)
		if err != nil {
			return err
		}
		r.hasRead = true
		r.mu.Lock()
		if r.checkpointEvery > 0 {
			r.witnesses.read = append(r.witnesses.read, someOf(p.leaves)...)
		}
		r.progress.read += p.docs
		r.progress.pending = max(p.pending, 0)
		r.mu.Unlock()

		hand(task{p.leaves, r.finished.Begin(p.last)})
		if atEnd && p.docs == 0 { // a source that answers at once must not be asked without a pause
			_ = sleep(ctx, time.Second-time.Since(asked)) // the next call reports an error
		}
		since, atEnd = p.last, p.docs == 0 || p.pending == 0
		if atEnd && r.continuous {
			r.setState(following)
			r.caughtUp()
		}
	}
	return nil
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
	if r.checkpointEvery > 0 {
		r.witnesses.written = append(r.witnesses.written, b.witnesses...)
	}
	r.progress.copied += b.copied
	r.progress.failed = len(r.failed)
}

// checkpointUntil saves progress now and then. Under a tight limit it does so
// less often, so that checkpoints take at most a tenth of the time. While there is
// none to save, it looks once a minute for a target that has been restored.
func (r *replication) checkpointUntil(ctx context.Context, copied <-chan struct{}, saved *checkpoints) error {
	for pause, began := r.checkpointEvery, time.Now(); ; {
		select {
		case <-copied:
			return nil
		case <-time.After(pause):
		}
		if safe, ok := r.finished.Safe(); !ok || slices.Equal(safe, saved.last.Seq) {
			if time.Since(began) < time.Minute {
				continue
			}
			began = time.Now()
			if err := saved.verify(ctx, r.target); err != nil {
				return err
			}
			continue
		}
		began = time.Now()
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
	r.mu.Lock()
	w := r.witnesses
	r.mu.Unlock()
	if err := saved.save(ctx, safe, failed, w); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.witnesses = witnesses{r.witnesses.read[len(w.read):], r.witnesses.written[len(w.written):]}
	return nil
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

func (r *replication) setState(s state) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress.state = s
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(max(d, 1)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (f failures) refs() []ref {
	return slices.SortedFunc(maps.Keys(f), func(a, b ref) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Rev, b.Rev))
	})
}

func without(refs, unwanted []ref) []ref {
	return slices.DeleteFunc(slices.Clone(refs), func(r ref) bool { return slices.Contains(unwanted, r) })
}
