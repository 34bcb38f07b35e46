package adapt

const (
	// surpriseEvidence confirms a refusal that was not expected. It takes a second, soon after.
	surpriseEvidence = 1.35
	// noisyEvidence is needed for any refusal where the noise is noisyShare or more.
	noisyEvidence = 1.75
	noisyShare    = 0.0035
	// Noise fails burst tests too, so during one testEvidence times the noise is needed as well.
	testEvidence = 60.0
	// Each success takes away quietDrain of the evidence, and noisyDrain times the noise.
	quietDrain = 0.04
	noisyDrain = 4.0
	// noiseGain is the weight of one call in the noise. A slight overrun looks
	// like noise too, so it stays under maxNoise until more is proven.
	noiseGain = 0.004
	maxNoise  = 0.05
	// Where noise is proven, a call weighs provenGain times as much as that, a
	// limit needs provenEvidence times as much, and the two stay within provenSpread.
	provenGain     = 0.05
	provenEvidence = 25.0
	provenSpread   = 1.5
	// testCalls is the length of a burst test. One that passes proves noise of testedNoise or more.
	testCalls   = 5
	testedNoise = 0.04

	// Noise seldom refuses limitRun calls in a row.
	limitRun = 3
)

// noiseFilter tells a limit from noise: refusals that would come at any pace.
// A limit that is overrun refuses several calls close together, and noise seldom
// does. The filter is a cumulative sum (Page, 1954).
type noiseFilter struct {
	evidence float64 // each refusal adds 1, and successes drain it
	share    float64 // of the calls outside probes, those refused at random
	proven   float64 // the share that bursts have shown to be no overrun
	pending  float64 // refusals that will count as noise if no more follow
	test     uint8   // the next call's place in a burst test, or 0
	decisive bool    // if that test passes, the rate was measured from noise

	run, longestRun int // of refusals with no success between them
}

// extendRun takes in any refusal.
func (f *noiseFilter) extendRun() {
	f.run++
	f.longestRun = max(f.longestRun, f.run)
}

// explainsAll reports whether every refusal so far could have been noise.
func (f *noiseFilter) explainsAll() bool { return f.longestRun < limitRun }

// suspicious reports whether a recent refusal is still unexplained.
func (f *noiseFilter) suspicious() bool { return f.evidence > 0.5 }

// refused reports whether the limit has been reached.
func (f *noiseFilter) refused(call *Sample, expected bool) (confirmed bool) {
	f.evidence++
	if call.test > 0 {
		f.evidence++
	}
	need := noisyEvidence*min(f.share/noisyShare, 1) + provenEvidence*f.proven
	if call.test > 0 || f.test > 0 {
		need += testEvidence * f.share
	}
	if !expected {
		need = max(need, surpriseEvidence)
	}
	if f.evidence >= need {
		f.evidence, f.pending, f.test = 0, 0, 0
		return true
	}
	if !call.probing {
		f.pending++
	}
	return false
}

func (f *noiseFilter) accepted(call *Sample) {
	f.evidence, f.run = max(f.evidence-quietDrain-noisyDrain*f.share, 0), 0
	gain, passed := max(noiseGain, provenGain*f.proven), call.test == testCalls
	if !call.probing {
		f.share *= 1 - gain
	}
	if f.evidence == 0 || passed {
		f.share = min(f.share+f.pending*gain*(1-f.share), max(maxNoise, provenSpread*f.proven))
		f.pending, f.proven = 0, min(f.proven, provenSpread*f.share)
	}
	if passed && f.share >= testedNoise {
		f.proven = max(f.proven, f.share)
	}
}

// startTest sends a small burst, which a bucket that is full cannot take. So a
// slight overrun, whose refusals are as sparse as noise, is still found at once.
func (f *noiseFilter) startTest() {
	if f.proven < maxNoise {
		f.test = max(f.test, 1)
	}
}

// nextInTest returns the next call's place in a burst test, or 0 outside one.
func (f *noiseFilter) nextInTest() (place uint8) {
	if place = f.test; place > 0 {
		f.test = (place + 1) % (testCalls + 1)
	}
	return place
}

// testGap is the factor on the gap after a call: a test sends three together, and then makes up for it.
func testGap(place uint8) float64 { return [testCalls + 1]float64{1, 0, 0, 1, 1, 2}[place] }
