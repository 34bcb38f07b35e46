package limiter

import (
	"context"
	"errors"
	"time"
)

// An Event is one step of one call: a Wait, an Allow, a Do or a request. A Start
// counts only if it runs out of MaxSleep, and has no Host if MaxJobs was why.
type Event struct {
	Host     string
	Kind     EventKind
	Result   Result        // of the call if it has ended, or of the attempt that is retried
	Duration time.Duration // of the wait, or of the whole call if it has ended
}

// An EventKind is a kind of [Event].
type EventKind uint8

// Each call starts and ends once. In between it may be throttled, which is a
// wait in the queue, and retried any number of times. A wait is told once the
// attempt that followed it is over.
const (
	CallStarted EventKind = iota
	CallThrottled
	CallRetried
	CallEnded
)

// A Result is how a call or an attempt ended.
type Result string

// The results.
const (
	ResultOK          Result = "ok" // admitted, or answered with neither a refusal nor a failure
	ResultError       Result = "error"
	ResultRefusal     Result = "refusal" // by the server, a bare 503 included
	ResultDenied      Result = "denied"  // by Allow
	ResultCanceled    Result = "canceled"
	ResultDeadline    Result = "deadline"
	ResultMaxSleep    Result = "max_sleep"
	ResultBreakerOpen Result = "breaker_open"
)

// Observe has f told of each step of every later call, for metrics; package
// promlimit uses it. It runs on the caller's goroutine, so it must be quick and
// safe for concurrent use.
func (l *Limiter) Observe(f func(Event)) {
	l.configure.Lock()
	defer l.configure.Unlock()
	s := *l.settings.Load()
	if earlier := s.observer; earlier == nil {
		s.observer = f
	} else {
		s.observer = func(e Event) { earlier(e); f(e) }
	}
	l.settings.Store(&s)
}

func (c *call) tell(kind EventKind, result Result, d time.Duration) {
	observer := c.settings.observer
	if observer == nil {
		return
	}
	// A wait is told only now, when no slot is held that a panic could strand.
	if waited := c.throttled; waited > 0 {
		c.throttled = 0
		observer(Event{Host: c.host.Key(), Kind: CallThrottled, Duration: waited})
	}
	observer(Event{Host: c.host.Key(), Kind: kind, Result: result, Duration: d})
}

// tellStart returns the time to give to tellEnd. Both are for observed calls only.
func (c *call) tellStart() time.Duration {
	c.tell(CallStarted, "", 0)
	return c.limiter.hosts.Now()
}

func (c *call) tellEnd(start time.Duration) {
	result := c.result
	if result == "" || result == ResultError || result == ResultRefusal {
		if err := c.ctx.Err(); errors.Is(err, context.DeadlineExceeded) {
			result = ResultDeadline
		} else if err != nil {
			result = ResultCanceled
		} else if result == "" {
			result = ResultError
		}
	}
	c.tell(CallEnded, result, c.limiter.hosts.Now()-start)
}
