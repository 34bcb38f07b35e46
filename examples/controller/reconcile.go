package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// syncedAnnotation holds the digest of what the backend last accepted.
const syncedAnnotation = "hostpace.example/synced"

type configMap struct{ *unstructured.Unstructured }

func configMapOf(object any) configMap { return configMap{object.(*unstructured.Unstructured)} }

func (m configMap) content() []byte {
	content, _ := json.Marshal(map[string]any{"data": m.Object["data"], "binaryData": m.Object["binaryData"]}) // it came from JSON
	return content
}

func (m configMap) digest() string { return fmt.Sprintf("%x", sha256.Sum256(m.content())) }
func (m configMap) isSynced() bool { return m.GetAnnotations()[syncedAnnotation] == m.digest() }

// reconcile sends even what is marked as synced: the mark may have been copied
// from another object, or have outlived a time without the label.
func (c *controller) reconcile(ctx context.Context, name cache.ObjectName) error {
	object, exists, err := c.cache.GetByKey(name.String())
	if err != nil {
		return err
	}
	if !exists {
		return c.send(ctx, http.MethodDelete, name, nil)
	}
	m := configMapOf(object)
	if err := c.send(ctx, http.MethodPut, name, m.content()); err != nil || m.isSynced() {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, syncedAnnotation, m.digest())
	_, err = c.configMaps.Namespace(name.Namespace).Patch(ctx, name.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil // its deletion is on the way
	}
	return err
}

func (c *controller) send(ctx context.Context, method string, name cache.ObjectName, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, method, c.backend.JoinPath(name.Namespace, name.Name).String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.client.Do(req)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err // the URL may hold a token
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10) // so that the connection is used again

	if resp.StatusCode/100 == 2 || method == http.MethodDelete && resp.StatusCode == http.StatusNotFound {
		return nil
	}
	return fmt.Errorf("the backend answered %s with status %d", method, resp.StatusCode)
}
