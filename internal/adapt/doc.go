// Package adapt learns a server's rate limit from the calls that it accepts and
// refuses. It is a pure state machine: no lock, no clock, no HTTP.
//
// # The model
//
// A server is taken to be a token bucket or a window, of unknown rate and size,
// which may also refuse some calls at random. A refusal that is not random says
// that the server is full at that moment, and two such moments give its rate.
// So the controller measures, as BBR does (Cardwell et al., 2016), and never
// cuts its rate by a factor, as AIMD does. Each measurement takes one cycle:
//
//	pace
//	  │       │                  ╱│                 ╱│
//	  │      ╱│ ┌───────────────╯ │ ┌──────────────╯ │ ┌──
//	  │ ┌───╯ └─┘                 └─┘                └─┘
//	  └───────────────────────────────────────────────────── time
//	    search     hold      probe   recovery
//
// The hold spaces calls evenly at the estimated rate. The probe speeds up until
// the server refuses. The recovery backs off until it accepts again, and then
// what it accepted during the cycle gives the next estimate. A search is a
// probe with no hold, for a rate that is only a guess.
//
// # The files
//
//	controller.go  the API, and all that a server that has never refused needs
//	learner.go     the phases, and what moves the learner between them
//	pacer.go       spaces calls along the curve above
//	noise.go       tells a limit from random refusals
//	recovery.go    backs off until the server accepts again
//	cycle.go       holds what one cycle has seen
//	estimate.go    turns a cycle into a rate, by bucket.go or window.go
//	round.go       fits a window to a round length, such as a minute
//	closure.go     tells outages and penalties from a limit
//	plan.go        shapes the next cycle's curve
//	check.go       undoes a slowdown that makes refusals no rarer
//	payoff.go      undoes a slowdown where refusals carry a Retry-After
//	limit.go       exports what was learned, and starts from it
//	pool.go        learns for a fleet, from its processes' reports
//	pool_noise.go  tells a fleet's limit from random refusals
//	history.go     remembers what was accepted when
//	stats.go       holds the server's round trip and typical cost
//
// Inside the package times are seconds, amounts are cost and rates are cost per
// second. A constant given in calls is scaled by the cost of a typical call.
//
// # Mending it
//
// The tests play the scenarios of package sim against a bare Controller. This
// prints each decision in one of them:
//
//	go test ./internal/adapt -run TestDecisions -v -scenario sliding
//
// rules_test.go names the rules, each beside a server that needs it.
package adapt
