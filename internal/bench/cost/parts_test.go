package cost

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/limiter/grpclimit"
	"github.com/hostpace/hostpace/limiter/promlimit"
	"github.com/hostpace/hostpace/retry"
)

func succeed(context.Context) error { return nil }

// pauseTenants gives each of n accounts a part of its own, by a long pause that another account proves not to share.
func pauseTenants(b *testing.B, l *limiter.Limiter, n int) {
	hurried := limiter.WithMaxSleep(context.Background(), 0)
	for i := range n {
		err := l.Do(limiter.WithAccount(hurried, fmt.Sprint("paused", i)), host, func(context.Context) error {
			return retry.Throttled(nil, time.Hour)
		})
		require.ErrorIs(b, err, limiter.ErrMaxSleep)
		require.NoError(b, l.Do(limiter.WithAccount(hurried, "working"), host, succeed))
	}
	require.Len(b, l.Snapshot()[0].Parts, n)
}

// BenchmarkParts times each way in, on a host where parts have been found.
func BenchmarkParts(b *testing.B) {
	for _, n := range []int{1, 10_000} {
		b.Run(fmt.Sprint("parts=", n), func(b *testing.B) {
			l := newLimiter(b, limiter.Config{Logger: slog.New(slog.DiscardHandler)})
			before, start := heapInUse(), time.Now()
			pauseTenants(b, l, n)
			b.Logf("%v and %.0f B for each part", time.Since(start)/time.Duration(n), (heapInUse()-before)/float64(n))

			ctx := limiter.WithAccount(context.Background(), "working")
			rt, req := l.Transport(newOKTransport()), requests(b, []string{"https://" + host + "/db/doc"})[0]
			timeCalls := func(name string, call func() bool) {
				b.Run(name, func(b *testing.B) { callFrom(b, 1, 1, func(int) bool { return call() }) })
			}
			timeCalls("Wait", func() bool { return l.Wait(ctx, host) == nil })
			timeCalls("Allow", func() bool { return l.Allow(host) })
			timeCalls("Do", func() bool { return l.Do(ctx, host, succeed) == nil })
			timeCalls("Transport", func() bool { _, err := rt.RoundTrip(req); return err == nil })
			timeCalls("Snapshot", func() bool { return len(l.Snapshot()) == 1 })
			timeAdapters(b, l)
		})
	}
}

// BenchmarkAmongHosts times the remaining ways in to one host, while the limiter knows others.
func BenchmarkAmongHosts(b *testing.B) {
	for _, n := range []int{1, 1_000_000} {
		b.Run(fmt.Sprint("hosts=", n), func(b *testing.B) {
			l := newLimiter(b, limiter.Config{
				Default: hostbucket.Per(1, time.Hour), Hosts: map[string]hostbucket.Limit{host: generous}, StateFile: filepath.Join(b.TempDir(), "state"),
			})
			for _, other := range bareHosts(n) {
				l.Allow(other)
			}
			b.Run("store", storePauses(l))
			timeAdapters(b, l)
		})
	}
}

// timeAdapters times a gRPC call with no network, a download with one cut, and a scrape.
func timeAdapters(b *testing.B, l *limiter.Limiter) {
	conn, err := grpc.NewClient("passthrough:///"+host, grpc.WithTransportCredentials(insecure.NewCredentials())) // it never dials
	require.NoError(b, err)
	defer conn.Close()
	intercept := grpclimit.Unary(l)
	answer := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }
	b.Run("gRPC", func(b *testing.B) {
		callFrom(b, 1, 1, func(int) bool { return intercept(context.Background(), "/db/Get", nil, nil, conn, answer) == nil })
	})
	b.Run("resume", resumeCuts(l, 1))

	registry := prometheus.NewRegistry()
	registry.MustRegister(promlimit.NewCollector(l, promlimit.Config{}))
	handler, req := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), httptest.NewRequest(http.MethodGet, "/", nil)
	b.Run("scrape", func(b *testing.B) {
		for b.Loop() {
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, req)
			require.Equal(b, http.StatusOK, response.Code)
		}
	})
}

func storePauses(l *limiter.Limiter) func(*testing.B) {
	return func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			require.NoError(b, l.Pause("other.example.com", time.Hour+time.Duration(i)*10*time.Second))
		}
	}
}

// BenchmarkStateFile times storing one more pause, and starting from the file.
func BenchmarkStateFile(b *testing.B) {
	for _, n := range []int{1, 10_000} {
		b.Run(fmt.Sprint("parts=", n), func(b *testing.B) {
			cfg := limiter.Config{StateFile: filepath.Join(b.TempDir(), "state"), Logger: slog.New(slog.DiscardHandler)}
			l := newLimiter(b, cfg)
			pauseTenants(b, l, n)
			b.Run("store", storePauses(l))
			b.Run("load", func(b *testing.B) {
				last := limiter.WithAccount(limiter.WithMaxSleep(context.Background(), 0), fmt.Sprint("paused", n-1))
				for b.Loop() {
					require.ErrorIs(b, newLimiter(b, cfg).Wait(last, host), limiter.ErrMaxSleep)
				}
			})
		})
	}
}

// A cutServer serves an object from memory, and breaks off each response after a kilobyte.
type cutServer []byte

const cutAfter = 1 << 10

func (object cutServer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, from := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Etag": {`"1"`}}}, 0
	if asked, ok := strings.CutPrefix(req.Header.Get("Range"), "bytes="); ok {
		first, _, _ := strings.Cut(asked, "-")
		from, _ = strconv.Atoi(first)
		resp.StatusCode = http.StatusPartialContent
		resp.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(object)-1, len(object)))
	}
	body := io.Reader(bytes.NewReader(object[from : from+cutAfter]))
	if from+cutAfter < len(object) {
		body = io.MultiReader(body, iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	resp.Body, resp.ContentLength = io.NopCloser(body), int64(len(object)-from)
	return resp, nil
}

// BenchmarkResume times each cut of a download.
func BenchmarkResume(b *testing.B) {
	for _, cuts := range []int{1, 10_000} {
		b.Run(fmt.Sprint("cuts=", cuts), resumeCuts(newLimiter(b, limiter.Config{}), cuts))
	}
}

func resumeCuts(l *limiter.Limiter, cuts int) func(*testing.B) {
	return func(b *testing.B) {
		object := make(cutServer, (cuts+1)*cutAfter)
		rt, req := l.Transport(object), requests(b, []string{"https://" + host})[0]
		for b.Loop() {
			resp, err := rt.RoundTrip(req)
			require.NoError(b, err)
			n, err := io.Copy(io.Discard, resp.Body)
			require.NoError(b, err)
			require.EqualValues(b, len(object), n)
		}
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*cuts), "ns/cut")
	}
}
