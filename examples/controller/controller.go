package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/hostpace/hostpace/backoff"
	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/retry"
)

const (
	syncLabel = "hostpace.example/sync"
	workers   = 8
)

// A controller has three limiters, so that none of them can starve another.
type controller struct {
	options
	log *slog.Logger

	reconciles *limiter.Limiter
	configMaps dynamic.NamespaceableResourceInterface // through the second
	client     *http.Client                           // through the third

	cache   cache.Store
	backoff *backoff.PerKey[cache.ObjectName]
	queue   workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

func run(ctx context.Context, opts options, log *slog.Logger) error {
	c, err := newController(opts, log)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	informer := c.newInformer()
	wg.Go(func() { informer.RunWithContext(ctx) })
	for range workers {
		wg.Go(func() {
			for c.workOnce(ctx) {
			}
		})
	}
	<-ctx.Done()
	c.queue.ShutDown()
	wg.Wait()
	return nil
}

func newController(opts options, log *slog.Logger) (*controller, error) {
	reconciles, err1 := limiter.New(limiter.Config{Default: opts.reconcileLimit})
	api, err2 := limiter.New(limiter.Config{Default: opts.apiLimit, Logger: log.With("calls", "api")})
	backend, err3 := limiter.New(limiter.Config{
		Default: opts.backendLimit,
		Logger:  log.With("calls", "backend"),
		// The queue does the retrying and the long waits, so that they hold no worker.
		Retry:    retry.Config{MaxRetries: retry.NoRetries},
		MaxSleep: 10 * time.Second,
	})
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}

	cluster := rest.CopyConfig(opts.cluster)
	cluster.QPS = -1 // or client-go's own 5 a second would hold too
	cluster.Wrap(api.Transport)
	client, err := dynamic.NewForConfig(cluster)
	if err != nil {
		return nil, err
	}

	perKey := &backoff.PerKey[cache.ObjectName]{}
	return &controller{
		options:    opts,
		log:        log,
		reconciles: reconciles,
		configMaps: client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}),
		client:     &http.Client{Transport: backend.Transport(nil), Timeout: time.Minute},
		backoff:    perKey,
		queue:      workqueue.NewTypedRateLimitingQueue(perKey),
	}, nil
}

func (c *controller) newInformer() (informer cache.Controller) {
	configMaps := c.configMaps.Namespace(c.namespace)
	labelled := func(o metav1.ListOptions) metav1.ListOptions {
		o.LabelSelector = syncLabel + "=true"
		return o
	}
	enqueue := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			c.queue.Add(name)
		}
	}
	c.cache, informer = cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
				return configMaps.List(ctx, labelled(o))
			},
			WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
				return configMaps.Watch(ctx, labelled(o))
			},
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: enqueue,
			UpdateFunc: func(before, after any) {
				// Our own annotation comes back as an update, and should spend no token.
				if old, now := configMapOf(before), configMapOf(after); !now.isSynced() || old.digest() != now.digest() {
					enqueue(after)
				}
			},
			DeleteFunc: enqueue,
		},
	})
	return informer
}

// workOnce reports false once the controller is stopping.
func (c *controller) workOnce(ctx context.Context) bool {
	name, shutDown := c.queue.Get()
	if shutDown {
		return false
	}
	defer c.queue.Done(name)

	// A queue's own rate limiter sees only retries. Waiting here bounds the
	// reconciles that events cause too, such as all of them at start-up.
	err := c.reconciles.Wait(ctx, "reconciles")
	if err == nil {
		err = c.reconcile(ctx, name)
	}
	if ctx.Err() != nil {
		return false
	}
	if err == nil {
		c.queue.Forget(name)
		return true
	}
	c.log.Warn("reconcile failed", "object", name, "error", err)
	if late, ok := errors.AsType[*limiter.WaitError](err); ok {
		c.queue.AddAfter(name, max(late.RetryAfter(), c.backoff.When(name)))
	} else {
		c.queue.AddRateLimited(name)
	}
	return true
}
