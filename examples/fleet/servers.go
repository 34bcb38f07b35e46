package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
)

var errNoServer = errors.New("this example needs redis-server or valkey-server on PATH: " +
	`try "apt-get install redis-server" or "brew install valkey"`)

type redisServer struct {
	cmd  *exec.Cmd
	addr string
}

func startRedis(ctx context.Context) (*redisServer, error) {
	path, err := exec.LookPath("redis-server")
	if err != nil {
		if path, err = exec.LookPath("valkey-server"); err != nil {
			return nil, errNoServer
		}
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	free.Close()
	port := strconv.Itoa(free.Addr().(*net.TCPAddr).Port)

	cmd := exec.CommandContext(ctx, path, "--bind", "127.0.0.1", "--port", port, "--save", "")
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	var last string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if last = lines.Text(); strings.Contains(last, "Ready to accept connections") {
			return &redisServer{cmd, free.Addr().String()}, nil
		}
	}
	return nil, fmt.Errorf("%s ended: %s: %w", path, last, cmd.Wait())
}

// A host counts the calls of each process, whose number is their path.
type host struct {
	*httptest.Server
	calls      [processes]atomic.Int64
	refuseNext atomic.Bool
}

func startHost() *host {
	h, mux := new(host), http.NewServeMux()
	for i := range h.calls {
		mux.HandleFunc("/"+strconv.Itoa(i), func(w http.ResponseWriter, _ *http.Request) {
			if h.calls[i].Add(1); h.refuseNext.Swap(false) {
				w.Header().Set("Retry-After", "3")
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
	}
	h.Server = httptest.NewServer(mux)
	return h
}

// tally returns the calls since it was last called.
func (h *host) tally() (calls [processes]int64, total int64) {
	for i := range calls {
		calls[i] = h.calls[i].Swap(0)
		total += calls[i]
	}
	return calls, total
}
