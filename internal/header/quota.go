package header

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hostpace/hostpace/internal/quota"
)

const (
	maxCount   = 1e15
	maxNameLen = 128
)

// Quota returns what a response's headers say about quotas, in any dialect. With no
// such headers it allocates nothing.
func Quota(h http.Header, now func() time.Time) quota.Report {
	if len(h) == 0 {
		return quota.Report{}
	}
	r := reader{h: h, now: now}
	if lines := h["Ratelimit"]; lines != nil {
		r.combined(lines)
	}
	if h["Ratelimit-Remaining"] != nil { // the IETF drafts up to 06, GitLab, Docker Hub
		r.separate("Ratelimit-Remaining", "Ratelimit-Limit", "Ratelimit-Reset", "")
	}
	if h["X-Ratelimit-Remaining"] != nil { // GitHub, Discord, Atlassian
		reset := "X-Ratelimit-Reset-After"
		if h[reset] == nil {
			reset = "X-Ratelimit-Reset"
		}
		name := cmp.Or(first(h, "X-Ratelimit-Resource"), first(h, "X-Ratelimit-Bucket"))
		r.separate("X-Ratelimit-Remaining", "X-Ratelimit-Limit", reset, name)
	}
	if h["X-Rate-Limit-Remaining"] != nil { // Okta
		r.separate("X-Rate-Limit-Remaining", "X-Rate-Limit-Limit", "X-Rate-Limit-Reset", "")
	}
	if h["X-Ratelimit-Remaining-Requests"] != nil { // OpenAI
		r.separate("X-Ratelimit-Remaining-Requests", "X-Ratelimit-Limit-Requests", "X-Ratelimit-Reset-Requests", "requests")
		r.separate("X-Ratelimit-Remaining-Tokens", "X-Ratelimit-Limit-Tokens", "X-Ratelimit-Reset-Tokens", "tokens")
	}
	if r.policies == nil {
		return quota.Report{}
	}
	if age, _ := number(first(h, "Age")); age > 0 {
		return quota.Report{} // from a cache: old news, and perhaps of another account
	}
	return quota.Report{Policies: r.policies}
}

// A reader gathers the policies of one response.
type reader struct {
	h        http.Header
	now      func() time.Time
	policies []quota.Policy
}

// fields is one policy as the server wrote it.
type fields struct{ name, remaining, limit, reset, window string }

// combined reads the RateLimit field: a dictionary in draft 07, and from draft 08 a
// list of named policies, which RateLimit-Policy describes. Draft 12 renames r and t
// to a and w.
func (r *reader) combined(lines []string) {
	var dictionary fields
	for item := range items(lines) {
		name, params := cut(item, ';')
		if remaining := cmp.Or(param(params, ';', "r"), param(params, ';', "a")); remaining != "" {
			reset := cmp.Or(param(params, ';', "t"), param(params, ';', "w"))
			f := fields{name: strings.Trim(name, `"`), remaining: remaining, reset: reset}
			policy := r.policy(f.name)
			f.limit, f.window = param(policy, ';', "q"), param(policy, ';', "w")
			// A slot comes back when a request ends, not at a reset. A quota of bytes
			// is kept, since it too stops requests once it is empty.
			if param(policy, ';', "qu") != "concurrent-requests" {
				r.add(f)
			}
			continue
		}
		dictionary.limit = cmp.Or(dictionary.limit, param(name, ',', "limit"))
		dictionary.remaining = cmp.Or(dictionary.remaining, param(name, ',', "remaining"))
		dictionary.reset = cmp.Or(dictionary.reset, param(name, ',', "reset"))
	}
	dictionary.window = param(r.policy(dictionary.limit), ';', "w")
	r.add(dictionary)
}

// separate reads a dialect that has a field for each number.
func (r *reader) separate(remainingField, limitField, resetField, name string) {
	remaining, limit := first(r.h, remainingField), first(r.h, limitField)
	f := fields{name: name, remaining: firstItem(remaining), limit: firstItem(limit), reset: first(r.h, resetField)}
	remaining, _ = cut(remaining, ',')
	limit, _ = cut(limit, ',')
	f.window = cmp.Or(param(remaining, ';', "w"), param(limit, ';', "w"), param(r.policy(f.limit), ';', "w"))
	r.add(f)
}

// policy returns the parameters of a member of RateLimit-Policy. Before draft 08 a
// member's name is its limit.
func (r *reader) policy(name string) string {
	for item := range items(r.h["Ratelimit-Policy"]) {
		if n, params := cut(item, ';'); strings.Trim(n, `"`) == name {
			return params
		}
	}
	return ""
}

// add keeps a policy if it makes sense. Of two with one name, or of too many, it
// keeps those with the least remaining.
func (r *reader) add(f fields) {
	remaining, ok := number(f.remaining)
	limit, hasLimit := number(f.limit)
	if !ok || hasLimit && limit < 1 { // Okta says Limit 0 of too many requests at once
		return
	}
	p := quota.Policy{
		Name:      f.name[:min(len(f.name), maxNameLen)],
		Remaining: int64(min(remaining, maxCount)),
		Limit:     int64(min(limit, maxCount)),
	}
	if window, ok := number(f.window); ok {
		p.Window = seconds(min(window, MaxWait.Seconds()))
	}
	p.Reset, p.HasReset = untilReset(f.reset, r.h, r.now)
	if p.Window > 0 {
		p.Reset = min(p.Reset, p.Window)
	}

	i := slices.IndexFunc(r.policies, func(q quota.Policy) bool { return q.Name == p.Name })
	if i < 0 && len(r.policies) < quota.MaxPolicies {
		r.policies = append(r.policies, p)
		return
	}
	if i < 0 {
		i = slices.Index(r.policies, slices.MaxFunc(r.policies, byUrgency))
	}
	if byUrgency(p, r.policies[i]) < 0 {
		r.policies[i] = p
	}
}

// byUrgency puts first the policy with the least remaining, then the longest wait.
func byUrgency(a, b quota.Policy) int {
	return cmp.Or(cmp.Compare(a.Remaining, b.Remaining), cmp.Compare(b.Reset, a.Reset))
}
