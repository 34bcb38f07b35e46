package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestEveryBlockArrivesAndTheDeadSourceIsLeftAlone(t *testing.T) {
	defer goleak.VerifyNone(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Contains(t, out.String(), "All 600 blocks arrived intact")
	// It is the first choice for 200 blocks, and serves 50.
	assert.Regexp(t, `dying\.test +50 +0 +[1-4]?\d\n`, out.String())
}
