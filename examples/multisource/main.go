// Multisource fetches blocks from three sources, of which one is healthy, one
// throttles and one dies, and ends with every block.
//
// The fetch pool chooses what to ask of whom. The limiter paces each host, sends
// refused requests again, and stops calling the one that has died.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
	"github.com/hostpace/hostpace/retry/fetchpool"
)

const (
	blocks  = 600
	workers = 16
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	sources := startSources()
	defer sources.close()

	// Another source is a better answer to a failure than another try.
	lim, err := limiter.New(limiter.Config{Retry: retry.Config{MaxRetries: retry.NoRetries}})
	if err != nil {
		return err
	}
	client := &http.Client{Transport: lim.Transport(sources.transport), Timeout: 10 * time.Second}

	pool, err := fetchpool.New[int, string](fetchpool.Config[struct{}]{ItemRetryDelay: client.Timeout})
	if err != nil {
		return err
	}
	for block := range blocks {
		for _, host := range holders(block) {
			if err := pool.Push(block, host, struct{}{}); err != nil {
				return err
			}
		}
	}

	fmt.Fprintf(out, "Fetching %d blocks, each held by two of three sources.\n\n", blocks)
	start := time.Now()
	got, err := fetchAll(ctx, client, pool)
	if err != nil {
		return err
	}
	for block := range blocks {
		if got[block] != content(block) {
			return fmt.Errorf("block %d is missing or wrong", block)
		}
	}
	sources.report(out)
	fmt.Fprintf(out, "\nAll %d blocks arrived intact in %.1f s.\n", len(got), time.Since(start).Seconds())
	return nil
}

// fetchAll works until the pool is empty, or a block has no source left.
func fetchAll(ctx context.Context, client *http.Client, pool *fetchpool.Pool[int, string, struct{}]) (map[int]string, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var (
		finished = errors.New("finished")
		running  sync.WaitGroup
		mu       sync.Mutex
		got      = make(map[int]string)
	)
	for range workers {
		running.Go(func() {
			for pool.Len() > 0 {
				r, err := pool.Next(ctx)
				if err != nil {
					stop(fmt.Errorf("block %d: %w", r.Key, err)) // only the first cause is kept
					return
				}
				data, err := fetch(ctx, client, r.Source, r.Key)
				if err != nil {
					pool.Fail(r.Key, r.Source)
					continue
				}
				mu.Lock()
				got[r.Key] = data
				mu.Unlock()
				pool.Done(r.Key, r.Source)
			}
			stop(finished) // releases the workers that wait in Next
		})
	}
	running.Wait()
	if err := context.Cause(ctx); !errors.Is(err, finished) {
		return nil, err
	}
	if lost := pool.Dropped(); len(lost) > 0 { // they were the last, so no worker called Next again
		return nil, fmt.Errorf("block %d: %w", lost[0].Key, fetchpool.ErrNoSource)
	}
	return got, nil
}

func fetch(ctx context.Context, client *http.Client, host string, block int) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s/%d", host, block), nil)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s", host, resp.Status)
	}
	data, err := io.ReadAll(resp.Body)
	return string(data), err
}
