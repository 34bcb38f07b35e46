package limiter_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
)

// A judgedReply is one answer of a judgedServer. It is its own response body.
type judgedReply struct {
	io.Reader
	status int
	header http.Header
	err    error
	closed bool
}

func (r *judgedReply) Close() error {
	r.closed = true
	return nil
}

func judgedText(status int, body string) *judgedReply {
	return &judgedReply{status: status, Reader: strings.NewReader(body)}
}

// A judgedServer gives its replies in order, and notes what it was sent and when.
type judgedServer struct {
	replies []*judgedReply
	start   time.Time
	times   []time.Duration
	bodies  []string
}

func (s *judgedServer) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	r := s.replies[min(len(s.times), len(s.replies)-1)]
	s.times, s.bodies = append(s.times, time.Since(s.start)), append(s.bodies, string(body))
	if r.err != nil {
		return nil, r.err
	}
	return &http.Response{StatusCode: r.status, Header: r.header, Body: r, ContentLength: -1}, nil
}

// send makes one call, with the body "doc", through a limiter that has this Judge.
func (s *judgedServer) send(t *testing.T, method string, judge func(*http.Response, error) error) (*http.Response, error) {
	l, err := limiter.New(limiter.Config{Judge: judge})
	require.NoError(t, err)
	req, err := http.NewRequestWithContext(t.Context(), method, "https://api.example.com/files", strings.NewReader("doc"))
	require.NoError(t, err)
	s.start = time.Now()
	return l.Transport(s).RoundTrip(req)
}

// judgeByBody reads all that it may, and takes a body that says "slow down" for a refusal.
func judgeByBody(after time.Duration) func(*http.Response, error) error {
	return func(resp *http.Response, _ error) error {
		defer resp.Body.Close()
		if body, _ := io.ReadAll(resp.Body); bytes.Contains(body, []byte("slow down")) {
			return retry.Throttled(nil, after)
		}
		return nil
	}
}

func requireJudgedBody(t *testing.T, want string, resp *http.Response) {
	t.Helper()
	got, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.True(t, want == string(got), "got %d bytes, want %d: %.40q", len(got), len(want), got)
	require.NoError(t, resp.Body.Close())
}

func TestJudgeFindsARefusalInABody(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusBadRequest, http.StatusOK} {
		synctest.Test(t, func(t *testing.T) {
			server := judgedServer{replies: []*judgedReply{judgedText(status, "slow down"), judgedText(201, "made")}}
			resp, err := server.send(t, http.MethodPost, judgeByBody(30*time.Second))
			require.NoError(t, err)
			requireJudgedBody(t, "made", resp)
			assert.Equal(t, []string{"doc", "doc"}, server.bodies)
			assert.InDelta(t, 30, server.times[1].Seconds(), 0.1)
			assert.True(t, server.replies[0].closed)
		})
	}
}

func TestAJudgedRefusalWithNoHintObeysRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := judgedServer{replies: []*judgedReply{judgedText(400, "slow down"), judgedText(200, "")}}
		server.replies[0].header = http.Header{"Retry-After": {"45"}}
		_, err := server.send(t, http.MethodPost, judgeByBody(0))
		require.NoError(t, err)
		assert.InDelta(t, 45, server.times[1].Seconds(), 0.1)
	})
}

func TestAJudgedRefusalBeyondMaxSleepFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := judgedServer{replies: []*judgedReply{judgedText(403, "slow down")}}
		_, err := server.send(t, http.MethodPost, judgeByBody(3*time.Hour))
		var late *limiter.WaitError
		require.ErrorAs(t, err, &late)
		assert.Equal(t, 403, late.StatusCode)
		assert.Equal(t, server.start.Add(3*time.Hour), late.RetryAt)
		assert.Zero(t, time.Since(server.start))
	})
}

func TestJudgeFindsARefusalInAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		goAway := errors.New("http2: server sent GOAWAY and closed the connection; ErrCode=ENHANCE_YOUR_CALM")
		server := judgedServer{replies: []*judgedReply{{err: goAway}, judgedText(201, "made")}}
		resp, err := server.send(t, http.MethodPost, func(resp *http.Response, err error) error {
			assert.NotEqual(t, resp == nil, err == nil)
			if errors.Is(err, goAway) {
				return retry.Throttled(err, 5*time.Second)
			}
			return nil
		})
		require.NoError(t, err)
		requireJudgedBody(t, "made", resp)
		assert.InDelta(t, 5, server.times[1].Seconds(), 0.1)
	})
}

func TestJudgeMarksAResultAsFinal(t *testing.T) {
	final := func(*http.Response, error) error { return retry.Permanent(errors.New("final")) }
	synctest.Test(t, func(t *testing.T) {
		for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
			server := judgedServer{replies: []*judgedReply{judgedText(status, "out of credit")}}
			resp, err := server.send(t, http.MethodGet, final)
			require.NoError(t, err)
			assert.Equal(t, status, resp.StatusCode)
			requireJudgedBody(t, "out of credit", resp)
			assert.Len(t, server.times, 1)
		}

		server := judgedServer{replies: []*judgedReply{{err: io.ErrUnexpectedEOF}}}
		_, err := server.send(t, http.MethodGet, final)
		assert.Same(t, io.ErrUnexpectedEOF, err, "the caller gets the transport's error, not the judge's")
		assert.Len(t, server.times, 1)
	})
}

func TestAJudgedFailureIsRetriedOnlyWhereThatIsSafe(t *testing.T) {
	for method, want := range map[string]string{http.MethodGet: "done", http.MethodPost: "busy"} {
		synctest.Test(t, func(t *testing.T) {
			server := judgedServer{replies: []*judgedReply{judgedText(409, "busy"), judgedText(200, "done")}}
			resp, err := server.send(t, method, func(resp *http.Response, _ error) error {
				if resp.StatusCode == http.StatusConflict {
					return errors.New("busy")
				}
				return nil
			})
			require.NoError(t, err)
			requireJudgedBody(t, want, resp)
		})
	}
}

func TestTheUsualRulesApplyWhereJudgeHasNoOpinion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := judgedServer{replies: []*judgedReply{judgedText(429, ""), judgedText(403, "no access")}}
		resp, err := server.send(t, http.MethodPost, judgeByBody(0))
		require.NoError(t, err)
		requireJudgedBody(t, "no access", resp)
		assert.Len(t, server.times, 2)
	})
}

func TestJudgeSeesOneMiBAndTheCallerGetsAll(t *testing.T) {
	for _, size := range []int{0, 1, 1 << 20, 1<<20 + 1, 5 << 20} {
		body := strings.Repeat("0123456", size/7+1)[:size]
		server := judgedServer{replies: []*judgedReply{judgedText(200, body)}}
		resp, err := server.send(t, http.MethodGet, func(resp *http.Response, _ error) error {
			seen, err := io.Copy(io.Discard, resp.Body)
			assert.NoError(t, err)
			assert.EqualValues(t, min(size, 1<<20), seen)
			return resp.Body.Close()
		})
		require.NoError(t, err)
		assert.False(t, server.replies[0].closed)
		requireJudgedBody(t, body, resp)
		assert.True(t, server.replies[0].closed)
	}
}

func TestJudgeWaitsForNoMoreOfAStreamThanItReads(t *testing.T) {
	for _, peek := range []int{0, 3} {
		synctest.Test(t, func(t *testing.T) {
			feed, writer := io.Pipe()
			go func() {
				_, _ = io.WriteString(writer, "first\n")
				time.Sleep(time.Hour)
				_, _ = io.WriteString(writer, "second\n")
				_ = writer.Close()
			}()
			server := judgedServer{replies: []*judgedReply{{status: 200, Reader: feed}}}
			resp, err := server.send(t, http.MethodGet, func(resp *http.Response, _ error) error {
				_, err := io.ReadFull(resp.Body, make([]byte, peek))
				return err
			})
			require.NoError(t, err)
			assert.Zero(t, time.Since(server.start))
			requireJudgedBody(t, "first\nsecond\n", resp)
		})
	}
}

func TestABodyCutShortUnderJudgeIsCutShortForTheCaller(t *testing.T) {
	// This reader fails once, and would then seem to end cleanly.
	server := judgedServer{replies: []*judgedReply{{status: 200, Reader: iotest.TimeoutReader(strings.NewReader("part"))}}}
	resp, err := server.send(t, http.MethodGet, judgeByBody(0))
	require.NoError(t, err)
	body, err := io.ReadAll(resp.Body)
	assert.Equal(t, "part", string(body))
	assert.ErrorIs(t, err, iotest.ErrTimeout)
}

func TestAJudgeThatPanicsLeaksNoBody(t *testing.T) {
	server := judgedServer{replies: []*judgedReply{judgedText(200, "x")}}
	assert.PanicsWithValue(t, "oops", func() {
		_, _ = server.send(t, http.MethodGet, func(*http.Response, error) error { panic("oops") })
	})
	assert.True(t, server.replies[0].closed)
}
