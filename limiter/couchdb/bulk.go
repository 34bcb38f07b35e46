package couchdb

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"strings"
)

// bulk is what the body of a _bulk_get or a _bulk_docs says of itself.
type bulk struct {
	docs           int
	keepsRevisions bool // "new_edits": false
}

// readBulk holds one document at a time. Of a body that breaks off or is not
// JSON, it reports what came before the fault.
func readBulk(req *http.Request) (b bulk) {
	if req.Body == nil {
		return b
	}
	var body io.Reader = req.Body
	if strings.EqualFold(req.Header.Get("Content-Encoding"), "gzip") {
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return b
		}
	}

	dec := json.NewDecoder(body)
	next := func(want json.Delim) bool {
		token, err := dec.Token()
		return err == nil && token == want
	}
	if !next('{') {
		return b
	}
	var value json.RawMessage
	for dec.More() {
		name, err := dec.Token()
		switch {
		case err != nil:
			return b
		case name != "docs":
			if dec.Decode(&value) != nil {
				return b
			}
			if name == "new_edits" {
				b.keepsRevisions = string(value) == "false"
			}
		case next('['):
			for dec.More() && dec.Decode(&value) == nil {
				b.docs++
			}
			if !next(']') {
				return b
			}
		default:
			return b
		}
	}
	return b
}
