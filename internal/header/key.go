package header

import (
	"hash/maphash"
	"net/http"
	"strings"

	"github.com/hostpace/hostpace/internal/quota"
)

// QuotaKey digests whose request this is and which part of the API it calls. The
// seed keeps a digest from being matched to a credential. It allocates nothing.
func QuotaKey(seed maphash.Seed, req *http.Request) quota.Key {
	route, apart := routeOf(req.URL.Path)
	if strings.HasPrefix(req.URL.Path, "/v2/") && strings.Contains(req.URL.Path, "/manifests/") {
		route, apart = req.Method, true // a container registry meters GETs of these, and not blobs or pushes
	}
	return quota.Key{Account: accountOf(seed, req), Route: maphash.String(seed, route), Apart: apart}
}

// accountOf digests the request's credentials. It is zero if there are none.
func accountOf(seed maphash.Seed, req *http.Request) uint64 {
	var sum uint64 // a sum, because a map's order varies
	for name, lines := range req.Header {
		switch name {
		case "Authorization", "Api-Key", "Apikey", "Job-Token", "Private-Token", "X-Api-Key", "X-Api-Token",
			"X-Auth-Token", "X-Goog-Api-Key", "X-Shopify-Access-Token":
			for _, line := range lines {
				sum += maphash.String(seed, line)
			}
		}
	}
	for query := req.URL.RawQuery; query != ""; {
		var pair string
		pair, query, _ = strings.Cut(query, "&")
		// Not "key" or "token": CouchDB views and page cursors use those.
		switch name, value, _ := strings.Cut(pair, "="); name {
		case "access_token", "api_key", "apikey", "apiKey", "private_token":
			sum += maphash.String(seed, value)
		}
	}
	if sum != 0 {
		return sum
	}
	if user := req.URL.User; user != nil {
		password, _ := user.Password()
		return maphash.Comparable(seed, [2]string{user.Username(), password})
	}
	// Cookies come last, since they also change for reasons other than the account.
	for _, line := range req.Header["Cookie"] {
		sum += maphash.String(seed, line)
	}
	return sum
}

// routeOf returns the first segment of path after a prefix such as /api/v3, and
// whether APIs tend to meter it apart from the rest.
func routeOf(path string) (route string, apart bool) {
	for path != "" {
		route, path, _ = strings.Cut(path, "/")
		switch {
		case route == "search" && (path == "code" || path == "code/"):
			return "search/code", true // GitHub meters it apart from other searches
		case route == "search", route == "graphql":
			return route, true
		case route != "" && route != "api" && route != "rest" && !isVersion(route):
			return route, false
		}
	}
	return "", false
}

// isVersion reports whether a path segment is like v3, 2 or 1.1.
func isVersion(segment string) bool {
	segment = strings.TrimPrefix(segment, "v")
	for i := range len(segment) {
		if c := segment[i]; c != '.' && (c < '0' || c > '9') {
			return false
		}
	}
	return segment != ""
}
