// Controller copies labelled ConfigMaps from Kubernetes to an HTTP backend, and
// stays within its limits when everything fails at once.
//
//	go run . -kubeconfig FILE -backend URL
//
// Each ConfigMap with the label hostpace.example/sync=true is PUT to
// URL/NAMESPACE/NAME, and is deleted there when it or its label goes. There is no
// finalizer, so one that goes while the controller is down stays on the backend.
//
// It uses the cluster that -kubeconfig names, or else the one that it runs in;
// never $KUBECONFIG or ~/.kube/config. It needs to list, watch and patch ConfigMaps.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hostpace/hostpace/hostbucket"
)

func main() {
	opts, err := parseOptions(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "controller:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, opts, slog.Default())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "controller:", err)
		os.Exit(1)
	}
}

type options struct {
	cluster   *rest.Config
	namespace string
	backend   *url.URL

	reconcileLimit, apiLimit, backendLimit hostbucket.Limit
}

func parseOptions(args []string, usage io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("controller", flag.ContinueOnError)
	flags.SetOutput(usage)
	kubeconfig := flags.String("kubeconfig", "", "`file` that names the cluster; needed outside a pod")
	backend := flags.String("backend", "", "`URL` to copy the ConfigMaps to")
	flags.StringVar(&o.namespace, "namespace", "", "namespace to watch (default all)")
	flags.TextVar(&o.reconcileLimit, "reconcile-limit", hostbucket.Rate(10, 50), "`limit` on all reconciles, first tries and retries alike")
	flags.TextVar(&o.apiLimit, "api-limit", hostbucket.Per(20, time.Second), "`limit` on requests to the API server")
	flags.TextVar(&o.backendLimit, "backend-limit", hostbucket.Limit{}, "`limit` on requests to the backend; none learns it from refusals")
	if err := flags.Parse(args); err != nil {
		return o, err
	}

	o.backend, err = url.Parse(*backend)
	if err != nil || o.backend.Host == "" || o.backend.Scheme != "http" && o.backend.Scheme != "https" || flags.NArg() > 0 {
		flags.Usage()
		return o, errors.New("it needs -backend with an http or https URL, and outside a pod also -kubeconfig FILE; " +
			"without a cluster, `go test` runs it on a kube-apiserver of its own")
	}
	o.cluster, err = findCluster(*kubeconfig)
	return o, err
}

// findCluster avoids client-go's usual search, which would settle on whichever
// cluster its user last worked with.
func findCluster(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		cluster, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			return nil, errors.New("this is not a pod, so name a cluster with -kubeconfig FILE")
		}
		return cluster, err
	}
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, fmt.Errorf("-kubeconfig: %w", err)
	}
	cluster, err := clientcmd.NewDefaultClientConfig(*file, &clientcmd.ConfigOverrides{}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("-kubeconfig: the file has no current context with a cluster")
	}
	return cluster, err
}
