// Fleet shows four processes holding one limit through Redis, while one of them
// is killed, the host asks for a pause, and then Redis itself goes away.
//
// It starts a server of its own, and so needs redis-server or valkey-server on PATH.
// worker.go is all that a real program would need.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strconv"
	"time"
)

const (
	limit     = 200 // calls a second, for the whole fleet
	processes = 4
)

func main() {
	var err error
	if len(os.Args) == 4 && os.Args[1] == "worker" {
		err = work(os.Args[2], os.Args[3])
	} else {
		err = run(context.Background(), os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	redis, err := startRedis(ctx)
	if err != nil {
		return err
	}
	defer stop(redis.cmd)
	host := startHost()
	defer host.Close()

	var workers []*exec.Cmd
	for i := range processes {
		worker, err := startWorker(ctx, redis.addr, host.URL+"/"+strconv.Itoa(i))
		if err != nil {
			return err
		}
		defer stop(worker)
		workers = append(workers, worker)
	}

	fmt.Fprintf(out, "%d processes call one host as fast as they may. Its limit is %d a second.\n", processes, limit)
	for _, act := range []struct {
		title   string
		seconds int
		begin   func()
	}{
		{"They divide the limit.", 3, func() {}},
		{"One is killed. The others take over its share.", 4, func() { stop(workers[0]) }},
		{"One gets Retry-After: 3. All of them pause.", 5, func() { host.refuseNext.Store(true) }},
		{"Redis is killed. Each goes on at its last share.", 2, func() { stop(redis.cmd) }},
	} {
		fmt.Fprintf(out, "\n%s\n", act.title)
		act.begin()
		for range act.seconds {
			time.Sleep(time.Second)
			calls, total := host.tally()
			fmt.Fprintf(out, "  %3d = %3d calls\n", calls, total)
		}
	}
	return nil
}

func startWorker(ctx context.Context, redisAddr, url string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, "worker", redisAddr, url)
	return cmd, cmd.Start()
}

// stop may be called twice.
func stop(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}
