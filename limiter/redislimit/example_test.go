package redislimit_test

import (
	"log"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/limiter/redislimit"
)

// Every process that runs this shares the same 400 calls a second to each host.
func Example() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()

	store, err := redislimit.New(client, redislimit.Config{})
	if err != nil {
		log.Fatal(err)
	}
	lim, err := limiter.New(limiter.Config{Default: hostbucket.Per(400, time.Second), Store: store})
	if err != nil {
		log.Fatal(err)
	}
	_ = &http.Client{Transport: lim.Transport(nil)}
}
