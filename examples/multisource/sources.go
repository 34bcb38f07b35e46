package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// The limiter tells hosts apart by name, so each source has its own.
const (
	healthy    = "healthy.test"
	throttling = "throttling.test"
	dying      = "dying.test"
)

// holders returns the two sources that have a block.
func holders(block int) []string {
	hosts := []string{healthy, throttling, dying}
	return []string{hosts[block%3], hosts[(block+1)%3]}
}

func content(block int) string { return fmt.Sprintf("the content of block %d", block) }

// A source is a server on loopback.
type source struct {
	server   *httptest.Server
	limit    *rate.Limiter
	lifetime int64 // requests, after which it answers only 500

	requests, served, refused, failed atomic.Int64
}

func (s *source) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	time.Sleep(10 * time.Millisecond)
	switch block, err := strconv.Atoi(r.URL.Path[1:]); {
	case err != nil:
		http.NotFound(w, r)
	case s.requests.Add(1) > s.lifetime:
		s.failed.Add(1)
		w.WriteHeader(http.StatusInternalServerError)
	case !s.limit.Allow():
		s.refused.Add(1)
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		s.served.Add(1)
		fmt.Fprint(w, content(block))
	}
}

// A network is the three sources, and a transport that finds them by name.
type network struct {
	byHost    map[string]*source
	transport *http.Transport
}

func startSources() network {
	byHost := map[string]*source{
		healthy:    {limit: rate.NewLimiter(rate.Inf, 0), lifetime: math.MaxInt64},
		throttling: {limit: rate.NewLimiter(80, 10), lifetime: math.MaxInt64},
		dying:      {limit: rate.NewLimiter(rate.Inf, 0), lifetime: 50},
	}
	for _, s := range byHost {
		s.server = httptest.NewServer(s)
	}
	return network{byHost, &http.Transport{
		MaxIdleConnsPerHost: workers,
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			s := byHost[strings.TrimSuffix(addr, ":80")]
			return new(net.Dialer).DialContext(ctx, network, s.server.Listener.Addr().String())
		},
	}}
}

func (n network) close() {
	n.transport.CloseIdleConnections()
	for _, s := range n.byHost {
		s.server.Close()
	}
}

func (n network) report(out io.Writer) {
	const row = "%-16v %7v %8v %7v\n"
	fmt.Fprintf(out, row, "source", "served", "refused", "failed")
	for _, host := range []string{healthy, throttling, dying} {
		s := n.byHost[host]
		fmt.Fprintf(out, row, host, s.served.Load(), s.refused.Load(), s.failed.Load())
	}
}
