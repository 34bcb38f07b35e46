package header

import (
	"iter"
	"strings"
)

// The fields read here are Structured Fields (RFC 9651) in the drafts, and only
// roughly so in the wild. One lenient splitter serves lists, dictionaries and both.

// items yields the comma-separated members of a field's lines, as far as
// maxFieldLen bytes.
func items(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		budget := maxFieldLen
		for _, line := range lines {
			if budget -= len(line) + 1; budget < 0 {
				return
			}
			for line != "" {
				var item string
				if item, line = cut(line, ','); !yield(item) {
					return
				}
			}
		}
	}
}

// firstItem returns the first member of a list, without its parameters.
func firstItem(list string) string {
	item, _ := cut(list, ',')
	item, _ = cut(item, ';')
	return strings.Trim(item, `"`)
}

// param returns the value of key among the key=value pairs that sep separates.
func param(pairs string, sep byte, key string) string {
	for pairs != "" {
		var pair string
		pair, pairs = cut(pairs, sep)
		if k, v := cut(pair, '='); strings.EqualFold(k, key) {
			return strings.Trim(v, ` "`)
		}
	}
	return ""
}

// cut splits s at the first sep outside quotes, and trims what comes before it.
func cut(s string, sep byte) (before, after string) {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case c == sep && !quoted:
			return strings.TrimSpace(s[:i]), s[i+1:]
		}
	}
	return strings.TrimSpace(s), ""
}
