// Package replay records a stream as it is read, so that it can be read again.
package replay

import (
	"errors"
	"io"
	"sync"
)

var (
	errSuperseded = errors.New("read of a request body that has been closed or is being sent again")
	errTooLong    = errors.New("the request body is too long to be read ahead")
)

// A Recording hands out successive readers of one source. Each yields the whole
// stream from its start, or an error; never a part passed off as the whole.
//
// An abandoned reader may still be inside the source's Read, as net/http's is
// after an early refusal. What it gets is kept for its successor.
type Recording struct {
	source   io.ReadCloser
	sourceMu sync.Mutex // held across a Read of the source

	mu       sync.Mutex
	limit    int
	recorded []byte
	spoiled  bool    // some of the stream was not kept
	err      error   // that ended the source
	current  *reader // nil once it is closed
	released bool
	closed   bool
}

// Record keeps up to limit bytes of source.
func Record(source io.ReadCloser, limit int) *Recording {
	return &Recording{source: source, limit: limit}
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
	return r.current, true
}

// Broken reports whether the source itself has failed.
func (r *Recording) Broken() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err != nil && !errors.Is(r.err, io.EOF)
}

// Release says that no more readers are needed. The source is closed as soon as
// the last one has finished with it.
func (r *Recording) Release() {
	r.mu.Lock()
	r.released = true
	_ = r.unlockAndCloseIfDone()
}

func (r *Recording) unlockAndCloseIfDone() error {
	done := r.released && !r.closed && (r.current == nil || r.err != nil)
	r.closed = r.closed || done
	r.mu.Unlock()
	if done {
		return r.source.Close()
	}
	return nil
}

type reader struct {
	*Recording
	peek   int
	offset int
}

func (rd *reader) Read(p []byte) (int, error) {
	if rd.peek > 0 {
		if rd.offset >= rd.peek {
			return 0, errTooLong
		}
		p = p[:min(len(p), rd.peek-rd.offset)]
	}
	if n, err := rd.readRecorded(p); n > 0 || err != nil {
		return n, err
	}
	rd.sourceMu.Lock()
	defer rd.sourceMu.Unlock()
	if n, err := rd.readRecorded(p); n > 0 || err != nil { // a predecessor may have added some
		return n, err
	}
	n, err := rd.source.Read(p)

	rd.mu.Lock()
	defer rd.mu.Unlock()
	// Once a successor has been promised the whole stream, it must all be kept.
	mayDrop := rd.peek == 0 && (rd.current == rd || rd.current == nil)
	if mayDrop && n > 0 && len(rd.recorded)+n > rd.limit {
		rd.spoiled, rd.recorded = true, nil
	}
	if !rd.spoiled {
		rd.recorded = append(rd.recorded, p[:n]...)
		rd.offset += n
	}
	rd.err = err
	return n, err
}

func (rd *reader) readRecorded(p []byte) (int, error) {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	switch {
	case rd.current != rd:
		return 0, errSuperseded
	case rd.offset < len(rd.recorded):
		n := copy(p, rd.recorded[rd.offset:])
		rd.offset += n
		return n, nil
	}
	return 0, rd.err
}

func (rd *reader) Close() error {
	rd.mu.Lock()
	if rd.current == rd {
		rd.current = nil
	}
	return rd.unlockAndCloseIfDone()
}
