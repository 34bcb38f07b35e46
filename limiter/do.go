package limiter

import (
	"context"
	"errors"
	"sync"

	"github.com/hostpace/hostpace/internal/adapt"
	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/circuit"
	"github.com/hostpace/hostpace/internal/pace"
)

// Do paces and retries a call that is not HTTP, or that spans several requests.
// What fn returns decides what happens next:
//
//   - nil or a [retry.Permanent] error is returned.
//   - [retry.Throttled] slows or pauses the host, and fn is called again.
//   - Any other error is retried as Config.Retry says, and counts toward the
//     breaker. The last one is returned.
//
// A call that cannot go in time returns a [*WaitError]. Calls to the same host
// made with fn's context share Do's slot, and the first of them uses its token.
func (l *Limiter) Do(ctx context.Context, hostOrURL string, fn func(context.Context) error) error {
	s := l.settings.Load()
	h, err := l.host(s, hostOrURL)
	if err != nil {
		return err
	}
	var a attempts
	a.init(ctx, l, s, h, optionsOf(ctx), 1)
	a.guard.address = hostOrURL
	if a.guard.shared = a.outer.sharedTickets(); a.guard.shared == nil {
		a.guard.shared = new(tickets)
	}
	defer a.guard.handBack()
	if s.observer != nil {
		defer a.tellEnd(a.tellStart())
	}
	for {
		var v verdict
		if err := a.run(fn, &v); err != nil {
			return err
		}
		delay, again, err := a.next(&v)
		if err != nil {
			return err
		}
		if !again {
			if cause := contextError(ctx); gaveUp(cause) && errors.Is(v.err, context.Canceled) {
				return cause // fn only noticed that its job was aborted
			}
			return v.err
		}
		if err := a.backOff(delay); err != nil {
			return err
		}
	}
}

// run makes one attempt, unless it returns an error.
func (a *attempts) run(fn func(context.Context) error, v *verdict) error {
	n := &nest{limiter: a.limiter, key: a.host.Key(), tickets: a.guard.shared}
	if err := a.begin(&n.pass); err != nil {
		return err
	}
	defer a.end(&n.pass, v)
	a.guard.handBack()
	v.err = fn(with(a.ctx, func(o *options) { n.parent, o.nest = o.nest, n }))

	kind, _ := attempt.Inspect(v.err)
	if kind == attempt.Failure && (a.ctx.Err() != nil || gaveUp(v.err)) {
		return nil
	}
	v.mark(v.err)
	if kind == attempt.Permanent {
		v.Kind = adapt.Accepted
	}
	return nil
}

// A nest is an attempt of Do, as the calls made inside it see it.
type nest struct {
	parent  *nest
	limiter *Limiter
	key     string
	pass    pace.Pass
	tickets *tickets
}

// find returns the innermost attempt on this host, or nil.
func (n *nest) find(l *Limiter, key string) *nest {
	for n != nil && (n.limiter != l || n.key != key) {
		n = n.parent
	}
	return n
}

func (n *nest) sharedTickets() *tickets {
	if n == nil {
		return nil
	}
	return n.tickets
}

// tickets lets a Do and the calls inside it face each breaker as one call, so
// that they count as one failure and never wait for their own probe.
type tickets struct {
	mu   sync.Mutex
	idle map[pace.Endpoint]circuit.Ticket
}

func (t *tickets) take(e pace.Endpoint) circuit.Ticket {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.idle, e)
	return t.idle[e]
}

func (t *tickets) put(e pace.Endpoint, ticket circuit.Ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idle == nil {
		t.idle = map[pace.Endpoint]circuit.Ticket{}
	}
	t.idle[e] = ticket
}
