package limiter

import (
	"errors"
	"net"
	"strings"
	"time"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/circuit"
	"github.com/hostpace/hostpace/internal/pace"
)

// A guard is a call's dealings with the breaker of its host and port.
// A host has none until something fails, and until then all this is idle.
type guard struct {
	address, scheme string // as the caller wrote them
	endpoint        pace.Endpoint
	ticket          circuit.Ticket

	shared   *tickets // of the enclosing Do, if any
	borrowed bool
}

// breaker returns nil, which is always closed, if the endpoint has none.
func (a *attempts) breaker() *circuit.Breaker {
	if !a.host.HasBreakers() || a.settings.Breaker.Off {
		return nil
	}
	return a.host.Breaker(a.guard.prepare())
}

func (a *attempts) enterBreaker() error {
	b := a.breaker()
	if b.Good(&a.guard.ticket) {
		return nil
	}
	since := a.limiter.hosts.Now()
	left, _ := a.patience.Within(a.ctx)
	err := b.Enter(a.ctx, &a.guard.ticket, attempt.Config(a.settings.Retry).Patience(), since+left)
	a.patience.Max -= a.limiter.hosts.Now() - since
	if open, ok := errors.AsType[*circuit.OpenError](err); ok {
		return a.waitError(circuit.ErrOpen, ResultBreakerOpen, time.Until(open.RetryAt), addressOf(a.guard.endpoint)+" keeps failing")
	}
	if err != nil {
		return contextError(a.ctx)
	}
	return nil
}

func (a *attempts) report(health circuit.Outcome) circuit.Change {
	b := a.breaker()
	if b == nil && health != circuit.Success && health != circuit.Abandoned && !a.settings.Breaker.Off {
		b = a.host.AddBreaker(a.guard.prepare(), circuit.Config(a.settings.Breaker))
	}
	return b.Report(&a.guard.ticket, health)
}

func (a *attempts) logTurn(turn circuit.Change) {
	switch turn {
	case circuit.Opened:
		a.settings.Logger.Warn("breaker opened", "host", a.host.Key(), "address", addressOf(a.guard.endpoint))
	case circuit.Closed:
		a.settings.Logger.Info("breaker closed", "host", a.host.Key(), "address", addressOf(a.guard.endpoint))
	case circuit.Unchanged:
	}
}

// prepare works out the endpoint, and takes over the ticket that Do has for it.
func (g *guard) prepare() pace.Endpoint {
	if g.endpoint.Name == "" {
		g.endpoint = endpointOf(g.scheme, g.address)
	}
	if g.shared != nil && !g.borrowed {
		g.ticket, g.borrowed = g.shared.take(g.endpoint), true
	}
	return g.endpoint
}

// handBack leaves the ticket for the next call under the same Do.
func (g *guard) handBack() {
	if g.borrowed {
		g.shared.put(g.endpoint, g.ticket)
		g.ticket, g.borrowed = circuit.Ticket{}, false
	}
}

// endpointOf takes a host or URL that is known to have a key.
// One with neither port nor scheme is an endpoint of its own.
func endpointOf(scheme, hostOrURL string) pace.Endpoint {
	name, _ := hostbucket.Key(withoutPort(hostOrURL))
	e, text := pace.Endpoint{Name: name}, strings.TrimSpace(hostOrURL)
	if before, after, ok := strings.Cut(text, "://"); ok && !strings.Contains(before, "/") {
		scheme, text = before, after
	}
	authority := strings.TrimPrefix(text, "//")
	if end := strings.IndexAny(authority, "/?#"); end >= 0 {
		authority = authority[:end]
	}
	if _, port, err := net.SplitHostPort(authority[strings.LastIndexByte(authority, '@')+1:]); err == nil && port != "" {
		e.Port = port
	} else if strings.EqualFold(scheme, "https") {
		e.Port = "443"
	} else if strings.EqualFold(scheme, "http") {
		e.Port = "80"
	}
	return e
}

func addressOf(e pace.Endpoint) string {
	if e.Port == "" {
		return e.Name
	}
	return net.JoinHostPort(e.Name, e.Port)
}
