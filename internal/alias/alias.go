// Package alias says which hostnames are paced as one host.
package alias

import (
	"strings"

	"github.com/hostpace/hostpace/hostbucket"
)

// A Table maps a key, or ".suffix" for every name under it, to the key that it counts as.
type Table map[string]string

// Pattern respells a hostname, or "*.example.com", as a Table holds it.
func Pattern(text string) (string, error) {
	name, wild := strings.CutPrefix(strings.TrimSpace(text), "*.")
	key, err := hostbucket.Key(name)
	if err == nil && wild {
		key = "." + key
	}
	return strings.Clone(key), err
}

// Key returns the key under which a host is paced.
func (t Table) Key(hostOrURL string) (string, error) {
	key, err := hostbucket.Key(hostOrURL)
	if err != nil || len(t) == 0 {
		return key, err
	}
	return t.Resolve(key), nil
}

// Resolve prefers the name itself, then its longest suffix.
func (t Table) Resolve(key string) string {
	for name := key; ; {
		if to, ok := t[name]; ok {
			return to
		}
		dot := strings.IndexByte(name[1:], '.')
		if dot < 0 {
			return key
		}
		name = name[1+dot:]
	}
}
