package main

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

// An endpoint's address is printed, so it must hold nothing that may be secret.
func FuzzParseSpec(f *testing.F) {
	f.Add([]byte(`{"source": "https://u:p@a.test/db?key=k", "target": "http://b.test/db#x", "doc_ids": ["a"], "since_seq": 5}`))
	f.Add([]byte(`{"source": {"url": "http://a.test/db", "auth": {"basic": {"username": "u", "password": "p"}}},
		"target": {"url": "http://b.test/db", "headers": {"A": "b"}}, "create_target_params": {"q": 2}}`))
	f.Fuzz(func(t *testing.T, doc []byte) {
		s, err := parseSpec(doc)
		if err != nil {
			return
		}
		for _, end := range []endpoint{s.from, s.to} {
			u, err := url.Parse(end.String())
			require.NoError(t, err)
			require.Nil(t, u.User)
			require.Empty(t, u.RawQuery+u.Fragment)
		}
	})
}
