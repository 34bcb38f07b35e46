package header_test

import (
	"hash/maphash"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hostpace/hostpace/internal/header"
	"github.com/hostpace/hostpace/internal/quota"
)

func FuzzQuotaKey(f *testing.F) {
	f.Add("/api/v3/search/code", "q=a&access_token=b")
	f.Add("//rest/2/issue/", "&&apikey&=")
	seed := maphash.MakeSeed()
	keyOf := func(path, query string) quota.Key {
		return header.QuotaKey(seed, &http.Request{URL: &url.URL{Path: path, RawQuery: query}})
	}
	f.Fuzz(func(t *testing.T, path, query string) {
		key := keyOf(path, query)
		require.Equal(t, key, keyOf("/api/v3/"+path, "page=2&"+query), "a prefix or a page is the same quota")
		require.NotEqual(t, key.Account, keyOf(path, query+"&access_token=t").Account)
		if !strings.Contains(query, "api") && !strings.Contains(query, "_token") {
			require.Zero(t, key.Account)
		}
	})
}
