package part

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// A Name is a way in which calls can differ. The widest come first.
type Name uint8

// The names. Segment is the first of maxSegments, one for each place in a path.
const (
	Scope Name = iota
	Account
	Port
	Method // read or write
	Segment
	Depth = Segment + maxSegments
	names = Depth + 1
)

const (
	// maxSegments bounds the traits of a call. The last stands for the rest of the path.
	maxSegments = 8
	// maxWord is the longest segment that may be a word, and maxShown the longest that is shown.
	maxWord  = 24
	maxShown = 12
)

func (n Name) isSegment() bool { return Segment <= n && n < Depth }

// A Trait is one thing about a call. Its value is a digest, the same in every
// process, and zero if the call has no such trait.
type Trait struct {
	Name  Name
	Value uint64
}

// Traits describe a call. The zero value is one of which nothing is known.
type Traits struct {
	// Cost is no trait, but the test compares a call only with others as dear. Zero means 1.
	Cost int

	values [names]uint64
	text   [names]string // where it may be shown
	words  uint16        // the segments that look like words, a bit for each name
}

// A Subject is a call that can describe itself. That takes hashing, so it is asked only on a host with trouble.
type Subject interface {
	Traits() *Traits
}

// Digest is the one-way summary that stands for a credential or a segment.
func Digest(text string) uint64 {
	if text == "" {
		return 0
	}
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:]) | 1
}

// SetCaller describes whose call it is. The account is a digest.
func (t *Traits) SetCaller(scope string, account uint64) {
	t.values[Scope], t.values[Account] = Digest(scope), account
}

// SetRequest describes what the call asks for.
func (t *Traits) SetRequest(port string, write bool, path string) {
	t.values[Port], t.text[Port] = Digest(port), port
	t.values[Method], t.text[Method] = 1, "reads"
	if write {
		t.values[Method], t.text[Method] = 2, "writes"
	}
	rest, n := strings.Trim(path, "/"), Segment
	for ; rest != "" && n < Depth; n++ {
		segment := rest
		if n < Depth-1 {
			segment, rest, _ = strings.Cut(rest, "/")
		}
		t.values[n] = Digest(segment)
		if isWord(segment) {
			t.words |= 1 << n
		}
		if len(segment) <= maxShown && !strings.ContainsFunc(segment, func(r rune) bool { return r < 'a' || r > 'z' }) {
			t.text[n] = segment
		}
	}
	t.values[Depth] = 1 + uint64(n-Segment)
}

// SetHead follows SetRequest for a HEAD, which servers often leave out of a quota of reads.
func (t *Traits) SetHead() { t.values[Method], t.text[Method] = 3, "HEAD" }

// Bare returns the traits without their text, which would keep a whole URL in memory.
func (t *Traits) Bare() Traits { return Traits{values: t.values, words: t.words} }

// Get returns the call's trait of a name.
func (t *Traits) Get(n Name) Trait { return Trait{n, t.values[n]} }

// InOtherFolder reports whether the paths differ before their last segment.
func (t *Traits) InOtherFolder(other *Traits) bool {
	last := Segment + Name(max(t.values[Depth], 2)-2)
	return !slices.Equal(t.values[Segment:last], other.values[Segment:last])
}

// isWord tells "issues" and "_bulk_docs" from what is more likely an id.
func isWord(segment string) bool {
	return len(segment) <= maxWord && !strings.ContainsFunc(segment, func(r rune) bool {
		return r != '_' && r != '-' && (r|0x20 < 'a' || r|0x20 > 'z')
	})
}

// label describes one trait for people. Paths hold secrets too, so any segment
// but a short word in lower case is shown as a digest.
func (t *Traits) label(n Name) string {
	short := fmt.Sprintf("#%08x", t.values[n]>>32)
	switch {
	case n.isSegment() && t.text[n] != "":
		short = t.text[n]
		fallthrough
	case n.isSegment():
		return "path " + strings.Repeat("/*", int(n-Segment)) + "/" + short
	case t.values[n] == 0:
		return "no " + [names]string{Scope: "scope", Account: "account", Port: "port", Method: "method", Depth: "path"}[n]
	case n == Port:
		return "port " + t.text[n]
	case n == Method:
		return t.text[n]
	case n == Depth:
		return fmt.Sprint("depth ", t.values[n]-1)
	case n == Scope:
		return "scope " + short
	}
	return "account " + short
}
