package pace

import (
	"math/bits"
	"time"

	"github.com/hostpace/hostpace/internal/attempt"
	"github.com/hostpace/hostpace/internal/fleet"
	"github.com/hostpace/hostpace/internal/part"
)

// This file charges each refusal to a part, by package part's test.

const (
	// aloneFor is how long a part remembers that a call was refused for its own sake.
	aloneFor = 2 * time.Minute
	// answersDue is how long a part's first successes may take, after its first refusal.
	answersDue = time.Second
	// A resend's refusal is new evidence once like calls have been accepted between
	// the call's attempts this often.
	independentAfter = 2
	// Fewer than shortRun calls refused in a row are no sign that all will be.
	shortRun = 3
	// A call that is refused loneAfter times, with no other tried, may have met a limit or be
	// at fault itself. Learning a limit takes two such spells, so by loneSpells it has not helped.
	loneAfter  = 6
	loneSpells = 3
	// From the seekAfter-th refusal in a row, up to maxUnlike calls among the first maxSought get turns of their own.
	seekAfter = 4
	maxUnlike = 8
	maxSought = 1 << 12
	// costClasses sorts costs by size: a cheap call's success says nothing for a dear one.
	costClasses = 4
)

// trouble is what a part keeps once it has been refused.
type trouble struct {
	node *part.Node[*partState]

	refusedAt     time.Duration
	run           int // calls that have had their first refusal since the last success
	loneSpells    int
	refusals      int  // since the last success
	explicit      bool // some refusal was no bare 503
	refusing      bool // nothing has been accepted since refusingSince
	refusingSince time.Duration
	curedUntil    time.Duration       // a refused call was accepted in the end
	aloneUntil    time.Duration       // a call was refused for its own sake
	accepted      [costClasses]uint64 // the serial of the latest success of at least each class

	usedAt     time.Duration // when a call of it last ended
	starvation starvation
	noted      noted
	share      fleet.Share // of its learned rate

	// Only a scope has these.
	owner  owner
	wide   pause // of all its parts
	streak streak
	pool   workerPool
}

func costClass(cost int) int { return min(bits.Len(uint(cost/2)), 3*(costClasses-1)) / 3 }

// Refusals is what one call's refusals have shown. The zero value is a call that has had none.
type Refusals struct {
	among      *partState // the part whose calls are like it
	serial     uint64     // of the host's latest admission when it was last refused
	first      uint64     // the serial of its first refused attempt
	passedOver int
	resends    int
	run        int  // calls refused in a row before its first refusal
	resend     bool // the last refusal says little that the one before did not
}

// partOf returns the part of a scope that a call belongs to.
func (h *Host) partOf(scope *partState, s part.Subject) *partState {
	if scope.trouble == nil || scope.trouble.node.Size() == 1 {
		return scope
	}
	return scope.trouble.node.Find(h.traitsOf(s)).State
}

func (h *Host) traitsOf(s part.Subject) *part.Traits {
	if s == nil {
		return &h.registry.anonymous
	}
	return s.Traits()
}

func (h *Host) needTrouble(now time.Duration, scope *partState) {
	if scope.trouble == nil {
		scope.trouble = &trouble{node: part.NewTree(scope), refusedAt: now}
		h.updateUnpaced(now)
	}
}

// Evidence says what the host's record makes of a refusal or a failure. It is
// asked once for each, before Done.
func (p *Permit) Evidence(o *attempt.Outcome) attempt.Evidence {
	h := p.host
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.registry.Now()
	overload := h.learn && h.overloaded(now, p, o)
	if !o.Kind.Refusal() {
		return attempt.Evidence{Overload: overload, Paced: overload && h.load.Bounded()}
	}
	h.needTrouble(now, p.scope)
	own, r := h.partOf(p.scope, p.subject), p.refusals
	t, like := own.trouble, own.trouble.node.Like()
	if r.among != like.State {
		*r = Refusals{among: like.State, first: p.serial, run: like.State.trouble.run}
		like.State.trouble.run++
	} else if like.State.trouble.accepted[costClass(p.cost)] > r.serial {
		r.passedOver++
		r.resend = r.passedOver < independentAfter
	} else {
		r.resend = true
	}
	r.serial = h.admitted
	lone := o.Wait == 0 && t.noteResend(own, r)
	// Answers overtake one another, so the order in which the calls left counts too.
	leftAmongSuccesses := r.first <= like.State.trouble.accepted[costClass(p.cost)]+shortRun
	ev := attempt.Evidence{
		Overload: overload, PassedOver: r.passedOver, Cured: now < t.curedUntil, OthersAlone: now < t.aloneUntil,
		Misled: p.quota.misleads(), StarvedFor: starvedFor(now, p.scope, own),
		AmongSuccesses: r.run < shortRun || leftAmongSuccesses, Resource: like != t.node, Lone: lone,
		HasWorked: t.node.Seen(h.traitsOf(p.subject), false),
		Untried:   !t.node.Worked() && (own.worked || !t.refusing || now <= t.refusingSince+answersDue),
	}
	if r.passedOver > 0 {
		ev.RefusedShare = like.BadShare()
	}
	if h.learn {
		ev.Paced, ev.Limited = own.learner.Rate() > 0 || h.load.Bounded(), own.learner.Explains503(now)
	}
	return ev
}

// attribute charges the end of an attempt to the part that it now belongs to,
// and gives a trait a part of its own if the evidence calls for that.
func (h *Host) attribute(now time.Duration, p *Permit, o *attempt.Outcome, e *attempt.Effects, change *Change) {
	if e.Pause > 0 {
		h.needTrouble(now, p.scope)
	}
	if p.asks != nil {
		h.answer(now, p, o, change)
	}
	if p.scope.trouble == nil {
		return
	}
	own, traits := h.partOf(p.scope, p.subject), h.traitsOf(p.subject)
	t := own.trouble
	t.usedAt = now
	p.scope.trouble.owner.saw(now, traits.Get(part.Account).Value)
	h.witness(now, &own.pause, own, p, o)
	switch {
	case o.Kind == attempt.Answered && !p.reported:
		if !t.node.Worked() && t.refusing && !t.explicit && !t.node.Seen(traits, true) {
			own.unlearn() // the 503s came from a broken path, since this unlike call works
		}
		t.accept(now, p, traits)
		own.worked = true
		p.scope.trouble.streak.endAt(p.serial)
		h.relieve(now, p, change)
	case o.Kind.Refusal():
		t.explicit = t.explicit || o.Kind == attempt.Refused
		t.refuse(now, own, e.Alone && p.refusals.passedOver > 0)
		if e.Pause > 0 || !o.Quota.Exhausted() {
			t.record(p.refusals, traits, e.Pause > 0)
			if name, found := t.node.Blame(traits); found && h.split(now, own, traits, name, change) {
				h.reassign(now, own)
				own = h.partOf(p.scope, p.subject)
			} else {
				h.seekUnlike(own)
			}
		}
	}
	if change.Rate > 0 || o.Kind != attempt.Answered || p.explain {
		change.Part = own.label()
	}
	if e.Pause > 0 {
		h.obey(now, p.scope, own, p.refusal(now, o), change)
	}
	if e.Starves {
		p.scope.trouble.pool.free(now, own)
	}
}

func (t *trouble) record(r *Refusals, traits *part.Traits, pauses bool) {
	switch {
	case r.resend:
	case r.passedOver > 0 && !pauses:
		t.node.RecordResend(traits) // its own fault needs no part, unless it pauses others
	default:
		t.node.Record(traits, true)
	}
}

// noteResend reports whether a call is in a spell of refusals that no slowdown has cured,
// and has the part forget the slowdown that such spells have taught it.
func (t *trouble) noteResend(own *partState, r *Refusals) (lone bool) {
	if r.resends++; t.run != 1 || r.passedOver > 0 || r.resends < loneAfter {
		return false
	}
	if r.resends == loneAfter {
		if t.loneSpells++; t.loneSpells >= loneSpells {
			own.unlearn()
		}
	}
	return t.loneSpells >= loneSpells
}

func (t *trouble) accept(now time.Duration, p *Permit, traits *part.Traits) {
	t.refusing, t.run, t.refusals, t.starvation = false, 0, 0, starvation{}
	t.node.Record(traits, false)
	for class := range costClass(p.cost) + 1 {
		t.accepted[class] = max(t.accepted[class], p.serial)
	}
	if p.refusals.among != nil {
		t.curedUntil = now + keepLearned
	}
}

func (t *trouble) refuse(now time.Duration, own *partState, alone bool) {
	if t.refusedAt = now; !t.refusing {
		t.refusing, t.refusingSince = true, now
	}
	if !alone {
		return
	}
	if now >= max(t.curedUntil, t.aloneUntil) {
		own.unlearn() // no refusal so far was the pace's fault
	}
	t.aloneUntil = now + aloneFor
}

// seekUnlike has a few calls that are unlike the refused ones take turns with them.
// Otherwise a crowd of those, tried ever more seldom, would keep the test from seeing anything else.
func (h *Host) seekUnlike(own *partState) {
	t := own.trouble
	if t.refusals++; t.refusals < seekAfter || bits.OnesCount(uint(t.refusals)) > 1 || own.waiters.Len() < 2 {
		return
	}
	found, seen := 0, 0
	for w := range own.waiters.All() {
		if seen++; seen > maxSought || found == maxUnlike {
			return
		}
		if w.tracked && !w.unlike && t.node.UnlikeTheBad(h.traitsOf(w.Subject)) {
			found++
			h.leave(w)
			w.unlike = true
			h.join(w)
		}
	}
}

// split gives a trait a part of its own, unless there are too many. Its parent
// forgets what it has learned, since that came of the trait's refusals.
func (h *Host) split(now time.Duration, parent *partState, traits *part.Traits, name part.Name, change *Change) bool {
	child := h.addPart(now, parent, func(child *partState) *part.Node[*partState] { return parent.trouble.node.Split(traits, name, child) })
	if child == nil {
		return false
	}
	change.Found, change.Rate = append(change.Found, child.label()), 0
	if parent.unlearn(); h.load.Slots() {
		h.load.Forget()
		h.recheck((*learnedWindow)(h))
	}
	parent.trouble.refusing = false
	h.recheck((*learnedRate)(parent))
	return true
}

// addPart returns a new part, which attach has put under its parent, or nil if there are too many.
func (h *Host) addPart(now time.Duration, parent *partState, attach func(*partState) *part.Node[*partState]) *partState {
	if h.registry.parts.Load() >= maxAllParts {
		return nil
	}
	child := &partState{name: parent.name}
	node := attach(child)
	if node == nil {
		return nil
	}
	h.registry.parts.Add(1)
	child.trouble, child.worked = &trouble{node: node, refusedAt: now, aloneUntil: parent.trouble.aloneUntil}, node.Worked()
	return child
}

// mergeQuietParts drops the parts of a scope that have long had no refusal.
func (h *Host) mergeQuietParts(now time.Duration, scope *partState) {
	quiet := func(n *part.Node[*partState]) bool {
		p := n.State
		return now-max(p.trouble.refusedAt, p.pause.until, p.trouble.wide.until) >= keepLearned
	}
	if scope.trouble == nil {
		return
	}
	root := scope.trouble.node
	before := root.Size()
	if root.Prune(quiet) && quiet(root) && (scope.learner.Rate() == 0 || now-scope.lastUsed >= keepLearned) {
		scope.trouble, scope.pause = nil, pause{}
		scope.unlearn()
	}
	h.registry.parts.Add(int64(root.Size() - before))
}
