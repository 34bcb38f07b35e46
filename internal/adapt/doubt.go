package adapt

const (
	// surpriseDoubt makes an unexpected refusal believed: a second, soon after.
	surpriseDoubt = 1.35
	// noisyDoubt is needed for any refusal on a host whose noise is noisyShare or more.
	noisyDoubt = 1.75
	noisyShare = 0.0035
	// Noise fails tests too, so during one testDoubt times the noise is needed as well.
	// With no test to check it, that would let an overrun pass for ever more noise.
	testDoubt = 60.0
	// Each success drains quietDrain of doubt, and noisyDrain times the noise.
	quietDrain = 0.04
	noisyDrain = 4.0
	// noiseGain is the weight of one call in the noise, which stays under maxNoise.
	noiseGain = 0.004
	maxNoise  = 0.05
	// testCalls is the length of a test.
	testCalls = 5
)

// doubt tells a limit from noise: refusals that would come at any pace. A limit
// that is overrun refuses several calls close together, and noise seldom does.
type doubt struct {
	level    float64 // each refusal adds 1, and successes drain it
	noise    float64 // the share of calm calls that are refused for no reason
	suspects float64 // refusals that will count as noise if no more follow
	test     uint8   // the next call's place in a test, or 0
}

// raised reports whether a recent refusal is still unexplained.
func (d *doubt) raised() bool { return d.level > 0.5 }

// refused reports whether to believe that the limit has been reached.
func (d *doubt) refused(t Ticket, expected bool) (believed bool) {
	d.level++
	if t.test > 0 {
		d.level++
	}
	need := noisyDoubt * min(d.noise/noisyShare, 1)
	if t.test > 0 || d.test > 0 {
		need += testDoubt * d.noise
	}
	if !expected {
		need = max(need, surpriseDoubt)
	}
	if d.level >= need {
		*d = doubt{noise: d.noise}
		return true
	}
	if t.calm {
		d.suspects++
	}
	return false
}

func (d *doubt) accepted(t Ticket) {
	d.level = max(d.level-quietDrain-noisyDrain*d.noise, 0)
	if t.calm {
		d.noise *= 1 - noiseGain
	}
	if d.level == 0 || t.test == testCalls {
		d.noise = min(d.noise+d.suspects*noiseGain, maxNoise)
		d.suspects = 0
	}
}

// startTest sends a small burst, which a server that is full cannot take. So a
// slight overrun, whose refusals are as sparse as noise, is still found at once.
func (d *doubt) startTest() { d.test = max(d.test, 1) }

// shape gives a call its place in a test, and returns the factor on the gap after it.
func (d *doubt) shape(t *Ticket) float64 {
	t.test = d.test
	if t.test > 0 {
		d.test = (d.test + 1) % (testCalls + 1)
	}
	return [testCalls + 1]float64{1, 0, 0, 1, 1, 2}[t.test]
}
