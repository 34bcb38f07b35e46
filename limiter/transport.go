package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/download"
	"github.com/hostpace/hostpace/internal/header"
	"github.com/hostpace/hostpace/internal/hostname"
	"github.com/hostpace/hostpace/internal/meter"
	"github.com/hostpace/hostpace/internal/pace"
	"github.com/hostpace/hostpace/internal/replay"
	"github.com/hostpace/hostpace/internal/wire"
)

const (
	defaultMaxStall = 5 * time.Minute
	// lastChance is the default wait for the headers of a request that cannot be sent again.
	lastChance = time.Hour

	// maxPeekedRequest bounds what Config.Classify can make us hold of one body.
	maxPeekedRequest = 64 << 20
)

// Transport returns a RoundTripper that paces each request by its host.
// A nil base means [http.DefaultTransport].
//
// A refused request (429, or a service's own way of saying so) slows the host and
// is sent again, whatever its method. A failed one (408, 500, 502, 503, 504, a
// network error, a stall) is sent again only if that is safe; when Config.Retry
// runs out, the caller gets the last response or error. A request that cannot
// go in time returns a [*WaitError]. A download that breaks off is continued.
//
// Put a RoundTripper that signs requests in base, so that each attempt is signed
// after its wait. Leave [http.Client.Timeout] unset, since it covers all of this
// waiting: Config.MaxStall bounds single attempts.
func (l *Limiter) Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	if t, ok := base.(*transport); ok && t.limiter == l {
		return t // wrapping twice would pay twice
	}
	return &transport{limiter: l, base: base, account: accountOf(l.seed, base)}
}

type transport struct {
	limiter *Limiter
	base    http.RoundTripper
	account uint64 // of the requests that show no credentials
}

func (t *transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

// WrappedRoundTripper lets client-go find the transport underneath.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.base }

// An exchange is one request through all its attempts, as an attempt.Sender.
type exchange struct {
	attempts
	own       pace.Permit
	transport *transport
	req       *http.Request
	body      replay.Body
	lapses    time.Time     // when its signature becomes too old to send, if it has one
	continues *responseBody // the download whose rest it asks for, if any

	// A PUT or DELETE may hide a precondition in its query or body, as CouchDB's do.
	mayConflict bool  // it is one, and only its method says that it is safe to send again
	doubt       error // the first failure that may have applied it

	stalls  int
	stalled time.Duration // the silences of those stalls, added up

	resp *http.Response // of the last attempt, and ours to close until the caller has it
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.roundTrip(req, nil)
}

func (t *transport) roundTrip(req *http.Request, continues *responseBody) (*http.Response, error) {
	s := t.limiter.settings.Load()
	x, _ := t.limiter.exchanges.Get().(*exchange)
	if x == nil {
		x = new(exchange)
	}
	x.transport, x.req, x.continues = t, req, continues
	x.body = replay.Of(req, s.MaxRecordedBody)
	defer x.release(&t.limiter.exchanges)
	if err := x.prepare(t.limiter, s); err != nil {
		return nil, err
	}
	err := x.run(x)
	if err = cmp.Or(err, x.loop.Last.Err); err != nil {
		discard(x.claim())
		return nil, err
	}
	resp := x.claim()
	if continues == nil && wire.HasBody(resp) {
		x.follow(resp)
	}
	return resp, nil
}

// claim takes the last response, if there is one, off the exchange's hands.
func (x *exchange) claim() *http.Response {
	resp := x.resp
	if x.resp = nil; x.keepSlot {
		holdSlot(x.ctx, resp, x.permit)
		x.keepSlot, x.permit = false, new(pace.Permit)
	}
	return resp
}

// release finds a response only if a user's function has panicked.
func (x *exchange) release(pool *sync.Pool) {
	x.body.Release()
	if resp := x.claim(); resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
	if x.permit == &x.own { // otherwise a response's body still has it
		*x = exchange{}
		pool.Put(x)
	}
}

// Affords first notes what a refusal says, which a WaitError is to quote.
func (x *exchange) Affords(last *attempt.Outcome, delay time.Duration) error {
	if last.Kind.Refusal() {
		x.lastBody = excerpt(x.resp)
	}
	return x.attempts.Affords(last, delay)
}

func (x *exchange) Rewind() bool {
	if !x.body.Rewind() {
		return false
	}
	discard(x.claim()) //nolint:bodyclose // discard does
	return true
}

func (x *exchange) prepare(l *Limiter, s *settings) error {
	req := x.req
	if req.URL == nil {
		return ours(errors.New("the request has no URL"))
	}
	name, port := hostname.CutPort(req.URL.Host)
	h, err := l.host(s, name)
	if err != nil {
		return err
	}
	ctx := req.Context()
	opts := optionsOf(ctx)
	x.init(ctx, l, s, h, opts, 1)
	// A client whose timeout fires may replace our error with a string.
	x.timeout.Early, x.permit = true, &x.own
	x.ask.Subject = x
	x.ask.Request = true
	if s.HoldSlotUntilClose {
		x.ask.MaxUnread = maxUnread(req)
	}
	x.guard.scheme, x.guard.address = req.URL.Scheme, req.URL.Host
	if name == h.Key() { // as it usually is, and then there is nothing to parse
		x.guard.Endpoint = hostname.Endpoint{Name: name, Port: port}.OrPortOf(req.URL.Scheme)
	}
	x.idempotent = isRead(req.Method) || wire.Keyed(req) || opts != nil && opts.replay
	if x.continues == nil {
		x.lapses = header.SignatureLapses(req, time.Now)
	} else {
		x.lapses = x.continues.lapses
	}
	if s.Classify != nil {
		if err := x.adopt(x.classify()); err != nil {
			return err
		}
	}
	if !x.idempotent && wire.Idempotent(req) {
		x.idempotent, x.mayConflict = true, req.Method == http.MethodPut || req.Method == http.MethodDelete
	}
	x.ask.Cost, err = opts.costOr(x.ask.Cost)
	return err
}

func (x *exchange) adopt(class Class) error {
	x.idempotent = x.idempotent || class.Replay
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

func (x *exchange) classify() Class {
	body := x.body.Peek(maxPeekedRequest)
	if body == nil {
		return x.settings.Classify(x.req)
	}
	defer body.Close()
	view := *x.req
	view.Body, view.GetBody = body, nil
	return x.settings.Classify(&view)
}

func (x *exchange) Send() attempt.Outcome {
	if !x.lapses.IsZero() && time.Now().After(x.lapses) {
		return attempt.Outcome{Err: lapsedError{x.lastRefusal}}
	}
	req, err := x.body.Request()
	if err != nil {
		return attempt.Outcome{Err: ours(err)}
	}
	x.throttleRequest(req)
	if x.stalls > 0 {
		// An HTTP/2 connection outlives a stall. If it is not idle, Close at least retires it.
		x.transport.CloseIdleConnections()
		req = new(*req)
		req.Close = true
	}
	if x.resends > 0 {
		req = req.WithContext(attempt.WithResends(req.Context(), x.resends))
	}
	resp, fault, err := x.limiter.sender.Send(x.transport.base, req, x.timeouts(), !x.idempotent) //nolint:bodyclose // x.resp holds it
	if err == nil && x.continues != nil {
		err = download.Await(resp)
	}
	if err != nil {
		return x.withDoubt(x.outcomeOfError(err, fault))
	}
	if resp.Request == req {
		resp.Request = x.req
	}
	x.throttleResponse(resp)
	x.resp, x.keepSlot = resp, x.settings.HoldSlotUntilClose && wire.HasBody(resp)
	return x.withDoubt(x.outcomeOf(resp))
}

// timeouts doubles with each stall, so that a slow answer arrives in the end,
// until the stalls amount to MaxSleep.
func (x *exchange) timeouts() wire.Timeouts {
	set := x.settings.MaxStall
	d := max(cmp.Or(set, defaultMaxStall), 0)
	if x.stalled < x.timeout.Max {
		d <<= x.stalls
	}
	switch {
	case set != 0:
		return wire.Timeouts{Transfer: d, Headers: d, Feed: d}
	case !x.idempotent || !x.body.Repeatable():
		return wire.Timeouts{Transfer: d, Headers: lastChance}
	}
	return wire.Timeouts{Transfer: d, Headers: d}
}

// A lapsedError is temporary, so that an SDK signs the request again and retries it.
type lapsedError struct{ lastRefusal int }

func (lapsedError) Temporary() bool { return true }

func (e lapsedError) Error() string {
	const text = "limiter: the request's signature lapsed while it waited; sign it again"
	if e.lastRefusal == 0 {
		return text
	}
	return fmt.Sprintf("%s (last refused with status %d)", text, e.lastRefusal)
}
