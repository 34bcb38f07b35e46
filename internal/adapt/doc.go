// Package adapt learns a host's limits from what it accepts and refuses. It is
// a pure state machine: no lock, no clock, no HTTP.
//
// It never cuts a rate blindly. It holds its estimate for a while, speeds up
// until it is refused, and then measures what the server took. One such round
// is a cycle:
//
//	pace
//	  │                    ╱│               ╱│
//	  ├───────────────────╯ │ ┌────────────╯ │ ┌──
//	  │        hold   probe └─┘              └─┘
//	  └─────────────────────stop───────────────── time
//
// Each file has one part of it:
//
//	flight.go    counts calls in flight, all but long polls
//	trace.go     remembers what was accepted when
//	routes.go    tells a broken path's 503s from throttling
//	pacer.go     spaces calls along the curve above
//	doubt.go     tells a limit from random refusals
//	proof.go     does the same for those with a Retry-After
//	stop.go      waits for the server to accept again
//	estimate.go  turns a cycle into a rate, by bucket.go or window.go
//	plan.go      shapes the next cycle's curve
//	cap.go       replaces the pace where the limit is on calls in flight
//	gauge.go     holds the host's round trip and typical cost
//	learner.go   joins them
//
// Inside the package times are seconds, amounts are cost and rates are cost per
// second. A constant given in calls is scaled by the cost of a typical call.
// The constants were tuned on the scenarios of package sim.
package adapt
