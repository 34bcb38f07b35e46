package limiter

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostpace/hostpace/internal/adapt"
	"github.com/hostpace/hostpace/internal/circuit"
	"github.com/hostpace/hostpace/internal/header"
)

// judge classes an attempt by its response or, if that is nil, by v.err.
func (x *exchange) judge(v *verdict, resp *http.Response) {
	if resp == nil && (x.cancelled() || x.body.broken() || gaveUp(v.err)) {
		return // not the host's doing
	}
	if resp != nil {
		v.Status, v.Quota = resp.StatusCode, header.Quota(resp.Header, time.Now)
		v.Route = maphash.String(x.limiter.seed, x.req.URL.Path)
	}
	var mark error
	if x.settings.Judge != nil {
		mark = askJudge(x.settings.Judge, resp, v.err)
	}
	switch {
	case mark != nil:
		v.mark(mark)
		if v.refused() && v.Pause == 0 && resp != nil {
			v.Pause, _ = header.RetryAfter(resp.Header, time.Now)
		}
	case resp != nil:
		v.judgeStatus(resp.Header)
	case !wouldRecur(v.err):
		v.mark(v.err)
	}
}

// cancelled also knows of Client.Timeout, which can strike through Request.Cancel
// a moment before the context ends.
func (x *exchange) cancelled() bool {
	select {
	case <-x.req.Cancel: //nolint:staticcheck // deprecated, but http.Client still sets it
		return true
	default:
		return x.ctx.Err() != nil
	}
}

func (v *verdict) judgeStatus(h http.Header) {
	v.Kind, v.health = adapt.Accepted, circuit.Success
	switch v.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusForbidden:
		pause, told := header.RetryAfter(h, time.Now)
		if told || v.Status == http.StatusTooManyRequests || v.Status == http.StatusForbidden && v.Quota.Exhausted() {
			v.Kind, v.Pause = adapt.Refused, pause
		} else if v.Status == http.StatusServiceUnavailable {
			v.Kind, v.health, v.Failed = adapt.Unavailable, circuit.Bare503, true
		}
	case http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway, http.StatusGatewayTimeout:
		v.Kind, v.health, v.Failed = adapt.Unknown, circuit.Failure, true
	}
}

// mayResend reports whether another attempt could do good, and no harm.
func (x *exchange) mayResend(v *verdict) bool {
	switch {
	case v.health == circuit.DialFailure:
		return true
	case !v.refused() && !v.Failed, !x.body.mayRewind():
		return false
	case v.refused(), x.replay:
		return true
	}
	switch x.req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	case http.MethodPut, http.MethodDelete:
		if v.Status == http.StatusServiceUnavailable {
			return true
		}
	}
	// As in net/http, the key counts even with no value, when it is not sent.
	_, keyed := x.req.Header["Idempotency-Key"]
	_, xKeyed := x.req.Header["X-Idempotency-Key"]
	return keyed || xKeyed
}

// wouldRecur reports whether an error lies in a certificate or in the request
// itself, so that no retry would mend it.
func wouldRecur(err error) bool {
	if is[*tls.CertificateVerificationError](err) || is[tls.RecordHeaderError](err) ||
		is[x509.UnknownAuthorityError](err) || is[x509.HostnameError](err) || is[x509.CertificateInvalidError](err) {
		return true
	}
	// These have no types.
	text := err.Error()
	return slices.ContainsFunc([]string{
		"unsupported protocol scheme", "net/http: invalid ", "http: ContentLength=", "http: nil Request.",
		"tls: bad certificate", "tls: certificate required", "tls: expired certificate", "tls: unknown certificate",
	}, func(s string) bool { return strings.Contains(text, s) })
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
