package adapt

const (
	// Each refusal during a hold is a stray, and each strayCalls calls forgive one. A check is due at manyStrays.
	strayCalls = 25.0
	manyStrays = 2.6
	// strayPass of its calls must then be accepted.
	strayPass = 4.0
	// None is due once fullRun calls in a row have been refused, since the rate was then measured from a limit.
	fullRun = 5
	// Until sparseRun have been, one burst test that passes after a stray is enough to drop the rate.
	sparseRun = 3
	// A rate that was measured from noise comes with a burst of under strayBurst calls.
	strayBurst = 10.0
)

// strays notices a hold that keeps being refused. The noise filter rightly passes
// over such refusals, but the rate itself may have been measured from their like,
// and a hold at a rate that is far too low would last for minutes.
type strays struct {
	count   float64
	serial  uint64 // of the latest
	run     int    // refusals since the last success
	longest int    // such run
	tested  bool   // the burst test under way may drop the rate
	settled bool   // a check has shown them to be noise, or a run has shown a limit
}

// refused takes in any refusal.
func (s *strays) refused() {
	s.run++
	s.longest, s.settled = max(s.longest, s.run), s.settled || s.run >= fullRun
}

// sparse reports whether noise could explain all the refusals so far.
func (s *strays) sparse() bool { return s.longest < sparseRun }

// add takes in a stray.
func (s *strays) add(serial uint64) {
	s.count = max(s.count-(float64(serial)-float64(s.serial))/strayCalls, 0) + 1
	s.serial = serial
}
