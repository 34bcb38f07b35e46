// Package quota keeps a client within the quotas that one host announces in its
// response headers.
//
// It believes the counts: requests go while more remains than is in flight (gauge.go).
// The rest it learns, since servers mean different things by the same fields.
//
//   - How a quota comes back: whole at its reset, or bit by bit (refill.go).
//   - Whether a short quota is any guide at all (trust.go).
//   - Whose count a response shows. Each account has a tree of parts, as in package
//     part, and a part splits when one of its requests shows another quota than the
//     others (route.go). An empty quota is a long pause, so a request of a kind that is
//     not known to draw on it may go and ask (account.go).
//
// The package is a pure state machine. It takes no lock and reads no clock; every now
// is a duration since one start.
package quota

import (
	"slices"
	"time"
)

// MaxPolicies is the most policies that a Report should hold.
const MaxPolicies = 8

// A Policy is one quota, as one response described it.
type Policy struct {
	Name      string // of the policy or resource; may be empty
	Partition string // tells apart quotas of one name; may be empty
	Remaining int64
	Limit     int64         // zero if not stated
	Window    time.Duration // zero if not stated
	Reset     time.Duration // from the response until more is available
	HasReset  bool
	Cost      int64 // of the request, or zero if not stated
}

// A Report is what one response said about quotas. The zero Report says nothing.
type Report struct {
	Policies []Policy
}

// IsZero reports whether the response said nothing.
func (r Report) IsZero() bool { return len(r.Policies) == 0 }

// Exhausted reports whether some quota has nothing left.
func (r Report) Exhausted() bool {
	return slices.ContainsFunc(r.Policies, func(p Policy) bool { return p.Remaining == 0 })
}

// An Outcome is how a request ended.
type Outcome struct {
	Status     int // of the response; zero if there was none
	Refused    bool
	RetryAfter time.Duration // zero if not stated
	InFlight   int           // other requests to the host that are still out
	Reserve    float64       // the share of each quota that the host keeps for urgent requests
}

// served reports whether the application itself took the request, so that a lack
// of quota headers means something. A proxy's error page proves nothing.
func (o Outcome) served() bool { return o.Status != 0 && o.Status < 500 && !o.Refused }
