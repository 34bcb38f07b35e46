package promlimit_test

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/limiter/promlimit"
)

func ExampleNewCollector() {
	lim, _ := limiter.New(limiter.Config{})

	prometheus.MustRegister(promlimit.NewCollector(lim, promlimit.Config{}))
	http.Handle("GET /metrics", promhttp.Handler())
}
