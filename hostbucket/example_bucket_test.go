package hostbucket_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/hostpace/hostpace/hostbucket"
)

// Two holders of one host draw on one bucket.
func ExampleRegistry() {
	var hosts hostbucket.Registry
	orders, err := hosts.Acquire("https://db.example.com/orders", hostbucket.Per(2, time.Hour))
	if err != nil {
		log.Fatal(err)
	}
	defer orders.Release()
	users, err := hosts.Acquire("DB.example.com:5984", hostbucket.Limit{})
	if err != nil {
		log.Fatal(err)
	}
	defer users.Release()

	fmt.Println(orders.Wait(context.Background()), users.Allow(), users.Allow())
	// Output: <nil> true false
}
