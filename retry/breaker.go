package retry

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/circuit"
)

// ErrOpen matches the error of a call that an open breaker turned away. That
// error also matches the last failure, and has a method RetryAfter() time.Duration,
// the time to the next probe. A limiter also gives it to the calls of a tenant or route
// whose endless refusals have kept a pool of workers from other calls.
var ErrOpen error = errOpen

var errOpen = circuit.ErrOpen

// BreakerConfig says when a breaker opens and how often it probes. The zero
// value suits a server that may restart. For a fixed minute between probes, set
// Cooldown to time.Minute. Setting any field also changes the default of [Config.MaxOutage].
type BreakerConfig struct {
	// Off keeps the breaker closed, whatever happens.
	Off bool
	// Failures is how many different calls must fail in a row to open the
	// breaker. Each failed dial counts as a call. Zero means 5. If no field is set,
	// it doubles, up to 40, each time that the first probe is answered.
	Failures int
	// Window is the time within which they must fail. Zero means a minute.
	Window time.Duration
	// Cooldown is the wait before the first probe. Later ones grow by 15%
	// each, and all are jittered upwards. Zero means 200 ms.
	Cooldown time.Duration
	// MaxCooldown caps the wait. Zero means a minute, or Cooldown if that is longer.
	MaxCooldown time.Duration
}

// Validate returns an error that begins with the name of the field at fault, or nil.
func (c BreakerConfig) Validate() error { return circuit.Config(c).Validate() }

// A Breaker is the backoff of one source, shared by all who call it.
//
// It opens when several different calls fail in a row, so one request that
// always fails cannot open it. While it is open, one call at a time goes as a
// probe, and the first to get an answer closes it. The other calls wait, for as
// long as [Config.MaxOutage] says, and then get [ErrOpen] with the last failure.
//
// A Breaker is safe for concurrent use. A limiter.Limiter has its own for each
// host and port, and needs none around it.
type Breaker struct {
	config  circuit.Config
	start   time.Time
	circuit *circuit.Breaker
	worked  atomic.Bool
}

// NewBreaker returns a closed Breaker.
func NewBreaker(cfg BreakerConfig) (*Breaker, error) {
	if err := cfg.Validate(); err != nil {
		return nil, fmt.Errorf("retry: BreakerConfig.%w", err)
	}
	start := time.Now()
	return &Breaker{config: circuit.Config(cfg), start: start, circuit: circuit.New(start)}, nil
}

// Do is the package's [Do], with each attempt passing through the breaker. With
// [NoRetries] it never waits at an open breaker.
//
// Refusals and permanent errors show that the source is alive. An attempt that
// ctx cuts short, or that panics, shows nothing. Calls of the same Breaker made
// with fn's context count as part of this one.
func (b *Breaker) Do(ctx context.Context, cfg Config, fn func(context.Context) error) error {
	if b.config.Off {
		return Do(ctx, cfg, fn)
	}
	c := &call{ctx: ctx, fn: fn, cfg: attempt.Config(cfg), start: b.start, breaker: b}
	c.guarded.Config, c.guarded.Retry = &b.config, &c.cfg
	c.guarded.Outer, _ = ctx.Value(callKey{b}).(*circuit.Call)
	c.ctx = context.WithValue(ctx, callKey{b}, &c.guarded)
	return c.run()
}

// A callKey finds, in a context, the call of a Breaker that is under way.
type callKey struct{ *Breaker }

// Open reports whether the breaker is letting only probes through.
func (b *Breaker) Open() bool {
	statuses := b.circuit.Statuses()
	return len(statuses) > 0 && statuses[0].State != circuit.StateClosed
}
