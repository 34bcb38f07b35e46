package adapt

const (
	// A slowdown has helped if a cycle then accepts longCalls, or heldCalls and lasts through its hold.
	longCalls = 40.0
	heldCalls = 30.0
	// A check is due after manyCycles without that, or after fewCycles in which the rate fell to fallShare.
	manyCycles = 14
	fewCycles  = 4
	fallShare  = 0.2
	// Each check that finds a limit doubles manyCycles, up to maxFailed times.
	maxFailed = 4
	// It sends checkCalls, of which passCalls must be accepted, besides those that the rate explains.
	checkCalls = 8
	passCalls  = 2.5
	// maxProven bounds the share of calls that a check may put down to noise.
	maxProven = 0.75
)

// A check asks whether pace is the cause of the refusals, once slowing down has
// made them no rarer. Just after a refusal it sends a burst. A server that is
// full takes almost none of it, and one that refuses at any pace takes its usual share.
type check struct {
	// The cycles in a row in which slowing down has not helped.
	cycles            int
	top               float64 // their highest rate
	accepted, refused float64 // the cost of each before them
	failed            uint8   // checks in a row that found a limit

	// The burst.
	sent   uint8
	sentAt float64 // of its latest call
	passed float64 // the cost accepted
}

// record takes in a cycle. The first two say nothing, since they start from a guess.
func (k *check) record(c *cycle, e *estimate) {
	helped := c.total() > c.calls(longCalls) || !c.early && c.total() >= c.calls(heldCalls)
	if helped || c.pause > 0 || e.cycles <= 2 {
		*k = check{top: e.rate, accepted: c.end.n, refused: c.history.lost, failed: k.failed}
		return
	}
	k.cycles, k.top = k.cycles+1, max(k.top, e.rate)
}

// start begins a burst if one is due.
func (k *check) start(rate float64) bool {
	k.sent, k.passed = 0, 0
	return k.cycles >= manyCycles<<k.failed || k.cycles >= fewCycles && rate < fallShare*k.top
}

// gap is the wait after a call of the burst: none, and after the last the time for their answers.
func (k *check) gap(s *stats) float64 {
	if k.sent < checkCalls {
		return 0
	}
	return max(probeRTTs*s.rtt, 2*s.latency)
}

// finish returns the share of calls that are refused at any pace, or 0 if a limit explains them.
func (k *check) finish(here mark, c *cycle, rate float64) float64 {
	k.cycles = 0
	if k.passed < c.calls(passCalls)+rate*(k.sentAt-c.first.at) {
		k.top, k.failed = rate, min(k.failed+1, maxFailed)
		return 0
	}
	k.failed = 0
	refused := c.history.lost - k.refused
	return min(refused/(refused+here.n-k.accepted), maxProven)
}
