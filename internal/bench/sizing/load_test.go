//go:build linux

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLoadReachesTheBackendAndIsMeasured(t *testing.T) {
	backend := newBackend()
	defer backend.Close()

	u, err := load{500, 50, startingLimit(500), time.Second, backend.Listener.Addr().String()}.measure()

	require.NoError(t, err)
	assert.Positive(t, u.CallsPerSecond)
	assert.Positive(t, u.Cores)
	assert.Greater(t, u.LiveBytes, int64(500*2048), "each goroutine has a stack")
	assert.Greater(t, u.PeakBytes, u.LiveBytes)
}
