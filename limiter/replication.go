package limiter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/internal/meter"
)

const maxReplicationDoc = 8 << 20

// A Replication describes a job to [Limiter.Start]: the hosts that it calls, and
// the limits that hold on them while it runs.
type Replication struct {
	// Name identifies the job in errors and logs.
	Name string
	// Source and Target are the two ends. Either may be empty.
	Source, Target Endpoint
	// Weight is the job's share of a busy host, beside other jobs. Zero means 1.
	Weight int
}

// An Endpoint is one end of a replication.
type Endpoint struct {
	// URL is a URL or a hostname. A job keeps only its [hostbucket.Key].
	URL string
	// Limit holds for everyone who calls that host, until the job ends. The zero
	// Limit adds none.
	Limit hostbucket.Limit
}

// ParseReplication reads a CouchDB replication document of up to 8 MiB.
//
// Name is its _id. Its source and target are each a URL, or an object with a url.
// The source's limit is src_rate_limit calls in src_rate_period seconds, and the
// target's is target_rate_limit in target_rate_period. These four are numbers or
// numeric strings, and -1, null or absence means none. Other fields are ignored.
//
// An error names the field at fault and quotes nothing from the document. The URLs
// are returned as written, so they may hold passwords.
func ParseReplication(doc []byte) (Replication, error) {
	r, err := parseReplication(doc)
	if err != nil {
		return Replication{}, fmt.Errorf("replication document: %w", err)
	}
	return r, nil
}

func parseReplication(doc []byte) (r Replication, err error) {
	if len(doc) > maxReplicationDoc {
		return r, errors.New("it is larger than 8 MiB")
	}
	var fields struct {
		ID           json.RawMessage `json:"_id"`
		Source       json.RawMessage `json:"source"`
		SourceLimit  json.RawMessage `json:"src_rate_limit"`
		SourcePeriod json.RawMessage `json:"src_rate_period"`
		Target       json.RawMessage `json:"target"`
		TargetLimit  json.RawMessage `json:"target_rate_limit"`
		TargetPeriod json.RawMessage `json:"target_rate_period"`
	}
	doc = bytes.TrimPrefix(doc, []byte("\ufeff"))
	// The decoder's own errors quote their input.
	err = json.Unmarshal(doc, &fields)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(doc[:max(syntax.Offset-1, 0)], []byte("\n"))
		return r, fmt.Errorf("it is not valid JSON in UTF-8, at line %d (byte %d)", line, syntax.Offset)
	}
	if err != nil {
		return r, errors.New("it is not a JSON object")
	}
	if !isAbsent(fields.ID) && json.Unmarshal(fields.ID, &r.Name) != nil {
		return r, errors.New("_id must be a string")
	}
	if isAbsent(fields.Source) && isAbsent(fields.Target) {
		return r, errors.New("it has neither a source nor a target")
	}
	if r.Source, err = parseEndpoint("source", "src_rate", fields.Source, fields.SourceLimit, fields.SourcePeriod); err != nil {
		return r, err
	}
	r.Target, err = parseEndpoint("target", "target_rate", fields.Target, fields.TargetLimit, fields.TargetPeriod)
	return r, err
}

// parseEndpoint reads the field called name, and the two whose names start with prefix.
func parseEndpoint(name, prefix string, endpoint, limit, period json.RawMessage) (e Endpoint, err error) {
	if e.Limit, err = parseRateFields(prefix, limit, period); err != nil {
		return e, err
	}
	if isAbsent(endpoint) {
		if e.Limit != (hostbucket.Limit{}) {
			return e, fmt.Errorf("%s_limit is set, but there is no %s", prefix, name)
		}
		return e, nil
	}
	var object struct {
		URL string `json:"url"`
	}
	if json.Unmarshal(endpoint, &object.URL) != nil && json.Unmarshal(endpoint, &object) != nil {
		return e, fmt.Errorf("%s must be a URL, or an object whose url is one", name)
	}
	e.URL = strings.TrimSpace(object.URL)
	// A bare word here is the name of a database, which Key would take for a host.
	if !strings.Contains(e.URL, "://") {
		return e, fmt.Errorf("%s must have a full URL, such as https://host/db", name)
	}
	if _, err := hostbucket.Key(e.URL); err != nil {
		return e, fmt.Errorf("%s: %w", name, err)
	}
	return e, nil
}

func parseRateFields(prefix string, limit, period json.RawMessage) (hostbucket.Limit, error) {
	const unset = -1
	number := func(raw json.RawMessage) float64 {
		if isAbsent(raw) {
			return unset
		}
		var text string
		if json.Unmarshal(raw, &text) != nil {
			text = string(raw)
		}
		n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil {
			return math.NaN()
		}
		return n
	}
	n, seconds := number(limit), number(period)
	validCount := 1 <= n && n <= meter.MaxCount && n == math.Trunc(n)
	validPeriod := 1e-9 <= seconds && seconds <= meter.Never.Seconds()
	switch {
	case n != unset && !validCount:
		return hostbucket.Limit{}, fmt.Errorf("%s_limit must be a whole number from 1 to 1e9, or -1 for none", prefix)
	case seconds != unset && !validPeriod:
		return hostbucket.Limit{}, fmt.Errorf("%s_period must be a number of seconds above 0 and at most 100 years, or -1 for none", prefix)
	case n == unset:
		return hostbucket.Limit{}, nil
	case seconds == unset:
		return hostbucket.Limit{}, fmt.Errorf("%s_limit needs %[1]s_period, in seconds", prefix)
	}
	return hostbucket.Per(int(n), time.Duration(math.Round(seconds*float64(time.Second)))), nil
}

func isAbsent(field json.RawMessage) bool { return field == nil || string(field) == "null" }
