// Package replay records a stream as it is read, so that it can be read again.
package replay

import (
	"errors"
	"io"
	"slices"
	"sync"
)

var (
	errSuperseded = errors.New("read of a request body that has been closed or is being sent again")
	errTooLong    = errors.New("the request body is too long to be read ahead")
)

// A Recording hands out successive readers of one source. Each yields the whole
// stream from its start, or an error; never a part passed off as the whole.
//
// net/http may abandon a reader in the middle of a Read, and over HTTP/2 waits
// for Close to interrupt it. The source has to stay open for the next reader, so
// it is read on a goroutine of its own, which ends when that Read does.
type Recording struct {
	source io.ReadCloser
	limit  int

	mu       sync.Mutex
	changed  sync.Cond
	recorded []byte
	fetching bool    // a Read of the source is under way
	spoiled  bool    // the stream is too long, so the current reader is the last
	err      error   // that ended the source
	current  *reader // nil once it is closed
	released bool
	closed   bool
}

// Record keeps up to limit bytes of source.
func Record(source io.ReadCloser, limit int) *Recording {
	r := &Recording{source: source, limit: limit}
	r.changed.L = &r.mu
	return r
}

// Rewind voids the previous reader and returns a new one. If the stream was too
// long to keep, it returns false and leaves that reader alone.
func (r *Recording) Rewind() (io.ReadCloser, bool) { return r.rewind(0) }

// Peek returns a reader of at most limit bytes, all of which are kept whatever
// the recording's own limit. It is for use before the first Rewind.
func (r *Recording) Peek(limit int) io.ReadCloser {
	rd, _ := r.rewind(limit)
	return rd
}

func (r *Recording) rewind(peek int) (io.ReadCloser, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spoiled || r.released {
		return nil, false
	}
	r.current = &reader{Recording: r, peek: peek}
	r.changed.Broadcast()
	return r.current, true
}

// Broken reports whether the source itself has failed.
func (r *Recording) Broken() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err != nil && !r.closed && !errors.Is(r.err, io.EOF)
}

// Release says that no more readers are needed. The source is closed as soon as
// the last one has finished with it.
func (r *Recording) Release() {
	r.mu.Lock()
	r.released = true
	_ = r.unlockAndCloseIfDone()
}

func (r *Recording) unlockAndCloseIfDone() error {
	unwanted := (r.released || r.spoiled && r.err == nil) && r.current == nil || r.released && r.err != nil
	closing := unwanted && !r.closed
	r.closed = r.closed || closing
	r.mu.Unlock()
	if closing {
		return r.source.Close()
	}
	return nil
}

// fetch starts to record up to n more bytes.
func (r *Recording) fetch(n int, keepAll bool) {
	const smallestRead = 512
	r.fetching = true
	r.recorded = slices.Grow(r.recorded, smallestRead)
	room := r.recorded[len(r.recorded):min(len(r.recorded)+n, cap(r.recorded))]
	go func() {
		n, err := r.source.Read(room)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.recorded, r.err, r.fetching = r.recorded[:len(r.recorded)+n], err, false
		r.spoiled = n > 0 && !keepAll && len(r.recorded) > r.limit
		r.changed.Broadcast()
	}()
}

type reader struct {
	*Recording
	peek   int
	offset int
}

func (rd *reader) Read(p []byte) (int, error) {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	if rd.peek > 0 {
		if rd.offset >= rd.peek {
			return 0, errTooLong
		}
		p = p[:min(len(p), rd.peek-rd.offset)]
	}
	for {
		switch {
		case rd.current != rd:
			return 0, errSuperseded
		case rd.offset < len(rd.recorded):
			n := copy(p, rd.recorded[rd.offset:])
			rd.offset += n
			return n, nil
		case rd.err != nil || len(p) == 0:
			return 0, rd.err
		case rd.spoiled:
			return rd.passThrough(p)
		case !rd.fetching:
			rd.fetch(len(p), rd.peek > 0)
		}
		rd.changed.Wait()
	}
}

// passThrough reads the rest of a stream that nobody will want again.
func (rd *reader) passThrough(p []byte) (n int, err error) {
	rd.recorded = nil
	rd.mu.Unlock()
	defer func() {
		rd.mu.Lock()
		if rd.current != rd { // closing the source may have cut the Read short, even with EOF
			n, err = 0, errSuperseded
		}
		rd.err = err
	}()
	return rd.source.Read(p)
}

func (rd *reader) Close() error {
	rd.mu.Lock()
	if rd.current == rd {
		rd.current = nil
		rd.changed.Broadcast()
	}
	return rd.unlockAndCloseIfDone()
}
