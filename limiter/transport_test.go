package limiter_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
)

// countedBody counts its closes, and hides its reader's type from NewRequest.
type countedBody struct {
	io.Reader
	closes atomic.Int32
}

func (b *countedBody) Close() error { b.closes.Add(1); return nil }

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// endlessZeros reads without touching memory.
type endlessZeros struct{}

func (endlessZeros) Read(p []byte) (int, error) { return len(p), nil }

func postRequest(t *testing.T, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, hostURL, body)
	require.NoError(t, err)
	return req
}

func TestARefusedBodyIsSentAgainByteForByte(t *testing.T) {
	data := randomBytes(1 << 20)
	for name, prepare := range map[string]func(*http.Request){
		"without GetBody": func(*http.Request) {},
		"with a GetBody from before the encoding": func(req *http.Request) {
			req.Header.Set("Content-Encoding", "gzip")
			req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("plain")), nil }
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			body := &countedBody{Reader: iotest.HalfReader(bytes.NewReader(data))}
			req, sent := postRequest(t, body), newStopwatch()
			prepare(req)
			resp, err := newLimiter(t, limiter.Config{}).Transport(handler(func(req *http.Request) (*http.Response, error) {
				// Refuse after none, some, less and all of it.
				reads := []int64{0, 5000, 100, 2 << 20, 2 << 20}
				n := sent.lap()
				got, err := io.ReadAll(io.LimitReader(req.Body, reads[n-1]))
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(data[:min(reads[n-1], 1<<20)], got), "%s, attempt %d", name, n)
				if n < len(reads) {
					return reply(http.StatusTooManyRequests), nil
				}
				return reply(http.StatusCreated), nil
			})).RoundTrip(req)
			require.NoError(t, err)
			assert.Equal(t, http.StatusCreated, resp.StatusCode)
			assert.EqualValues(t, 1, body.closes.Load())
			assert.Same(t, body, req.Body, "the request is not changed")
		})
	}
}

func TestAHugeUploadIsHandedBackInFlatMemory(t *testing.T) {
	for _, length := range []int64{-1, 2e9} {
		req := postRequest(t, io.LimitReader(endlessZeros{}, 2e9))
		req.ContentLength = length
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		resp, err := newLimiter(t, limiter.Config{}).Transport(handler(func(req *http.Request) (*http.Response, error) {
			n, err := io.Copy(io.Discard, req.Body)
			assert.EqualValues(t, 2e9, n)
			return reply(http.StatusTooManyRequests), err
		})).RoundTrip(req)
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		assert.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<20))
	}
}

func TestABodyStillBeingReadAfterAnEarlyRefusalLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, feed := io.Pipe()
		go func() {
			for _, part := range []string{"one ", "two ", "three"} {
				time.Sleep(time.Second)
				_, _ = feed.Write([]byte(part))
			}
			feed.Close()
		}()
		sent := newStopwatch()
		base := func(req *http.Request) (*http.Response, error) {
			if sent.lap() == 1 {
				go func() { _, _ = io.Copy(io.Discard, req.Body) }() // blocks inside the pipe
				time.Sleep(1500 * ms)
				return reply(http.StatusTooManyRequests), nil
			}
			time.Sleep(time.Second) // by when the first reader has taken "two "
			body, err := io.ReadAll(req.Body)
			assert.Equal(t, "one two three", string(body))
			return reply(http.StatusCreated), err
		}
		resp, err := newLimiter(t, limiter.Config{}).Transport(handler(base)).RoundTrip(postRequest(t, source))
		require.NoError(t, err)
		assert.Equal(t, http.StatusCreated, resp.StatusCode)
	})
}

func TestABrokenBodyIsNeverSentShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errDisk, sent := errors.New("disk"), newStopwatch()
		req := postRequest(t, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errDisk)))
		_, err := newLimiter(t, limiter.Config{}).Transport(handler(func(req *http.Request) (*http.Response, error) {
			sent.lap()
			_, err := io.ReadAll(req.Body)
			return nil, err
		})).RoundTrip(req.WithContext(limiter.WithReplay(t.Context())))
		assert.Equal(t, errDisk, err)
		assert.Len(t, sent.times(), 1)
	})
}

func TestTheBodyIsClosedOnEveryPath(t *testing.T) {
	panics := func(*http.Request) limiter.Class { panic("classify") }
	for name, tc := range map[string]struct {
		cfg     limiter.Config
		prepare func(*limiter.Limiter, *http.Request)
	}{
		"bad host":  {prepare: func(_ *limiter.Limiter, req *http.Request) { req.URL.Host = "" }},
		"max sleep": {limiter.Config{Default: hostbucket.Per(1, 9*time.Hour)}, func(l *limiter.Limiter, _ *http.Request) { l.Allow(host) }},
		"bad cost":  {cfg: limiter.Config{Classify: func(*http.Request) limiter.Class { return limiter.Class{Cost: -2} }}},
		"panic":     {cfg: limiter.Config{Classify: panics}},
		"refused":   {cfg: limiter.Config{MaxSleep: time.Second}},
	} {
		for _, getBody := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				l, bodies := newLimiter(t, tc.cfg), []*countedBody{{Reader: strings.NewReader("x")}}
				req := postRequest(t, bodies[0])
				if getBody {
					req.GetBody = func() (io.ReadCloser, error) {
						bodies = append(bodies, &countedBody{Reader: strings.NewReader("x")})
						return bodies[len(bodies)-1], nil
					}
				}
				if tc.prepare != nil {
					tc.prepare(l, req)
				}
				defer func() {
					assert.Equal(t, name == "panic", recover() != nil)
					for _, body := range bodies {
						assert.EqualValues(t, 1, body.closes.Load(), name)
					}
				}()
				resp, err := l.Transport(handler(func(*http.Request) (*http.Response, error) {
					return reply(http.StatusTooManyRequests), nil
				})).RoundTrip(req)
				assert.Error(t, err)
				assert.Nil(t, resp)
			})
		}
	}
}

func TestARetriedResponseIsDrainedOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled, _ := io.Pipe()
		endless, sent := &countedBody{Reader: endlessZeros{}}, newStopwatch()
		status, err := get(t.Context(), newLimiter(t, limiter.Config{}).Transport(handler(func(*http.Request) (*http.Response, error) {
			resp := reply(http.StatusBadGateway)
			switch sent.lap() {
			case 1:
				resp.Body = stalled
			case 2:
				resp.Body = endless
			default:
				resp.StatusCode = http.StatusOK
			}
			return resp, nil
		})), hostURL)
		require.NoError(t, err)
		assert.Equal(t, http.StatusOK, status)
		assert.Less(t, sent.now(), time.Second)
		assert.EqualValues(t, 1, endless.closes.Load())
	})
}

func TestRetriesReuseTheConnection(t *testing.T) {
	var requests, conns atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1)%2 == 1 {
			http.Error(w, strings.Repeat("slow down ", 1000), http.StatusTooManyRequests)
		}
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			conns.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	client := &http.Client{Transport: newLimiter(t, limiter.Config{NoLearning: true}).Transport(server.Client().Transport)}
	for range 5 {
		status, err := get(t.Context(), client.Transport, server.URL)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, status)
	}
	assert.EqualValues(t, 1, conns.Load())

	client.CloseIdleConnections()
	_, err := get(t.Context(), client.Transport, server.URL)
	require.NoError(t, err)
	assert.EqualValues(t, 2, conns.Load(), "CloseIdleConnections is forwarded")
}

func TestAnUpgradedConnectionStaysWritable(t *testing.T) {
	conn, peer := net.Pipe()
	defer peer.Close()
	l := newLimiter(t, limiter.Config{
		Caps: limiter.Caps{InFlight: 1, BytesPerSecond: 10}, HoldSlotUntilClose: true,
		Judge: func(resp *http.Response, _ error) error { _, err := io.ReadAll(resp.Body); return err },
	})
	req, err := http.NewRequestWithContext(context.Background(), http.MethodGet, hostURL, nil)
	require.NoError(t, err)
	resp, err := l.Transport(handler(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusSwitchingProtocols, Body: conn}, nil
	})).RoundTrip(req)
	require.NoError(t, err)
	assert.Same(t, conn, resp.Body)
	assert.Zero(t, statusOf(t, l, host).InFlight)
}

func TestARequestCancelledThroughItsChannelIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, errCancelled := newLimiter(t, limiter.Config{}), errors.New("net/http: request canceled")
		req, err := http.NewRequest(http.MethodGet, hostURL, nil)
		require.NoError(t, err)
		cancel := make(chan struct{})
		req.Cancel = cancel //nolint:staticcheck // as http.Client does for its Timeout
		_, err = l.Transport(handler(func(*http.Request) (*http.Response, error) { close(cancel); return nil, errCancelled })).RoundTrip(req)
		assert.Equal(t, errCancelled, err)
		assert.Empty(t, statusOf(t, l, host).Breakers)
	})
}

func TestAnIdleStreamedBodyDoesNotHangHTTP2(t *testing.T) {
	source, feed := io.Pipe()
	var requests atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if requests.Add(1) == 1 {
			_, _ = io.ReadFull(req.Body, make([]byte, len("first, ")))
			http.Error(w, "slow down", http.StatusTooManyRequests)
			return
		}
		_, _ = feed.Write([]byte("then the rest")) // only once the retry has come
		feed.Close()
		body, _ := io.ReadAll(req.Body)
		_, _ = w.Write(body)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	go func() { _, _ = feed.Write([]byte("first, ")) }()

	client := &http.Client{Transport: newLimiter(t, limiter.Config{}).Transport(server.Client().Transport), Timeout: time.Minute}
	resp, err := client.Post(server.URL, "text/plain", source)
	require.NoError(t, err)
	defer resp.Body.Close()
	echoed, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "first, then the rest", string(echoed))
}
