package fetchpool_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/hostpace/hostpace/retry/fetchpool"
)

func Example() {
	ctx := context.Background()
	fetch := func(key, source string) error {
		fmt.Println("fetching", key, "from", source)
		if source == "mirror" {
			return errors.New("connection refused")
		}
		return nil
	}

	pool, err := fetchpool.New[string, string](fetchpool.Config[struct{}]{})
	if err != nil {
		log.Fatal(err)
	}
	for _, source := range []string{"mirror", "origin"} {
		if err := pool.Push("block-1", source, struct{}{}); err != nil {
			log.Fatal(err)
		}
	}
	for pool.Len() > 0 {
		r, err := pool.Next(ctx)
		switch {
		case err != nil: // ErrNoSource for r.Key, or the context's error
			log.Fatal(err)
		case fetch(r.Key, r.Source) != nil:
			pool.Fail(r.Key, r.Source)
		default:
			pool.Done(r.Key, r.Source)
		}
	}
	for _, r := range pool.Dropped() { // Len does not count these
		log.Fatalf("no source has %v", r.Key)
	}
	// Output:
	// fetching block-1 from mirror
	// fetching block-1 from origin
}
