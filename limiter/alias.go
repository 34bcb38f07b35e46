package limiter

import (
	"fmt"
	"strings"

	"github.com/hostpace/hostpace/hostbucket"
)

// aliases maps a key, or ".suffix" for every name under it, to the key that it counts as.
type aliases map[string]string

func newAliases(entries map[string]string) (aliases, error) {
	a := make(aliases, len(entries))
	for pattern, host := range entries {
		name, wild := strings.CutPrefix(strings.TrimSpace(pattern), "*.")
		from, err := hostbucket.Key(name)
		if err != nil {
			return nil, inField("Aliases", err)
		}
		to, err := hostbucket.Key(host)
		if err != nil {
			return nil, inField(entry("Aliases", from), err)
		}
		if wild {
			from = "." + from
		}
		if _, taken := a[from]; taken {
			return nil, fmt.Errorf("%s: there are two such entries", entry("Aliases", from))
		}
		a[strings.Clone(from)] = strings.Clone(to)
	}
	for from, to := range a {
		if further := a.resolve(to); further != to {
			return nil, fmt.Errorf("%s: %q is itself an alias of %q", entry("Aliases", from), to, further)
		}
	}
	return a, nil
}

// key returns the key under which a host is paced.
func (a aliases) key(hostOrURL string) (string, error) {
	key, err := hostbucket.Key(hostOrURL)
	if err != nil || len(a) == 0 {
		return key, err
	}
	return a.resolve(key), nil
}

// resolve prefers the name itself, then its longest suffix.
func (a aliases) resolve(key string) string {
	for name := key; ; {
		if to, ok := a[name]; ok {
			return to
		}
		dot := strings.IndexByte(name[1:], '.')
		if dot < 0 {
			return key
		}
		name = name[1+dot:]
	}
}
