package limiter

import (
	"fmt"
	"strings"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/internal/alias"
)

func newAliases(entries map[string]string) (alias.Table, error) {
	a := make(alias.Table, len(entries))
	for pattern, host := range entries {
		from, err := alias.Pattern(pattern)
		if err != nil {
			return nil, inField("Aliases", err)
		}
		to, err := hostbucket.Key(host)
		if err != nil {
			return nil, inField(entry("Aliases", strings.TrimPrefix(from, ".")), err)
		}
		if _, taken := a[from]; taken {
			return nil, fmt.Errorf("%s: there are two such entries", entry("Aliases", from))
		}
		a[from] = strings.Clone(to)
	}
	for from, to := range a {
		if further := a.Resolve(to); further != to {
			return nil, fmt.Errorf("%s: %q is itself an alias of %q", entry("Aliases", from), to, further)
		}
	}
	return a, nil
}
