package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"time"

	"github.com/hostpace/hostpace/backoff"
	"github.com/hostpace/hostpace/retry"
)

func ExampleDo() {
	ctx := context.Background()
	results := []error{errors.New("connection reset"), fs.ErrNotExist}
	fetch := func(context.Context) (err error) {
		err, results = results[0], results[1:]
		fmt.Println("attempt:", err)
		return err
	}

	cfg := retry.Config{
		MaxRetries: 3,
		Backoff:    backoff.Policy{Initial: 100 * time.Millisecond, Max: 5 * time.Second},
	}
	err := retry.Do(ctx, cfg, func(ctx context.Context) error {
		err := fetch(ctx)
		if errors.Is(err, fs.ErrNotExist) {
			return retry.Permanent(err)
		}
		return err
	})
	fmt.Println("result:", err)
	// Output:
	// attempt: connection reset
	// attempt: file does not exist
	// result: file does not exist
}

// Five failures in a minute, then 60 s open.
func ExampleBreaker() {
	ctx := context.Background()
	fetch := func(context.Context) error { return errors.New("source is down") }

	breaker, err := retry.NewBreaker(retry.BreakerConfig{Failures: 5, Window: time.Minute, Cooldown: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	for call := 1; call <= 6; call++ {
		err := breaker.Do(ctx, retry.Config{MaxRetries: retry.NoRetries}, fetch)
		if errors.Is(err, retry.ErrOpen) {
			fmt.Println("call", call, "was not sent")
		}
	}
	// Output: call 6 was not sent
}
