package couchdb_test

import (
	"log"
	"net/http"

	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/limiter/couchdb"
)

func Example() {
	cfg := couchdb.Replayable(limiter.Config{})
	cfg, err := couchdb.Cloudant(cfg, "me.cloudant.com", 2) // 200 reads, 100 writes, 10 queries a second
	if err != nil {
		log.Fatal(err)
	}
	lim, err := limiter.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: lim.Transport(nil)}
	_ = client // hand it to your replicator, or to kivik
}
