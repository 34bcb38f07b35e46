package limiter_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
)

// The transport and the breaker take an address apart by themselves. They must
// find the host that Key does, and keep nothing else but its port.
func FuzzAddress(f *testing.F) {
	for _, address := range []string{"https://u:p@DB.test:6984/x?y#z", "db.test:80", "//[::1]:80", "::1", "http://db.test:/", " u:p@db.test. "} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		check := func(address string, fail func(*limiter.Limiter) error) {
			l := newLimiter(t, limiter.Config{Retry: retry.Config{MaxRetries: retry.NoRetries}})
			require.Error(t, fail(l))
			if key, err := hostbucket.Key(address); err == nil {
				statusOf(t, l, key)
			}
			for _, h := range l.Snapshot() {
				require.Len(t, h.Breakers, 1)
				require.Contains(t, h.Breakers[0].Address, h.Host)
				require.Regexp(t, `^(|\[\]:\d+|:\d+)$`, strings.Replace(h.Breakers[0].Address, h.Host, "", 1))
			}
		}
		check(address, func(l *limiter.Limiter) error {
			return l.Do(t.Context(), address, func(context.Context) error { return errors.New("down") })
		})
		if u, err := url.Parse(address); err == nil {
			check(u.Host, func(l *limiter.Limiter) error {
				_, err := l.Transport(unreachable{}).RoundTrip(&http.Request{URL: u})
				return err
			})
		}
	})
}

type unreachable struct{}

func (unreachable) RoundTrip(*http.Request) (*http.Response, error) { return nil, errors.New("down") }
