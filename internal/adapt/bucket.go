package adapt

const (
	// A cycle agrees with the estimate if it is out by no more than slackCalls,
	// plus the network's jitter.
	slackCalls = 4.0
	// grainCalls is what counting in whole calls can explain.
	grainCalls = 1.5
	// starvedCalls is how much of the pace a cycle may leave unused, and still be a fair measure.
	starvedCalls = 1.5
	// starvedShare is how far one that left more may lower the estimate.
	starvedShare = 0.95
	// pushedShare is how much faster than the estimate a pace must be to explain a refusal.
	pushedShare = 0.03
	// fullCalls is how far under the size the level is taken to be at a refusal: it is within one call.
	fullCalls = 0.55
	// solveRounds is how often rate and size are each found from the other.
	solveRounds = 4
	// openingTime is how much of the time before the first refusal sizes the bucket.
	openingTime = 60.0
)

// bucket measures a server that saves up unused capacity. It is equally full at
// any two refusals, so what it accepted between them is what it drained: its rate,
// exactly, so long as it never ran empty.
type bucket struct {
	size  float64
	sum   mark // time and cost of the cycles that agree
	rises int  // cycles in a row that accepted more than the rate allows

	// The first cycle filled it from empty, which gives its size at any rate.
	opening trace
	opened  mark    // its end
	refused float64 // the time of its first refusal
	sizedAt float64 // the rate that gave the present size
}

func (b *bucket) open(c *cycle, t *trace, size float64) {
	b.size, b.opening, b.opened, b.refused = size, *t, c.end, c.first.at
}

// resize makes the size the deepest that the first cycle can have filled it.
func (b *bucket) resize(rate float64, g gauge) {
	b.sizedAt = rate
	since := b.refused - openingTime
	b.size, _ = b.opening.fill(since, b.opened, rate)
	for _, m := range b.opening.marks() {
		level, _ := b.opening.fill(since, m.mark, rate)
		b.size = max(b.size, level)
	}
	b.size = max(b.size, g.unit)
}

// measure returns the rate in the light of a cycle.
func (b *bucket) measure(c *cycle, e *estimate, t *trace, g gauge) float64 {
	n, length := max(c.last.n-c.wasFull.n, g.unit), c.last.at-c.wasFull.at
	surplus := n - e.rate*length
	slack := g.calls(slackCalls) + e.rate*jitterTrips*g.trip
	starved := c.resumed || c.idle*e.rate > g.calls(starvedCalls)
	b.rises++
	if starved || c.stuck() || surplus < g.calls(grainCalls) {
		b.rises = 0
	}
	switch {
	case surplus > slack || starved || c.pause > 0 || e.cycles == 2 || length <= 0:
		b.restart(c, b.measureEmptied(c, e, starved, t, g), g)
	case surplus < -slack, surplus < -max(g.calls(grainCalls), n): // or under half of what was expected
		b.sum = mark{length, n}
	default:
		b.sum = b.sum.blend(mark{length, n})
	}
	return b.sum.rate()
}

// restart forgets the cycles so far, for a rate that was found another way.
func (b *bucket) restart(c *cycle, rate float64, g gauge) {
	n := min(c.accepted(), g.calls(freshCalls)+rate*g.trip)
	b.sum = mark{n / rate, n}
}

// measureEmptied is for a cycle in which the bucket may have run empty. Its
// mean rate is then too low, but the run that filled the bucket again is not.
func (b *bucket) measureEmptied(c *cycle, e *estimate, starved bool, t *trace, g gauge) (rate float64) {
	mean := max(c.accepted(), g.unit) / c.length()
	if c.pause == 0 {
		mean = max(mean, c.wasFull.rateTo(c.last))
	}
	for range solveRounds { // the second cycle settles the size too
		rate = max(mean, t.leastRate(c.start.at, c.last, b.size-g.calls(fullCalls)))
		if e.cycles > 2 {
			break
		}
		b.resize(rate, g)
	}
	if c.pause > 0 && c.pace > (1+pushedShare)*e.rate && e.cycles > 2 && e.proof.found {
		rate = max(rate, e.rate) // only the probe was refused
	}
	if busy := c.length() - c.idle; starved && busy > 0 {
		rate = max(rate, starvedShare*min(max(e.rate, e.proven), c.accepted()/busy))
	}
	return rate
}
