//go:build linux

// Sizing measures the CPU and memory of a process that keeps resources in sync,
// and prints them as a table with the pod requests and limits that follow.
//
//	cd internal/bench && go run ./sizing
//
// Each row is a process of its own, so that the backend, which this process
// serves on loopback, is not counted.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/hostpace/hostpace/hostbucket"
)

func main() {
	duration := flag.Duration("for", 30*time.Second, "how long to measure each row")
	row := flag.String("row", "", "run one load, given as JSON; the table does this for each row")
	flag.Parse()

	var err error
	if *row != "" {
		err = runRow(*row, os.Stdout)
	} else {
		err = printTable(*duration)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// startingLimit is the manual's suggestion for all hosts together.
func startingLimit(resources int) hostbucket.Limit {
	switch {
	case resources < 100:
		return hostbucket.Rate(10, 20)
	case resources <= 1000:
		return hostbucket.Rate(50, 100)
	case resources <= 5000:
		return hostbucket.Rate(100, 200)
	}
	return hostbucket.Rate(200, 400)
}

func newBackend() *httptest.Server {
	document := strings.Repeat("x", 1024)
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, document) }))
}

func printTable(duration time.Duration) error {
	backend := newBackend()
	defer backend.Close()

	fmt.Println("| Resources | Hosts | Calls/s | CPU | CPU each | Peak memory | Live memory each | CPU request, limit | Memory request, limit |")
	fmt.Println("|---|---|---|---|---|---|---|---|---|")
	for _, resources := range []int{10, 100, 1000, 5000, 50_000} {
		for _, hosts := range []int{1, resources} {
			u, err := inOwnProcess(load{resources, hosts, startingLimit(resources), duration, backend.Listener.Addr().String()})
			if err != nil {
				return err
			}
			millicores, mebibytes := 1000*u.Cores, float64(u.PeakBytes)/(1<<20)
			cpu, memory := roundUp(1.5*millicores, 10), roundUp(1.25*mebibytes, 16)
			fmt.Printf("| %d | %d | %.0f | %.0fm | %.3fm | %.0f MiB | %.1f KiB | %dm, %dm | %dMi, %dMi |\n",
				resources, hosts, u.CallsPerSecond, millicores, millicores/float64(resources),
				mebibytes, float64(u.LiveBytes)/1024/float64(resources), cpu, roundUp(4*float64(cpu), 250), memory, 2*memory)
		}
	}
	return nil
}

func roundUp(x float64, step int) int { return step * int(math.Ceil(x/float64(step))) }

func inOwnProcess(l load) (u usage, err error) {
	row, err := json.Marshal(l)
	if err != nil {
		return u, err
	}
	cmd := exec.Command("/proc/self/exe", "-row", string(row))
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return u, err
	}
	err = json.Unmarshal(out, &u)
	return u, err
}

func runRow(row string, out io.Writer) error {
	var l load
	if err := json.Unmarshal([]byte(row), &l); err != nil {
		return err
	}
	u, err := l.measure()
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(u)
}
