package limiter

import (
	"errors"
	"hash/maphash"
	"net/http"
	"strings"

	"github.com/hostpace/hostpace/internal/header"
	"github.com/hostpace/hostpace/internal/meter"
	"github.com/hostpace/hostpace/internal/pace"
	"github.com/hostpace/hostpace/internal/quota"
)

// Transport returns a RoundTripper that paces each request by its host.
// A nil base means [http.DefaultTransport].
//
// A refused request (429, or 503 or 403 that says when to come back) slows the
// host and is sent again, whatever its method. A failed one (408, 500, 502, 503,
// 504, a network error) is sent again only if that is safe; when Config.Retry
// runs out, the caller gets the last response or error. A request that cannot
// go in time returns a [*WaitError].
//
// [http.Client.Timeout] covers all of this waiting. To bound single attempts,
// set timeouts on base instead.
func (l *Limiter) Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	if t, ok := base.(*transport); ok && t.limiter == l {
		return t // wrapping twice would pay twice
	}
	return &transport{limiter: l, base: base}
}

type transport struct {
	limiter *Limiter
	base    http.RoundTripper
}

func (t *transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// WrappedRoundTripper lets client-go find the transport underneath.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.base }

// An exchange is one request through all its attempts.
type exchange struct {
	attempts
	base   http.RoundTripper
	req    *http.Request
	body   requestBody
	replay bool // the user says that it is safe to send twice

	unclaimed *http.Response // ours to close if a logger or an observer panics
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	s := t.limiter.settings.Load()
	x := exchange{base: t.base, req: req}
	x.body.init(req, s.MaxRecordedBody)
	defer x.release()
	resp, err := x.roundTrip(t.limiter, s)
	x.unclaimed = nil
	return resp, err
}

func (x *exchange) release() {
	x.body.release()
	if x.unclaimed != nil && x.unclaimed.Body != nil {
		_ = x.unclaimed.Body.Close()
	}
}

func (x *exchange) roundTrip(l *Limiter, s *settings) (*http.Response, error) {
	if err := x.prepare(l, s); err != nil {
		return nil, err
	}
	defer x.guard.handBack()
	if s.observer != nil {
		defer x.tellEnd(x.tellStart())
	}
	for {
		var v verdict
		resp, err := x.send(&v)
		if err != nil {
			return nil, err
		}
		if !x.mayResend(&v) {
			return resp, v.err
		}
		x.lastFailure = 0
		if v.Failed {
			x.lastFailure = v.Status
		}
		delay, again, err := x.next(&v)
		if err == nil && (!again || !x.body.rewind()) {
			return resp, v.err
		}
		x.unclaimed = nil
		discard(resp)
		if err == nil {
			err = x.backOff(delay)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (x *exchange) prepare(l *Limiter, s *settings) error {
	req := x.req
	if req.URL == nil {
		return ours(errors.New("the request has no URL"))
	}
	h, err := l.host(s, withoutPort(req.URL.Host))
	if err != nil {
		return err
	}
	ctx := req.Context()
	opts := optionsOf(ctx)
	x.init(ctx, l, s, h, opts, 1)
	// A client whose timeout fires may replace our error with a string.
	x.patience.Early = true
	x.ask.Request = (*quotaRequest)(req)
	x.guard.scheme, x.guard.address, x.guard.shared = req.URL.Scheme, req.URL.Host, x.outer.sharedTickets()
	x.replay = opts != nil && opts.replay
	if s.Classify == nil {
		return nil
	}
	class := x.classify()
	x.replay = x.replay || class.Replay
	if x.ask.Scope == "" {
		x.ask.Scope = class.Scope
	}
	if class.Cost == NoCost {
		x.ask.Cost = 0
	} else if class.Cost != 0 {
		x.ask.Cost = class.Cost
	}
	return ours(inField("Classify", meter.ValidateCost(x.ask.Cost)))
}

type quotaRequest http.Request

func (r *quotaRequest) QuotaKey(seed maphash.Seed) quota.Key {
	return header.QuotaKey(seed, (*http.Request)(r))
}

func (x *exchange) classify() Class {
	view := x.req
	if body := x.body.peek(); body != nil {
		defer body.Close()
		view = withBody(x.req, body, nil)
	}
	return x.settings.Classify(view)
}

// send makes one attempt, unless it returns an error. The attempt's own error is v.err.
func (x *exchange) send(v *verdict) (resp *http.Response, err error) {
	var pass pace.Pass
	if err := x.begin(&pass); err != nil {
		return nil, err
	}
	defer func() {
		x.unclaimed = resp
		v.KeepSlot = x.settings.HoldSlotUntilClose && hasBody(resp)
		if v.KeepSlot {
			defer func() { holdSlot(x.ctx, resp, pass) }()
		}
		x.end(&pass, v)
	}()
	req, err := x.body.request()
	if err != nil {
		return nil, err
	}
	throttle := x.byteThrottle()
	req = throttle.request(req)
	got, err := x.base.RoundTrip(req)
	if err != nil {
		v.err = err
		x.judge(v, nil)
		return nil, nil
	}
	if got == nil {
		return nil, ours(errors.New("the base transport returned neither a response nor an error"))
	}
	if got.Request == req {
		got.Request = x.req
	}
	throttle.response(got)
	x.judge(v, got)
	return got, nil
}

// withoutPort takes the common case off the parser's hands: what is left of
// "name:port" is most often a key as it stands.
func withoutPort(host string) string {
	i := len(host) - 1
	for i > 0 && '0' <= host[i] && host[i] <= '9' {
		i--
	}
	if i > 0 && host[i] == ':' && strings.IndexByte(host, ':') == i {
		return host[:i]
	}
	return host
}
