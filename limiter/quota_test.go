package limiter_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/hostpace/hostpace/internal/testing/trial"
	"github.com/hostpace/hostpace/limiter"
)

// A quotaState is what a quotaServer has to tell a client. Times are by its own clock.
type quotaState struct {
	resource         string
	limit, remaining int
	window           time.Duration
	now, reset       time.Time
}

func (s quotaState) wait() time.Duration { return s.reset.Sub(s.now) }
func (s quotaState) seconds() int        { return int((s.wait() + time.Second - 1) / time.Second) }

// A quotaDialect writes header lines.
type quotaDialect func(quotaState) string

func gitHubQuota(s quotaState) string {
	return fmt.Sprintf("X-RateLimit-Limit: %d\nX-RateLimit-Remaining: %d\nX-RateLimit-Reset: %d\nX-RateLimit-Resource: %s",
		s.limit, s.remaining, s.reset.Unix(), s.resource)
}

func quotaDialects() map[string]quotaDialect {
	separate := func(prefix, suffix string, reset func(quotaState) any) quotaDialect {
		return func(s quotaState) string {
			return fmt.Sprintf("%[1]sLimit%[2]s: %[3]d\n%[1]sRemaining%[2]s: %[4]d\n%[1]sReset%[2]s: %[5]v",
				prefix, suffix, s.limit, s.remaining, reset(s))
		}
	}
	epoch := func(s quotaState) any { return s.reset.Unix() }
	seconds := func(s quotaState) any { return s.seconds() }
	return map[string]quotaDialect{
		"draft 08": func(s quotaState) string {
			return fmt.Sprintf("RateLimit: \"day\";r=9999;t=9999, \"burst\";r=%d;t=%d\nRateLimit-Policy: \"burst\";q=%d;w=%.0f",
				s.remaining, s.seconds(), s.limit, s.window.Seconds())
		},
		"draft 07": func(s quotaState) string {
			return fmt.Sprintf("RateLimit: limit=%d, remaining=%d, reset=%d", s.limit, s.remaining, s.seconds())
		},
		"Docker Hub": func(s quotaState) string {
			return fmt.Sprintf("ratelimit-limit: %d;w=%.0f\nratelimit-remaining: %d;w=%.0[2]f", s.limit, s.window.Seconds(), s.remaining)
		},
		"Discord": func(s quotaState) string {
			return fmt.Sprintf("X-RateLimit-Remaining: %d\nX-RateLimit-Reset-After: %.3f\nX-RateLimit-Bucket: abcd", s.remaining, s.wait().Seconds()+0.0005)
		},
		"GitHub":           gitHubQuota,
		"draft 06":         separate("RateLimit-", "", seconds),
		"seconds from now": separate("X-RateLimit-", "", seconds),
		"GitLab":           separate("RateLimit-", "", epoch),
		"Okta":             separate("X-Rate-Limit-", "", epoch),
		"Atlassian":        separate("X-RateLimit-", "", func(s quotaState) any { return s.reset.UTC().Format("2006-01-02T15:04Z") }),
		"OpenAI":           separate("x-ratelimit-", "-requests", func(s quotaState) any { return s.wait() }),
	}
}

// A quotaServer allows limit requests in each fixed window, for each credential, and
// counts searches apart, or what resource says. It is 2 to 20 ms away, so requests overtake one another.
type quotaServer struct {
	limit    int
	window   time.Duration
	dialect  quotaDialect
	skew     time.Duration
	refusal  int // the status; zero means 429
	resource func(*http.Request) string

	mu                sync.Mutex
	rng               rand.PCG
	used              map[string]int
	accepted, refused int
}

func (s *quotaServer) travel() {
	s.mu.Lock()
	d := time.Millisecond + time.Duration(s.rng.Uint64()%uint64(9*time.Millisecond))
	s.mu.Unlock()
	time.Sleep(d)
}

func (s *quotaServer) RoundTrip(req *http.Request) (*http.Response, error) {
	s.travel()
	defer s.travel()
	s.mu.Lock()
	defer s.mu.Unlock()
	state := quotaState{resource: "core", limit: s.limit, window: s.window, now: time.Now().Add(s.skew)}
	state.reset = state.now.Truncate(s.window).Add(s.window)
	if strings.Contains(req.URL.Path, "/search/") {
		state.resource = "search"
	}
	if s.resource != nil {
		state.resource = s.resource(req)
	}
	if s.used == nil {
		s.used = map[string]int{}
	}
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}
	counter := fmt.Sprint(req.Header.Get("Authorization"), state.resource, state.reset.Unix())
	if s.used[counter] < s.limit {
		s.used[counter]++
		s.accepted++
	} else {
		resp.StatusCode = cmp.Or(s.refusal, http.StatusTooManyRequests)
		s.refused++
	}
	state.remaining = s.limit - s.used[counter]
	resp.Header.Set("Date", state.now.UTC().Format(http.TimeFormat))
	for line := range strings.Lines(s.dialect(state)) {
		name, value, _ := strings.Cut(line, ":")
		resp.Header.Add(name, strings.TrimSpace(value))
	}
	return resp, nil
}

// A quotaUser calls a server through a limiter with the zero Config.
type quotaUser struct {
	*limiter.Limiter
	transport http.RoundTripper
}

func newQuotaUser(t *testing.T, server http.RoundTripper) quotaUser {
	l, err := limiter.New(limiter.Config{})
	require.NoError(t, err)
	return quotaUser{l, l.Transport(server)}
}

// get returns how long a call took, and an error unless it got a 200. A method may come before the path.
func (u quotaUser) get(ctx context.Context, token, path string) (time.Duration, error) {
	method := http.MethodGet
	if before, after, found := strings.Cut(path, " "); found {
		method, path = before, after
	}
	req, err := http.NewRequestWithContext(ctx, method, "https://api.example.com"+path, nil)
	if err != nil {
		return 0, err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	start := time.Now()
	resp, err := u.transport.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %d", resp.StatusCode)
	}
	return time.Since(start), err
}

// spend makes n calls in a row, and returns how long they took.
func (u quotaUser) spend(t *testing.T, n int, token, path string) (total time.Duration) {
	for range n {
		took, err := u.get(t.Context(), token, path)
		require.NoError(t, err)
		total += took
	}
	return total
}

// hammer keeps workers calling for a time. target gives each one's token and path.
func (u quotaUser) hammer(t *testing.T, workers int, d time.Duration, target func(worker int) (token, path string)) {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() {
			token, path := target(worker)
			var err error
			for err == nil {
				_, err = u.get(ctx, token, path)
			}
			assert.ErrorIs(t, err, context.Canceled)
		})
	}
	wg.Wait()
}

func TestAQuotaInAnyDialectIsUsedInFullWithNoRefusal(t *testing.T) {
	for name, dialect := range quotaDialects() {
		for _, skew := range []time.Duration{0, -3*time.Hour + 700*time.Millisecond} {
			t.Run(fmt.Sprintf("%s, clock off by %v", name, skew), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					server := &quotaServer{limit: 40, window: time.Minute, dialect: dialect, skew: skew}
					newQuotaUser(t, server).hammer(t, 64, 3*time.Minute+5*time.Second, func(worker int) (string, string) {
						return "a", []string{"/issues/1", "/pulls/1", "/users/1"}[worker%3]
					})
					assert.Equal(t, 4*40, server.accepted)
					assert.Zero(t, server.refused)
				})
			})
		}
	}
}

func TestTheFirstRequestsToAHostCountAgainstItsQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &quotaServer{limit: 10, window: time.Minute, dialect: gitHubQuota}
		newQuotaUser(t, server).hammer(t, 64, time.Second, func(int) (string, string) { return "a", "/" })
		assert.Equal(t, 10, server.accepted)
		assert.Zero(t, server.refused)
	})
}

func TestAQuotaIsSharedByMorePathsThanAreRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &quotaServer{limit: 300, window: 10 * time.Second, dialect: gitHubQuota}
		newQuotaUser(t, server).hammer(t, 200, 33*time.Second, func(worker int) (string, string) {
			return "a", fmt.Sprintf("/doc%d", worker)
		})
		assert.Equal(t, 4*300, server.accepted)
		assert.Zero(t, server.refused)
	})
}

func TestManyTenantsEachUseTheirWholeQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tenants = 50
		server := &quotaServer{limit: 12, window: time.Minute, dialect: gitHubQuota}
		newQuotaUser(t, server).hammer(t, 8*tenants, 123*time.Second, func(worker int) (string, string) {
			return fmt.Sprint(worker % tenants), []string{"/repos/a", "/search/issues"}[worker/tenants%2]
		})
		assert.Equal(t, 3*2*tenants*12, server.accepted)
		assert.Zero(t, server.refused)
	})
}

func TestAnEmptyQuotaStopsOnlyItsOwnAccountAndResource(t *testing.T) {
	for name, tc := range map[string]struct{ spent, stopped, freeToken, free string }{
		"one tenant stops no other":  {"/repos/a", "/users/b", "other", "/repos/a"},
		"search does not stop core":  {"/search/issues", "/search/users", "token", "/repos/a"},
		"core does not stop search":  {"/repos/a", "/orgs/b", "token", "/search/issues"},
		"nor under a version prefix": {"/api/v3/search/issues", "/api/v3/search/users", "token", "/api/v3/repos/a"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &quotaServer{limit: 5, window: time.Hour, dialect: gitHubQuota}
				user := newQuotaUser(t, server)
				user.spend(t, 5, "token", tc.spent)
				var stopped sync.WaitGroup
				stopped.Go(func() {
					took, err := user.get(t.Context(), "token", tc.stopped)
					assert.NoError(t, err)
					assert.InDelta(t, 3600, took.Seconds(), 1)
				})
				synctest.Wait()
				assert.Less(t, user.spend(t, 5, tc.freeToken, tc.free), time.Second)
				stopped.Wait()
				assert.Equal(t, 1, server.refused, "the first of its kind had to ask")
			})
		})
	}
}

func TestQuotasInTheSameUnnamedHeadersAreKeptApart(t *testing.T) {
	for name, tc := range map[string]struct{ spent, other string }{
		"two endpoints":                {"/2/users/7", "/2/tweets/7"},
		"writes and reads of one path": {"PUT /notes/7", "/notes/7"},
	} {
		start := func(t *testing.T) (*quotaServer, quotaUser) {
			server := &quotaServer{limit: 600, window: 15 * time.Minute, dialect: quotaDialects()["Okta"]}
			server.resource = func(req *http.Request) string { return req.Method + req.URL.Path }
			return server, newQuotaUser(t, server)
		}
		for _, before := range []int{0, 1, 100} {
			t.Run(fmt.Sprintf("%s, after %d of the other", name, before), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					server, user := start(t)
					user.spend(t, before, "a", tc.other)
					user.spend(t, 600, "a", tc.spent)
					_, err := user.get(limiter.WithMaxSleep(t.Context(), time.Minute), "a", tc.spent)
					assert.ErrorIs(t, err, limiter.ErrMaxSleep)
					assert.Less(t, user.spend(t, 100, "a", tc.other), 2*time.Second)
					assert.Zero(t, server.refused)
				})
			})
		}
		for _, others := range []int{2, 16} {
			t.Run(fmt.Sprintf("%s, beside %d workers on the other", name, others), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					server, user := start(t)
					user.hammer(t, 16+others, 16*time.Minute, func(worker int) (string, string) {
						return "a", []string{tc.spent, tc.other}[min(worker/16, 1)]
					})
					assert.Equal(t, 4*600, server.accepted)
					assert.Zero(t, server.refused)
				})
			})
		}
	}
}

func TestQuotasForEachIdInAPathAreNotTakenForOne(t *testing.T) {
	const channels, limit, windows = 4, 5, 60
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		server := &quotaServer{limit: limit, window: 5 * time.Second, dialect: func(s quotaState) string {
			if s.resource = "messages"; s.remaining == 0 {
				return fmt.Sprintf("%s\nRetry-After: %d", quotaDialects()["Discord"](s), s.seconds())
			}
			return quotaDialects()["Discord"](s)
		}}
		server.resource = func(req *http.Request) string { return req.URL.Path }
		newQuotaUser(t, server).hammer(t, channels, windows*server.window, func(worker int) (string, string) {
			return "a", fmt.Sprintf("PUT /channels/910%d/messages", worker)
		})
		assert.Greater(run, server.accepted, channels*limit*windows*85/100)
	})
}

func TestAQuotaWhoseCounterSlipsNowAndThenIsStillBelieved(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		server := &quotaServer{limit: 100, window: time.Minute, dialect: gitHubQuota}
		server.resource = func(*http.Request) string {
			if server.accepted == 280 || server.accepted == 2060 {
				clear(server.used)
			}
			return "core"
		}
		newQuotaUser(t, server).hammer(t, 16, 30*time.Minute, func(worker int) (string, string) {
			return "a", fmt.Sprintf("/repos/910%d/issues", worker)
		})
		assert.Zero(run, server.refused)
	})
}

func TestACallThatIsAsleepWhenAQuotaRunsOutAsksIfItIsOfAnotherKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &quotaServer{limit: 20, window: time.Hour, dialect: gitHubQuota}
		user := newQuotaUser(t, server)
		user.spend(t, 1, "a", "/repos/a")
		var queued sync.WaitGroup
		for range 30 {
			queued.Go(func() { user.spend(t, 1, "a", "/repos/a") })
		}
		synctest.Wait()
		assert.Less(t, user.spend(t, 1, "a", "/search/issues"), time.Second)
		queued.Wait()
		assert.Zero(t, server.refused)
	})
}

func TestAResyncStopsAtTheReserveAndAWebhookDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &quotaServer{limit: 1000, window: time.Hour, dialect: gitHubQuota}
		l, err := limiter.New(limiter.Config{Caps: limiter.Caps{Reserve: 0.1}})
		require.NoError(t, err)
		user := quotaUser{l, l.Transport(server)}
		var resync sync.WaitGroup
		resync.Go(func() { user.hammer(t, 16, 61*time.Minute, func(int) (string, string) { return "a", "/repos/a" }) })

		time.Sleep(21 * time.Minute)
		server.mu.Lock()
		assert.Equal(t, 900, server.accepted)
		server.mu.Unlock()
		for range 100 {
			took, err := user.get(limiter.WithPriority(t.Context()), "a", "/repos/a")
			require.NoError(t, err)
			assert.Less(t, took, time.Second)
		}
		resync.Wait()
		assert.Equal(t, 1900, server.accepted)
		assert.Zero(t, server.refused)
	})
}

func TestAReserveMustBeAShare(t *testing.T) {
	for _, reserve := range []float64{-0.1, 1, 10, math.NaN()} {
		_, err := limiter.New(limiter.Config{Caps: limiter.Caps{Reserve: reserve}})
		assert.ErrorContains(t, err, "Reserve")
	}
	var cfg limiter.Config
	require.NoError(t, json.Unmarshal([]byte(`{"caps": {"reserve": "10%"}}`), &cfg))
	assert.Equal(t, 0.1, cfg.Caps.Reserve)
}

// BenchmarkTenantsWithQuotas has each tenant run out of its quota once, with a call asleep.
func BenchmarkTenantsWithQuotas(b *testing.B) {
	for _, tenants := range []int{2000, 20_000} {
		b.Run(fmt.Sprint(tenants), func(b *testing.B) {
			for b.Loop() {
				server := &quotaServer{limit: 2, window: time.Hour, dialect: gitHubQuota}
				l, err := limiter.New(limiter.Config{NoLearning: true})
				require.NoError(b, err)
				user := quotaUser{l, l.Transport(server)}
				ctx, cancel := context.WithCancel(b.Context())
				var served, calls sync.WaitGroup
				served.Add(2 * tenants)
				for call := range 3 * tenants {
					calls.Go(func() {
						if _, err := user.get(ctx, fmt.Sprint(call%tenants), "/repos/a"); err == nil {
							served.Done()
						}
					})
				}
				served.Wait()
				cancel()
				calls.Wait()
			}
		})
	}
}

func TestARefusalForAnEmptyQuotaIsWaitedOutAndSlowsNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		status int
		extra  string
		wait   time.Duration
	}{
		"403":                  {http.StatusForbidden, "", 10 * time.Minute},
		"429":                  {http.StatusTooManyRequests, "", 10 * time.Minute},
		"403 with Retry-After": {http.StatusForbidden, "\nRetry-After: 900", 15 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &quotaServer{limit: 20, window: 10 * time.Minute, refusal: tc.status}
				server.dialect = func(s quotaState) string { return gitHubQuota(s) + tc.extra }
				user := newQuotaUser(t, server)
				user.spend(t, 10, "secret", "/repos/a")
				newQuotaUser(t, server).spend(t, 10, "secret", "/repos/a") // another process takes the rest

				var waiting sync.WaitGroup
				for range 5 {
					waiting.Go(func() {
						took, err := user.get(t.Context(), "secret", "/repos/a")
						assert.NoError(t, err)
						assert.InDelta(t, tc.wait.Seconds(), took.Seconds(), 1.5)
					})
				}
				time.Sleep(time.Second)
				assert.Less(t, user.spend(t, 20, "other", "/repos/a"), time.Second)
				host := user.Snapshot()[0]
				assert.Zero(t, host.LearnedRate)
				assert.Zero(t, host.PausedUntil)
				require.Len(t, host.EmptyQuotas, 2)
				assert.Equal(t, "core", host.EmptyQuotas[0].Resource)
				text, err := json.Marshal(host)
				require.NoError(t, err)
				assert.NotContains(t, string(text), "secret")

				waiting.Wait()
				assert.Equal(t, 5, server.refused)
				assert.Zero(t, user.Snapshot()[0].LearnedRate)
			})
		})
	}
}

func TestAResetBeyondMaxSleepFailsCallsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &quotaServer{limit: 15, window: 2 * time.Hour, dialect: gitHubQuota}
		user, reset := newQuotaUser(t, server), time.Now().Add(2*time.Hour)
		check := func() {
			took, err := user.get(t.Context(), "a", "/repos/a")
			assert.Less(t, took, time.Second)
			if late, ok := errors.AsType[*limiter.WaitError](err); ok {
				assert.ErrorIs(t, err, limiter.ErrMaxSleep)
				assert.ErrorContains(t, err, "quota")
				assert.WithinDuration(t, reset, late.RetryAt, time.Second)
			} else {
				assert.NoError(t, err)
			}
		}
		var queued sync.WaitGroup // most of these are asleep when the quota runs out
		for range 50 {
			queued.Go(check)
		}
		queued.Wait()
		check()
		assert.Equal(t, 15, server.accepted)
		assert.Zero(t, server.refused)
		assert.EqualValues(t, 51-15, user.Snapshot()[0].Totals.Aborted)
	})
}

func TestHostileQuotaHeadersNeverStall(t *testing.T) {
	const free, probing = time.Second, 21 * time.Second // for 20 calls
	for lines, atMost := range map[string]time.Duration{
		"X-RateLimit-Remaining: -1\nX-RateLimit-Reset: 3600":                          free,
		"X-RateLimit-Remaining: NaN\nX-RateLimit-Reset: 3600":                         free,
		"X-RateLimit-Remaining: 99999999999999999999999\nX-RateLimit-Limit: 1":        free,
		"X-Rate-Limit-Limit: 0\nX-Rate-Limit-Remaining: 0\nX-Rate-Limit-Reset: 3600":  free,
		"X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 3600":                           free,
		"RateLimit: a;r=0;t=3600\nAge: 60":                                            free,
		"RateLimit: a;r=0;t=3600\nRateLimit-Policy: a;q=1;qu=\"concurrent-requests\"": free,
		"RateLimit: \";;,=\x00\xff":                                                   free,
		"RateLimit: " + strings.Repeat("a;r=0;t=3600,", 10_000):                       free,
		"X-RateLimit-Remaining: 0":                                                    probing,
		"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 0":                              probing,
		"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: -5":                             probing,
		"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 99999999999999999999":           probing,
		"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1980-01-01T00:00Z":              probing,
		"RateLimit: a;r=0;t=80000\nRateLimit-Policy: a;q=1;w=1":                       probing,
	} {
		synctest.Test(t, func(t *testing.T) {
			server := &quotaServer{limit: 100, window: time.Hour, dialect: func(quotaState) string { return lines }}
			assert.Less(t, newQuotaUser(t, server).spend(t, 20, "a", "/"), atMost, "%.80q", lines)
		})
	}
}

// A bucketServer has a bucket of tokens, and says in whole seconds when it will be full.
type bucketServer struct {
	size              int
	gap               time.Duration
	mu                sync.Mutex
	fullAt            time.Time
	accepted, refused int
}

func (s *bucketServer) RoundTrip(*http.Request) (*http.Response, error) {
	defer time.Sleep(10 * time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}
	debt := max(time.Until(s.fullAt), 0)
	if debt+s.gap <= time.Duration(s.size)*s.gap {
		debt += s.gap
		s.fullAt = time.Now().Add(debt)
		s.accepted++
	} else {
		resp.StatusCode = http.StatusTooManyRequests
		s.refused++
	}
	resp.Header.Set("X-RateLimit-Limit", fmt.Sprint(s.size))
	resp.Header.Set("X-RateLimit-Remaining", fmt.Sprint(s.size-int((debt+s.gap-1)/s.gap)))
	resp.Header.Set("X-RateLimit-Reset", fmt.Sprint(int((debt+time.Second-1)/time.Second)))
	return resp, nil
}

func TestADailyBucketIsWaitedForOneTokenAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const gap = 8640 * time.Millisecond
		server := &bucketServer{size: 10_000, gap: gap, fullAt: time.Now().Add(9995 * gap)}
		user := newQuotaUser(t, server)
		assert.Less(t, user.spend(t, 5, "a", "/"), time.Second)
		assert.InDelta(t, 8.64, user.spend(t, 1, "a", "/").Seconds(), 0.1)
		assert.InDelta(t, 864, user.spend(t, 100, "a", "/").Seconds(), 10)
		assert.Zero(t, server.refused)
	})
}

func TestTwoLimitersOnOneBucketLeaveEachOtherRoom(t *testing.T) {
	trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
		server := &bucketServer{size: 10, gap: 50 * time.Millisecond}
		var both sync.WaitGroup
		for range 2 {
			user := newQuotaUser(t, server)
			both.Go(func() { user.hammer(t, 8, time.Minute, func(int) (string, string) { return "a", "/" }) })
		}
		both.Wait()
		assert.Greater(run, server.accepted, 1080)
		assert.Less(run, server.refused, 25)
	})
}

func TestTheLearnedRateTakesOverFromHeadersThatMislead(t *testing.T) {
	for _, size := range []int{1, 2} { // too small to be measured, and its reset is always a second
		trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
			server := &bucketServer{size: size, gap: 50 * time.Millisecond}
			user := newQuotaUser(t, server)
			user.hammer(t, 8, 2*time.Minute, func(int) (string, string) { return "a", "/" })
			assert.Greater(run, server.accepted, 1200, "of 2,400; by its headers, %d", 120*size)
			assert.Less(run, server.refused, server.accepted/10, size)
			assert.Positive(t, user.Snapshot()[0].LearnedRate, size)
		})
	}
}

// These buckets state a reset of one second, whatever their rate.
func TestHeadersThatMisstateABucketAreSoonGivenUp(t *testing.T) {
	for name, c := range map[string]struct {
		perSecond                     rate.Limit
		burst, stated, users, workers int
		leastUsed, mostRefused        float64
	}{
		"the limit is its rate":           {20, 3, 20, 1, 32, 0.9, 0.05},
		"it holds one call":               {20, 1, 1, 1, 32, 0.8, 0.05},
		"a token takes longer to be back": {0.5, 5, 5, 2, 4, 0.9, 0.25},
	} {
		t.Run(name, func(t *testing.T) {
			trial.MedianInBubble(t, func(t *testing.T, run *trial.Run) {
				length := time.Duration(max(60, 200/c.perSecond)) * time.Second
				bucket := rate.NewLimiter(c.perSecond, c.burst)
				var accepted, refused atomic.Int64
				newQuotaUser(t, handler(func(*http.Request) (*http.Response, error) {
					time.Sleep(9*ms + rand.N(2*ms))
					defer time.Sleep(10 * ms)
					status, count := http.StatusOK, &accepted
					if !bucket.Allow() {
						status, count = http.StatusTooManyRequests, &refused
					}
					count.Add(1)
					return reply(status, "RateLimit-Limit", fmt.Sprint(c.stated), "RateLimit-Remaining", fmt.Sprint(int(bucket.Tokens())), "RateLimit-Reset", "1"), nil
				})).hammer(t, c.workers, length, func(worker int) (string, string) { return fmt.Sprint(worker % c.users), "/docs/1" })
				capacity := float64(c.perSecond) * length.Seconds()
				assert.Greater(run, float64(accepted.Load())/capacity, c.leastUsed)
				assert.Less(run, float64(refused.Load())/capacity, c.mostRefused)
			})
		})
	}
}

func TestAQuotaThatTheServerDropsIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &quotaServer{limit: 3, window: time.Minute, dialect: gitHubQuota}
		user := newQuotaUser(t, server)
		user.spend(t, 3, "a", "/")
		server.limit, server.dialect = 1000, func(quotaState) string { return "" }
		assert.InDelta(t, 61, user.spend(t, 50, "a", "/").Seconds(), 1)
	})
}
