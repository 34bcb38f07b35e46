package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

const maxSilence = 5 * time.Minute

// A stallGuard fails an attempt in which no byte has moved for maxSilence. It
// goes under the limiter, so that no wait for a turn counts, as it would against
// Client.Timeout; and a large attachment may take as long as it needs.
type stallGuard struct{ base http.RoundTripper }

func (g stallGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(maxSilence, func() { cancel(fmt.Errorf("the server was silent for %v", maxSilence)) })
	req = req.WithContext(ctx)
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = watchedBody{req.Body, timer, func() {}}
	}
	end := func() {
		timer.Stop()
		cancel(nil)
	}
	resp, err := g.base.RoundTrip(req)
	if err != nil {
		end()
		return nil, err
	}
	resp.Body = watchedBody{resp.Body, timer, end}
	return resp, nil
}

// A watchedBody restarts its timer at each read.
type watchedBody struct {
	io.ReadCloser
	timer  *time.Timer
	closed func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(maxSilence)
	return b.ReadCloser.Read(p)
}

func (b watchedBody) Close() error {
	defer b.closed()
	return b.ReadCloser.Close()
}
