// Package fleet measures redislimit beside go-redis/redis_rate, with real
// processes and a real Redis. docs/fleets.md has the command and the figures.
package fleet
