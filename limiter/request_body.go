package limiter

import (
	"errors"
	"io"
	"net/http"

	"github.com/hostpace/hostpace/internal/replay"
)

// maxPeekedRequest bounds what Config.Classify can make us hold of one body.
const maxPeekedRequest = 64 << 20

// A requestBody gives each attempt the same whole body, and sees it closed.
// Its zero value is a request without one.
type requestBody struct {
	req       *http.Request
	present   bool
	recording *replay.Recording // nil if GetBody serves
	tooLong   bool              // by its stated length, to be recorded
	next      io.ReadCloser     // ready for the next attempt, and ours to close until then
}

func (b *requestBody) init(req *http.Request, maxRecorded int) {
	b.req, b.next = req, req.Body
	if b.present = req.Body != nil && req.Body != http.NoBody; !b.present {
		return
	}
	// A client that compresses in a RoundTripper of its own may leave a GetBody
	// that returns the bytes from before.
	if req.GetBody == nil || req.Header.Get("Content-Encoding") != "" {
		if b.tooLong = req.ContentLength > int64(maxRecorded); b.tooLong {
			maxRecorded = 0
		}
		b.recording, b.next = replay.Record(req.Body, maxRecorded), nil
	}
}

// peek returns a reader that uses none of the body up, or nil if there is no body.
func (b *requestBody) peek() io.ReadCloser {
	switch {
	case !b.present:
		return nil
	case b.recording != nil:
		return b.recording.Peek(maxPeekedRequest)
	}
	return &lazyBody{open: b.req.GetBody}
}

// request returns the request for one attempt, whose transport closes its body.
func (b *requestBody) request() (*http.Request, error) {
	if !b.present {
		return b.req, nil
	}
	reopen := b.req.GetBody
	if b.recording != nil {
		reopen = rewinder(b.recording)
	}
	body := b.next
	if b.next = nil; body == nil {
		var err error
		if body, err = reopen(); err != nil {
			return nil, ours(err)
		}
	}
	return withBody(b.req, body, reopen), nil
}

func (b *requestBody) broken() bool { return b.recording != nil && b.recording.Broken() }

// mayRewind is false if rewind is known to be of no use.
func (b *requestBody) mayRewind() bool { return !b.tooLong && !b.broken() }

// rewind readies the body for another attempt. If it cannot, the last attempt,
// which may still be sending, is left undisturbed.
func (b *requestBody) rewind() bool {
	if !b.present {
		return true
	}
	if b.recording != nil {
		var ok bool
		b.next, ok = b.recording.Rewind()
		return ok
	}
	body, err := b.req.GetBody()
	if err == nil {
		b.next = body
	}
	return err == nil
}

func (b *requestBody) release() {
	if b.next != nil {
		_ = b.next.Close()
	}
	if b.recording != nil {
		b.recording.Release()
	}
}

// rewinder is a GetBody, with which the base transport makes retries of its own.
func rewinder(r *replay.Recording) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) {
		if body, ok := r.Rewind(); ok {
			return body, nil
		}
		return nil, errors.New("the request body is too long to send again")
	}
}

// withBody copies the request, since a RoundTripper must not change it.
func withBody(req *http.Request, body io.ReadCloser, getBody func() (io.ReadCloser, error)) *http.Request {
	changed := *req
	changed.Body, changed.GetBody = body, getBody
	return &changed
}

// A lazyBody is opened only if it is read.
type lazyBody struct {
	open func() (io.ReadCloser, error)
	body io.ReadCloser
}

func (l *lazyBody) Read(p []byte) (int, error) {
	if l.body == nil {
		body, err := l.open()
		if err != nil {
			return 0, err
		}
		l.body = body
	}
	return l.body.Read(p)
}

func (l *lazyBody) Close() error {
	if l.body == nil {
		return nil
	}
	return l.body.Close()
}
