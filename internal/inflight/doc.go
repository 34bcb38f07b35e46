// Package inflight decides how many calls a host may have in flight. It is a
// pure state machine: no lock, no clock, no HTTP.
//
// A server with no limiter queues what it cannot serve. Up to some number of
// calls in flight its throughput rises and its latency stays flat, and beyond
// that only latency rises. That point is the knee (Jain and Ramakrishnan,
// "Congestion Avoidance in Computer Networks with a Connectionless Network
// Layer", 1988). Further on, many servers refuse or fail.
//
//	throughput
//	  │       knee        ceiling
//	  │      ╭───────────────╮
//	  │    ╱                 ╰──
//	  │  ╱
//	  └─────────────────────────── calls in flight
//
// A Controller keeps below both:
//
//	flight.go   counts the calls in flight, all but long polls
//	knee.go     finds the knee from latency
//	dip.go      is its experiment: it lowers the calls, and sees what that costs
//	deadline.go keeps the experiment from costing calls their deadlines
//	sample.go   averages latencies
//	ceiling.go  finds the ceiling from refusals and failures
//	noise.go    tells it which errors would come at any load
//	slots.go    and which refusals are not from a limit on the rate
//	fleet.go    divides the window among the processes of a fleet
//	tarpit.go   keeps few calls in a server that holds them before it turns them away
//
// Neither a high latency nor an error proves overload, since a large document
// is slow and a bad one fails at any load. So a limit is kept only while having
// fewer calls in flight is seen to help.
//
// A call's level is the number in flight as it left, itself included. Lengths of
// time are seconds. The constants were tuned on the loads of package sim.
package inflight
