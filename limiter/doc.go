// Package limiter paces calls to each host, as fast as the host allows and no
// faster, whether or not anyone knows its limit.
//
// Make one [Limiter] for the process, and use it in any of three ways:
//
//   - Around an HTTP client, with [Limiter.Transport]. It paces, obeys
//     Retry-After and quota headers, learns from refusals, and retries where safe.
//   - In a worker loop, with [Limiter.Wait], or [Limiter.Do] to add retries and learning.
//   - In a replicator, with [Limiter.Start], which gives each replication its
//     own limits and a fair share of its hosts.
//
// A host is a hostname, whatever the scheme and port; see [hostbucket.Key].
// Every live limit on a host holds at once. Calls wait in one queue for each
// host, so a cancel moves the rest up, and a new limit or a pause reaches those
// that are already asleep. No call waits longer than Config.MaxSleep.
//
// Nothing runs in the background and there is no clock to inject: a Limiter
// made inside a [testing/synctest] bubble runs in its virtual time.
package limiter
