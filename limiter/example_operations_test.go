package limiter_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/limiter"
)

func ExampleConfig_UnmarshalJSON() {
	var cfg limiter.Config
	err := cfg.UnmarshalJSON([]byte(`{
		"hosts": {"db.example.com": "600 per minute"},
		"maxSleep": "10m"
	}`))
	fmt.Println(cfg.Hosts, cfg.MaxSleep, err)

	fmt.Println(cfg.UnmarshalJSON([]byte(`{"retry": {"maxTime": 30}}`)))
	// Output:
	// map[db.example.com:600/min] 10m0s <nil>
	// limiter: configuration: line 1: Retry.MaxTime: must be a length of time with its unit, such as "90m" or "500ms"
}

func ExampleConfig_LoadEnv() {
	environ := []string{"PACE_DEFAULT=50/s", `PACE_HOSTS={"db.example.com": "10/s"}`} // or os.Environ()

	cfg := limiter.Config{MaxSleep: time.Minute}
	if err := cfg.LoadEnv("PACE", environ); err != nil {
		log.Fatal(err)
	}
	fmt.Println(cfg.Default, cfg.Hosts, cfg.MaxSleep)
	// Output: 50/s map[db.example.com:10/s] 1m0s
}

func ExampleConfig_flags() {
	var cfg limiter.Config
	flags := flag.NewFlagSet("sync", flag.ExitOnError)
	flags.TextVar(&cfg.Default, "limit", hostbucket.Per(10, time.Second), "limit for each host")

	_ = flags.Parse([]string{"-limit", "100/6h burst 1"})
	fmt.Println(cfg.Default)
	// Output: 100/6h burst 1
}

// A mounted ConfigMap changes in place, so reading it now and then is enough.
func ExampleLimiter_Reconfigure() {
	cfg := limiter.Config{Logger: slog.Default()}
	lim, _ := limiter.New(cfg)

	reload := func() error {
		doc, err := os.ReadFile("/etc/pace/pace.json")
		if err != nil {
			return err
		}
		if err := cfg.UnmarshalJSON(doc); err != nil {
			return err
		}
		return lim.Reconfigure(cfg)
	}
	if err := reload(); err != nil {
		log.Fatal(err)
	}
	go func() {
		for range time.Tick(10 * time.Second) {
			if err := reload(); err != nil {
				slog.Error("keeping the old configuration", "error", err)
			}
		}
	}()
}

func ExampleLimiter_Snapshot() {
	lim, _ := limiter.New(limiter.Config{Default: hostbucket.Per(10, time.Second)})
	_ = lim.Wait(context.Background(), "https://user:password@db.example.com/orders")

	for _, h := range lim.Snapshot() {
		fmt.Println(h.Host, h.Limits[0].Limit, h.Waiting, h.Totals.Admitted)
	}
	// Output: db.example.com 10/s 0 1
}

// Serve these where only operators can reach them.
func Example_adminEndpoints() {
	lim, _ := limiter.New(limiter.Config{})

	admin := http.NewServeMux()
	admin.HandleFunc("GET /snapshot", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(lim.Snapshot())
	})
	admin.HandleFunc("POST /reset/{host}", func(w http.ResponseWriter, r *http.Request) {
		if err := lim.Reset(r.PathValue("host")); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
}
