// Package couchdb teaches a limiter about CouchDB and Cloudant.
//
// Each function returns an amended copy of a [limiter.Config]. They may be used
// together, in any order, and build on a Classify that is already set.
package couchdb

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/hostpace/hostpace/limiter"
)

// Replayable marks the replication protocol's POSTs as safe to send twice, so
// that they are retried after a failure as a GET is.
//
// They are _changes, _revs_diff, _missing_revs and _bulk_get, which only read;
// _ensure_full_commit; and _bulk_docs with "new_edits": false, which stores
// given revisions. Any other _bulk_docs could create a document twice, and is
// left as it was.
func Replayable(cfg limiter.Config) limiter.Config {
	cfg.Classify = amend(cfg.Classify, func(req *http.Request, class *limiter.Class) {
		if class.Replay || req.Method != http.MethodPost {
			return
		}
		switch last(segments(req)) {
		case "_changes", "_revs_diff", "_missing_revs", "_bulk_get", "_ensure_full_commit":
			class.Replay = true
		case "_bulk_docs":
			class.Replay = readBulk(req).keepsRevisions
		}
	})
	return cfg
}

type classifier = func(*http.Request) limiter.Class

// amend returns a classifier that lets change alter what first says. Each of
// the two reads the body from its start.
func amend(first classifier, change func(*http.Request, *limiter.Class)) classifier {
	return func(req *http.Request) (class limiter.Class) {
		switch {
		case first == nil:
		case req.Body == nil || req.Body == http.NoBody:
			class = first(req)
		default:
			var seen bytes.Buffer
			class = first(withBody(req, io.TeeReader(req.Body, &seen)))
			req = withBody(req, io.MultiReader(&seen, req.Body))
		}
		change(req, &class)
		return class
	}
}

func withBody(req *http.Request, body io.Reader) *http.Request {
	clone := *req
	clone.Body = io.NopCloser(body)
	return &clone
}

// segments leaves the path escaped, so that a slash within a name splits nothing.
func segments(req *http.Request) []string {
	return strings.FieldsFunc(req.URL.EscapedPath(), func(r rune) bool { return r == '/' })
}

func last(path []string) string {
	if len(path) == 0 {
		return ""
	}
	return path[len(path)-1]
}
