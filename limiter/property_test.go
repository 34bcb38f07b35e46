package limiter_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
)

var seeds = flag.Int("seeds", 60, "how many scripts the property test runs")

// The plain mix has calls, cancels, jobs and limit changes. The full one adds
// costs, weights, priority, scopes, slots, Global, nesting, pauses and panics.
func TestEveryLimitHoldsAndNobodyIsLeftAsleep(t *testing.T) {
	for _, full := range []bool{false, true} {
		for seed := range *seeds {
			t.Run(fmt.Sprintf("full=%v/seed=%d", full, seed), func(t *testing.T) {
				synctest.Test(t, scripts(full).Example(seed).run)
			})
		}
	}
}

// A modelLimit is a limit whose numbers the test can read. Zero is none.
type modelLimit struct {
	n, burst int
	period   time.Duration
	bucket   bool
}

func (m modelLimit) limit() hostbucket.Limit {
	switch {
	case m.n == 0:
		return hostbucket.Limit{}
	case m.bucket:
		return hostbucket.Rate(rate.Limit(m.perSecond()), m.burst)
	}
	return hostbucket.Per(m.n, m.period).WithBurst(m.burst)
}

func (m modelLimit) perSecond() float64 { return float64(m.n) / m.period.Seconds() }

type step struct {
	after     time.Duration
	action    string
	host      string
	job       int // 0 is none
	limit     modelLimit
	calls     int
	cost      int
	scope     string
	priority  bool
	cancelIn  time.Duration
	insideFor time.Duration
}

type script struct {
	global, scoped modelLimit
	slots          int
	maxCost        int
	steps          []step
}

func scripts(full bool) *rapid.Generator[script] {
	millis := func(t *rapid.T, most int) time.Duration {
		return time.Duration(rapid.IntRange(0, most).Draw(t, "ms")) * ms
	}
	limits := rapid.Custom(func(t *rapid.T) modelLimit {
		return modelLimit{
			n:      rapid.SampledFrom([]int{5, 20, 3, 50, 1, 0}).Draw(t, "n"),
			burst:  rapid.SampledFrom([]int{1, 1, 3, 20}).Draw(t, "burst"),
			period: rapid.SampledFrom([]time.Duration{time.Second, 300 * ms}).Draw(t, "period"),
			bucket: rapid.Bool().Draw(t, "bucket"),
		}
	})
	return rapid.Custom(func(t *rapid.T) script {
		s, actions := script{maxCost: 1}, []string{"wait", "set", "start", "wait", "allow", "close"}
		if full {
			s = script{global: limits.Draw(t, "global"), scoped: limits.Draw(t, "scoped"), slots: rapid.IntRange(0, 3).Draw(t, "slots"), maxCost: 7}
			actions = append([]string{"do", "nest"}, append(actions, "pause", "panic")...)
		}
		for range 40 {
			st := step{
				after: millis(t, 700), action: rapid.SampledFrom(actions).Draw(t, "action"), host: "a", cost: 1,
				job: rapid.IntRange(0, 3).Draw(t, "job"), limit: limits.Draw(t, "limit"),
				calls: rapid.IntRange(1, 8).Draw(t, "calls"), cancelIn: millis(t, 1500),
			}
			if full {
				st.host = rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "host")
				st.cost = rapid.SampledFrom([]int{1, 1, 2, s.maxCost, 0}).Draw(t, "cost")
				st.scope = rapid.SampledFrom([]string{"", "limited", "free"}).Draw(t, "scope")
				st.priority, st.insideFor = rapid.Bool().Draw(t, "priority"), millis(t, 400)
			}
			s.steps = append(s.steps, st)
		}
		return s
	})
}

type admission struct {
	at          time.Duration
	host, scope string
	cost        int
}

// A liveLimit is a limit, the calls that it covers, and when it was in force.
type liveLimit struct {
	modelLimit
	host, scope string // empty for any
	from, to    time.Duration
}

func (l *liveLimit) covers(a admission) bool {
	return l.n > 0 && (l.host == "" || l.host == a.host) && (l.scope == "" || l.scope == a.scope)
}

// A world runs a script against a limiter, and keeps its own account of what happened.
type world struct {
	script
	t     *testing.T
	l     *limiter.Limiter
	clock *stopwatch
	wg    sync.WaitGroup

	jobs       [4]*limiter.Job
	jobLimits  [4]*liveLimit
	hostLimits map[string]*liveLimit
	limits     []*liveLimit
	changedAt  time.Duration

	mu       sync.Mutex
	admitted []admission
	inside   map[string]int
	busyTill time.Duration // by a pause, or by work that may hold a slot
}

const forever = time.Duration(math.MaxInt64)

func (s script) run(t *testing.T) {
	w := &world{script: s, t: t, clock: newStopwatch(), hostLimits: map[string]*liveLimit{}, inside: map[string]int{}}
	w.l = newLimiter(t, limiter.Config{
		Global: s.global.limit(), NoLearning: true,
		Caps: limiter.Caps{InFlight: s.slots, Scopes: map[string]hostbucket.Limit{"limited": s.scoped.limit()}},
	})
	w.limits = []*liveLimit{
		{s.global, "", "", -1, forever}, {s.scoped, "a", "limited", -1, forever}, {s.scoped, "b", "limited", -1, forever},
	}
	for _, st := range s.steps {
		w.pass(st.after)
		w.do(st)
	}
	for w.pass(0) > 0 && !t.Failed() {
		w.pass(97 * ms)
	}
	w.wg.Wait()
	for _, limit := range w.limits {
		w.checkHeld(limit)
	}
	for i := range w.jobs {
		w.closeJob(i)
	}
	time.Sleep(time.Hour)
	assert.Empty(t, w.l.Snapshot(), "every slot and hold has come back")
}

func (w *world) do(st step) {
	switch st.action {
	case "set":
		require.NoError(w.t, w.l.SetLimit(st.host, st.limit.limit()))
		w.end(w.hostLimits[st.host])
		w.hostLimits[st.host] = w.begin(st)
	case "close":
		w.closeJob(st.job)
	case "start":
		w.closeJob(st.job)
		job, err := w.l.Start(w.t.Context(), limiter.Replication{Weight: st.calls, Source: limiter.Endpoint{URL: st.host, Limit: st.limit.limit()}})
		require.NoError(w.t, err)
		w.jobs[st.job], w.jobLimits[st.job] = job, w.begin(st)
	case "allow":
		for i := 0; i < st.calls && w.l.Allow(st.host); i++ {
			w.admit(step{host: st.host}, 1)
		}
	default:
		ctx := limiter.WithScope(w.t.Context(), st.scope)
		if job := w.jobs[st.job]; job != nil {
			ctx = limiter.WithScope(job.Context(), st.scope)
		}
		if st.priority {
			ctx = limiter.WithPriority(ctx)
		}
		for i := range st.calls {
			ctx, cancel := context.WithCancel(ctx)
			if i%3 == 2 {
				time.AfterFunc(st.cancelIn, cancel)
			}
			w.wg.Go(func() {
				defer cancel()
				if err := w.call(ctx, st); err != nil {
					assert.ErrorIs(w.t, err, context.Canceled, "nothing starves")
				}
			})
		}
	}
}

var errPlannedPanic = errors.New("planned panic")

func (w *world) call(ctx context.Context, st step) error {
	if st.action == "wait" {
		err := w.l.WaitN(ctx, st.host, st.cost)
		if err == nil {
			w.admit(st, st.cost)
		}
		return err
	}
	if st.action == "panic" {
		defer func() { assert.Contains(w.t, []any{nil, errPlannedPanic}, recover()) }()
	}
	refused := false
	return w.l.Do(ctx, st.host, func(ctx context.Context) error {
		w.admit(st, 1)
		w.enter(st.host, 1, st.insideFor)
		defer w.enter(st.host, -1, 0)
		time.Sleep(st.insideFor)
		switch {
		case st.action == "panic":
			panic(errPlannedPanic)
		case st.action == "pause" && !refused:
			refused = true
			w.enter(st.host, 0, st.cancelIn+100*ms)
			return retry.Throttled(nil, st.cancelIn)
		case st.action == "nest":
			if err := w.l.Wait(ctx, st.host); err != nil { // on Do's token
				return err
			}
			return w.l.Do(ctx, st.host, func(context.Context) error { w.admit(st, 1); return nil })
		}
		return nil
	})
}

func (w *world) admit(st step, cost int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.admitted = append(w.admitted, admission{w.clock.now(), st.host, st.scope, cost})
}

func (w *world) enter(host string, delta int, busyFor time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.busyTill = max(w.busyTill, w.clock.now()+busyFor)
	if w.inside[host] += delta; w.slots > 0 {
		assert.LessOrEqual(w.t, w.inside[host], w.slots, "in flight")
	}
}

func (w *world) begin(st step) *liveLimit {
	w.changedAt = w.clock.now()
	w.limits = append(w.limits, &liveLimit{st.limit, st.host, "", w.changedAt, forever})
	return w.limits[len(w.limits)-1]
}

func (w *world) end(l *liveLimit) {
	if l != nil {
		w.changedAt = w.clock.now()
		l.to = w.changedAt
	}
}

func (w *world) closeJob(i int) {
	if w.jobs[i] != nil {
		w.jobs[i].Close()
		w.end(w.jobLimits[i])
		w.jobs[i] = nil
	}
}

// pass lets time go by, checks that whoever still waits has to, and returns their number.
func (w *world) pass(d time.Duration) (waiting int) {
	time.Sleep(d)
	synctest.Wait()
	for _, h := range w.l.Snapshot() {
		if waiting += h.Waiting; h.Waiting > 0 {
			assert.True(w.t, w.mayBeHeld(h.Host), "%d asleep on %s at %v", h.Waiting, h.Host, w.clock.now())
		}
	}
	return waiting
}

// mayBeHeld reports whether anything could explain a wait at the host.
func (w *world) mayBeHeld(host string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.clock.now()
	for _, l := range w.limits {
		if l.to != forever || l.n == 0 || l.host != "" && l.host != host {
			continue
		}
		last, inPeriod := w.changedAt, 0
		for _, a := range w.admitted {
			if l.covers(a) {
				if last = max(last, a.at); now-a.at < l.period {
					inPeriod += a.cost
				}
			}
		}
		// At worst there is a debt to pay off, and then a cost to save up.
		refill := float64(2*w.maxCost-1) / l.perSecond() * 1.011
		windowFull := inPeriod+w.maxCost > l.n && inPeriod > 0 || now-w.changedAt < l.period && (l.burst > 1 || w.maxCost > 1)
		if (now-last).Seconds() < refill || !l.bucket && windowFull {
			return true
		}
	}
	const ramp = 50 * ms
	return w.busyTill > 0 && (now <= w.busyTill || now-w.admitted[len(w.admitted)-1].at <= ramp)
}

func (w *world) checkHeld(l *liveLimit) {
	covered := slices.DeleteFunc(slices.Clone(w.admitted), func(a admission) bool {
		return !l.covers(a) || a.cost == 0 || a.at <= l.from || a.at >= l.to
	})
	for i, first := range covered {
		sum, debt := first.cost, first.cost
		for _, last := range covered[i+1:] {
			span := last.at - first.at
			sum, debt = sum+last.cost, max(debt, last.cost)
			if l.bucket && float64(sum) > float64(max(l.burst, debt))+l.perSecond()*span.Seconds()+1e-6 ||
				!l.bucket && span < l.period && sum > l.n {
				w.t.Fatalf("%+v admitted %d from %v to %v", *l, sum, first.at, last.at)
			}
		}
	}
}
