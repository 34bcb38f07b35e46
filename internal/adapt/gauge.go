package adapt

import "math"

const (
	// A round trip is taken to lie between these. A mock can answer in no time,
	// and a refusal that took longer was not the network's doing.
	minTrip = 1e-4
	maxTrip = 1.0
	// gaugeMemory is about how many calls the gauge's means cover.
	gaugeMemory = 16
)

// gauge holds the scales of a host, by which the constants are measured.
type gauge struct {
	trip    float64 // the last refusal's round trip
	latency float64 // mean, of successes
	spread  float64 // their mean deviation
	unit    float64 // the cost of a typical call
}

// calls returns the cost of n typical calls.
func (g gauge) calls(n float64) float64 { return n * g.unit }

// sent weighs each call by its cost, since the large ones set the grain.
func (g *gauge) sent(cost float64) {
	g.unit += (cost - g.unit) * cost / (cost + gaugeMemory*g.unit)
}

func (g *gauge) accepted(took, latency float64) {
	g.latency = latency
	g.spread += (math.Abs(took-latency) - g.spread) / gaugeMemory
}

// refused coarsens the grain, since a refusal tells how full the server is only to within its cost.
func (g *gauge) refused(took, cost float64) {
	g.trip, g.unit = min(max(took, minTrip), maxTrip), max(g.unit, cost)
}
