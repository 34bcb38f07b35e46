// Package attempt decides whether a call is tried again, and after how long.
// It is the part that package retry and the limiter's loop have in common.
package attempt

import (
	"errors"
	"time"
)

// Kind is what the result of one attempt means.
type Kind uint8

const (
	// Success is a nil error.
	Success Kind = iota
	// Failure is an unmarked error: worth another try.
	Failure
	// Permanent is an error from a healthy host that another try would repeat.
	Permanent
	// Throttled is a refusal: nothing was applied, and the host wants less.
	Throttled
)

// mark gives an error a Kind, and changes neither its text nor what it matches.
type mark struct {
	err   error
	kind  Kind
	after time.Duration
}

func (m *mark) Error() string {
	if m.err == nil {
		return "throttled"
	}
	return m.err.Error()
}

func (m *mark) Unwrap() error { return m.err }

// MarkPermanent marks err as Permanent. Nil stays nil.
func MarkPermanent(err error) error {
	if err == nil {
		return nil
	}
	return &mark{err: err, kind: Permanent}
}

// MarkThrottled marks err, which may be nil, as Throttled.
func MarkThrottled(err error, after time.Duration) error {
	return &mark{err: err, kind: Throttled, after: max(after, 0)}
}

// Inspect returns err's kind and, for a refusal, the wait that it asked for.
// Of several marks, the outermost counts.
func Inspect(err error) (kind Kind, after time.Duration) {
	if err == nil {
		return Success, 0
	}
	if m, ok := errors.AsType[*mark](err); ok {
		return m.kind, m.after
	}
	return Failure, 0
}

// Unmarked hides err's marks from Inspect, for an error that has been acted on
// and is now only being quoted. It still matches all that it did.
func Unmarked(err error) error {
	if kind, _ := Inspect(err); kind == Success || kind == Failure {
		return err
	}
	return &mark{err: err, kind: Failure}
}
