// Package hostbucket gives each host one token bucket, shared by all who call it.
//
// [Key] names a host, and a [Limit] says how fast it may be called. A [Registry]
// hands out the host's [Bucket] to any number of holders, and forgets it when the
// last has gone. There is no HTTP here and there are no retries; most programs
// want package limiter, which adds both to the same bucket.
package hostbucket
