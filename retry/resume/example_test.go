package resume_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/hostpace/hostpace/retry"
	"github.com/hostpace/hostpace/retry/resume"
)

// Each attempt asks the source where it stands, and decides afresh.
func Example() {
	// This source drops its first stream, and then fails over to a replica
	// that has only the first 500 changes.
	source := resume.Source{Failovers: []resume.Failover{{History: 1}}, High: 700}
	stream := func(cp *resume.Checkpoint) error {
		fmt.Println("streaming from", cp.Seq)
		if cp.History == 1 {
			cp.Seq, cp.SnapStart, cp.SnapEnd = 650, 600, 700
			source.Failovers = []resume.Failover{{History: 2, Seq: 500}, {History: 1}}
			return io.ErrUnexpectedEOF
		}
		return nil
	}

	var checkpoint resume.Checkpoint
	err := retry.Do(context.Background(), retry.Config{}, func(context.Context) error {
		d, err := resume.Decide(checkpoint, source)
		if err != nil {
			return retry.Permanent(err)
		}
		if d.Rollback {
			fmt.Println("undoing the changes past", d.Next.Seq)
		}
		checkpoint = d.Next
		return stream(&checkpoint)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// streaming from 0
	// undoing the changes past 500
	// streaming from 500
}

func ExampleTracker() {
	var tracker resume.Tracker[string]
	first := tracker.Begin("1-g1AAAA")
	second := tracker.Begin("2-g1AAAB")
	third := tracker.Begin("3-g1AAAC")

	first()
	third()
	fmt.Println(tracker.Safe())
	second()
	fmt.Println(tracker.Safe())
	// Output:
	// 1-g1AAAA true
	// 3-g1AAAC true
}
