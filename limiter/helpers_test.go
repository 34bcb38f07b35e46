package limiter_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	host    = "db.example.com"
	hostURL = "https://" + host

	ms = time.Millisecond
)

func newLimiter(t require.TestingT, cfg limiter.Config) *limiter.Limiter {
	l, err := limiter.New(cfg)
	require.NoError(t, err)
	return l
}

func limitedTo(t require.TestingT, limit hostbucket.Limit) *limiter.Limiter {
	return newLimiter(t, limiter.Config{Default: limit})
}

func perSecond(n int) hostbucket.Limit { return hostbucket.Per(n, time.Second) }

// startJob starts a job that reads from host, and closes it with the test.
func startJob(t *testing.T, l *limiter.Limiter, name string, weight int, limit hostbucket.Limit) *limiter.Job {
	job, err := l.Start(t.Context(), limiter.Replication{
		Name: name, Weight: weight, Source: limiter.Endpoint{URL: hostURL + "/db", Limit: limit},
	})
	require.NoError(t, err)
	t.Cleanup(job.Close)
	return job
}

// A handler is a base transport. Like a real one, it closes the request's body.
type handler func(*http.Request) (*http.Response, error)

func (h handler) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	return h(req)
}

// reply builds a response from a status and pairs of header names and values.
func reply(status int, header ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(http.StatusText(status)))}
	for pair := range slices.Chunk(header, 2) {
		resp.Header.Add(pair[0], pair[1])
	}
	return resp
}

// get returns the status of a GET, whose body it closes.
func get(ctx context.Context, rt http.RoundTripper, url string) (int, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

// A stopwatch notes when things happen.
type stopwatch struct {
	start time.Time
	mu    sync.Mutex
	laps  []time.Duration
}

func newStopwatch() *stopwatch { return &stopwatch{start: time.Now()} }

func (s *stopwatch) now() time.Duration { return time.Since(s.start) }

// lap returns how many there have been, this one included.
func (s *stopwatch) lap() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.laps = append(s.laps, s.now())
	return len(s.laps)
}

func (s *stopwatch) times() []time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.laps)
}

// between counts the laps from one time up to, but not at, another.
func (s *stopwatch) between(from, to time.Duration) (n int) {
	for _, at := range s.times() {
		if from <= at && at < to {
			n++
		}
	}
	return n
}

// busiest returns the most laps in any window of this length.
func (s *stopwatch) busiest(window time.Duration) (most int) {
	times, first := s.times(), 0
	for last, at := range times {
		for at-times[first] >= window {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

// waitAll has n goroutines call Wait once each, and notes those that are admitted.
func waitAll(ctx context.Context, wg *sync.WaitGroup, l *limiter.Limiter, n int, admitted *stopwatch) {
	for range n {
		wg.Go(func() {
			if l.Wait(ctx, host) == nil {
				admitted.lap()
			}
		})
	}
}

// keepBusy has n goroutines repeat a call until it fails, and notes each success.
func keepBusy(wg *sync.WaitGroup, n int, call func() error) *stopwatch {
	done := newStopwatch()
	for range n {
		wg.Go(func() {
			for call() == nil {
				done.lap()
			}
		})
	}
	return done
}

// about allows for the credit that Per gives to late timers.
func about(t *testing.T, want, got time.Duration) {
	t.Helper()
	assert.InDelta(t, want, got, float64(3*ms+want/400), "want about %v, got %v", want, got)
}

func statusOf(t require.TestingT, l *limiter.Limiter, key string) limiter.HostStatus {
	hosts := l.Snapshot()
	i := slices.IndexFunc(hosts, func(h limiter.HostStatus) bool { return h.Host == key })
	require.GreaterOrEqual(t, i, 0, "%s is not in the snapshot", key)
	return hosts[i]
}

func asWaitError(t *testing.T, err, cause error) *limiter.WaitError {
	t.Helper()
	require.ErrorIs(t, err, cause)
	var waitErr *limiter.WaitError
	require.ErrorAs(t, err, &waitErr)
	return waitErr
}
