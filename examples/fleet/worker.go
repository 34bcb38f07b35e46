package main

import (
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/limiter/redislimit"
)

// work is one process of the fleet. It calls url until the host is gone.
func work(redisAddr, url string) error {
	store, err := redislimit.New(redis.NewClient(&redis.Options{Addr: redisAddr}), redislimit.Config{})
	if err != nil {
		return err
	}
	lim, err := limiter.New(limiter.Config{
		Default:    hostbucket.Per(limit, time.Second),
		Store:      store,
		NoLearning: true, // so that only the shared limit shows
	})
	if err != nil {
		return err
	}
	client := &http.Client{Transport: lim.Transport(nil)}
	for {
		resp, err := client.Get(url)
		if err != nil {
			return err
		}
		resp.Body.Close()
	}
}
