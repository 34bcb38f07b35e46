package couchdb_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/limiter"
	"github.com/hostpace/hostpace/limiter/couchdb"
)

// A body is read as a stream, and must mean what it does when decoded whole.
func FuzzBulkBody(f *testing.F) {
	f.Add([]byte(`{"docs": [{"_id": "a"}, {"docs": [1, 2, 3]}], "new_edits": false}`))
	f.Add([]byte(`{"new_edits": "false", "more": {"new_edits": false}, "docs": []}`))
	f.Add([]byte(`{"docs": [{}, {`))
	cfg, err := couchdb.Cloudant(couchdb.Replayable(limiter.Config{}), "db.test", 1)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, body []byte) {
		class := cfg.Classify(httptest.NewRequest(http.MethodPost, "http://db.test/db/_bulk_docs", bytes.NewReader(body)))
		require.Equal(t, couchdb.Write, class.Scope)
		require.True(t, 1 <= class.Cost && class.Cost <= max(len(body), 1), "cost %d", class.Cost)

		var fields map[string]json.RawMessage
		var docs []json.RawMessage
		if json.Unmarshal(body, &fields) != nil || json.Unmarshal(fields["docs"], &docs) != nil {
			return
		}
		require.GreaterOrEqual(t, class.Cost, len(docs))
		if class.Replay {
			require.Contains(t, string(body), "false")
		}
		// Encoding it again leaves one of each field, and so one meaning.
		clean, err := json.Marshal(fields)
		require.NoError(t, err)
		class = cfg.Classify(httptest.NewRequest(http.MethodPost, "http://db.test/db/_bulk_docs", bytes.NewReader(clean)))
		require.Equal(t, max(len(docs), 1), class.Cost)
		require.Equal(t, docs != nil && string(fields["new_edits"]) == "false", class.Replay)
	})
}
