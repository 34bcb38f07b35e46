// Package cost measures what a call costs, beside the libraries that hostpace
// replaces, and how that grows with hosts, jobs and waiters. It has only benchmarks.
package cost
