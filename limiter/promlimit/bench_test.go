package promlimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/limiter/promlimit"
)

// collected returns a limiter that never waits, and has seen this many hosts.
func collected(b *testing.B, registry prometheus.Registerer, hosts int) *limiter.Limiter {
	l, err := limiter.New(limiter.Config{Default: hostbucket.Rate(1e9, 1e9)})
	require.NoError(b, err)
	if registry != nil {
		registry.MustRegister(promlimit.NewCollector(l, promlimit.Config{}))
	}
	for i := range hosts {
		l.Allow(fmt.Sprintf("host%d.example.com", i))
	}
	return l
}

type alwaysOK struct{ resp http.Response }

func (t *alwaysOK) RoundTrip(*http.Request) (*http.Response, error) { return &t.resp, nil }

func BenchmarkCall(b *testing.B) {
	for _, c := range []struct {
		name, host string
		registry   func() prometheus.Registerer
	}{
		{"bare", "host0.example.com", func() prometheus.Registerer { return nil }},
		{"named", "host0.example.com", func() prometheus.Registerer { return prometheus.NewRegistry() }},
		{"other", "host511.example.com", func() prometheus.Registerer { return prometheus.NewRegistry() }},
	} {
		b.Run("Wait/"+c.name, func(b *testing.B) {
			l := collected(b, c.registry(), 512)
			for b.Loop() {
				if err := l.Wait(context.Background(), c.host); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run("RoundTrip/"+c.name, func(b *testing.B) {
			transport := collected(b, c.registry(), 512).Transport(&alwaysOK{http.Response{StatusCode: http.StatusOK, Body: http.NoBody}})
			req := httptest.NewRequest(http.MethodGet, "https://"+c.host+"/db", nil)
			for b.Loop() {
				if _, err := transport.RoundTrip(req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkScrape includes the encoding, as text without compression.
func BenchmarkScrape(b *testing.B) {
	for _, hosts := range []int{10, 1000, 50_000} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			registry := prometheus.NewRegistry()
			collected(b, registry, hosts)
			handler, req := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), httptest.NewRequest(http.MethodGet, "/", nil)
			b.ReportAllocs()
			var response *httptest.ResponseRecorder
			for b.Loop() {
				response = httptest.NewRecorder()
				handler.ServeHTTP(response, req)
			}
			b.ReportMetric(float64(response.Body.Len()), "B/response")
			b.ReportMetric(float64(len(rig{t: b, registry: registry}.scrape())), "series")
		})
	}
}
