package adapt

const (
	// crowdRefusals at the start of one stop are no accident.
	crowdRefusals = 3
	// Each search makes holding look better by forgiveness, so that it is tried again.
	forgiveness = 1.2
)

// proof is doubt for refusals that carry a Retry-After. Those cannot be tested,
// and each ends a cycle, so a random one looks like a limit. A rate is held only
// while there is a reason to believe in it. Otherwise each cycle is a search,
// which comes to much the same as obeying the pauses and no more.
type proof struct {
	found          bool
	held, searched mark // time and cost of recent cycles of each kind, with their pauses
}

// weigh takes in a cycle: whether it is one of the first two, which always
// search, and whether it gave the same rate as the last.
func (p *proof) weigh(c *cycle, first, same bool) {
	if p.found && !first {
		p.held = p.held.blend(c.span())
	} else {
		p.searched = p.searched.blend(c.span())
		p.held.at /= forgiveness
	}
	switch {
	case c.pause == 0, c.refusals >= crowdRefusals, same && !c.early:
		p.found = true
	case p.held.at > 0:
		p.found = p.held.rate() > p.searched.rate()
	}
}
