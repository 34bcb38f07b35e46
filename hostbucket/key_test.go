package hostbucket_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hostpace/hostpace/hostbucket"
)

func hostSpellings() map[string][]string {
	return map[string][]string{
		"db.example.com": {
			"DB.Example.COM", "db.example.com.", " db.example.com\r\n", "\ufeffhttp://db.example.com", "db.example.com:6984",
			"db.example.com/db", "//db.example.com/db", "http://db.example.com:/", "HTTPS://u:p@DB.Example.com.:6984/x?y#z",
			"https://u:p@ss@db.example.com", "https://u:p%2F%23@db.example.com", "couchdb+tls://db.example.com",
			"https://db.example.com/a b?q=100%", "db.example.com/?next=http://other.example", "ｄｂ。example。com",
			"https://db.example.com/@scope/pkg", "https://db.example.com:8443/@scope/pkg", "https://db.example.com?to=a@b.c",
			"https://u:p@db.example.com:6984/_users/org.couchdb.user:bob@example.org",
		},
		"localhost":             {"localhost:5984", "http://localhost:5984/db/bob@example.org"},
		"my_db":                 {"My_DB:80", "http://my_db/x"},
		"xn--bcher-kva.example": {"bücher.example", "BÜCHER.example.", "bu\u0308cher.example:80", "http://b%C3%BCcher.example/"},
		"_a.xn--fa-hia.de":      {"_a.faß.de"},
		"10.0.0.1":              {"10.0.0.1:80", "10.0.0.1.", "::ffff:10.0.0.1", "[::FFFF:a00:1]:80", "http://u:p@10.0.0.1:1/", "１０.0.0.1"},
		"::1":                   {"[::1]", "[::1]:80", "0:0:0:0:0:0:0:1", "http://[0::0001]:80/x"},
		"2001:db8::":            {"2001:DB8:0::", "[2001:db8::]"},
		"fe80::1%eth0":          {"FE80::1%eth0", "[fe80::1%eth0]:80", "http://[fe80::1%25eth0]:80/"},
		"fe80::1%25":            {"[fe80::1%25]", "http://[fe80::1%2525]/"},
	}
}

func TestKeyGivesEachHostOneSpelling(t *testing.T) {
	for want, spellings := range hostSpellings() {
		for _, text := range append(spellings, want) {
			got, err := hostbucket.Key(text)
			assert.NoError(t, err, text)
			assert.Equal(t, want, got, text)
		}
	}
}

func TestKeyErrorsNameTheCauseAndQuoteNothing(t *testing.T) {
	for cause, texts := range map[string][]string{
		"no hostname":       {"", "  ", ".", "http://", "http://bob:secret@/db", "/db", ":80", "file:///secret"},
		"no scheme":         {"bob:secret@host", "secret@host", "bob:12/secret@host", "http:/bob:secret@host"},
		`followed by "://"`: {"http:/secret", "http//secret", "secret:"},
		"port is not":       {"bob:secret", "http://bob:secret", "http://h:65536", "h:-1", "http://bob:secret@h:8o/"},
		"ambiguous": {
			"http://bob:secret/x@host", "https://bob.secret:/a/b@host", "http://bob:12/secret@host", "http://bob:#secret@host", "http://bob:12?secret@host",
			"http://secret/x@host", "http://bob:p@secret/x@host", "http://bob.secret:12/34@host/db", "http://bob:p@secret.x#y@host",
		},
		"must be escaped":     {"http://bob:my secret@host", `http://secret\@host`},
		"write it as %25":     {"http://bob:secret%zz@host/", "http://host/secret%"},
		"control character":   {"http://host/secret\nx"},
		"other than a letter": {"my secret", "*.example.com", "http://secret%zz", "http://a%2Fsecret", "http://::1/", "[::1", "a／secret"},
		"not an IPv6":         {"bob:secret:x", "[secret]", "[10.0.0.1]", "fe80::1%a b"},
		"IPv4":                {"127.1", "010.0.0.1", "10.0.0.256"},
		"international":       {"secret\xff.example", "a\u200d.example"},
		"empty or longer":     {"a..secret", ".secret", "secret..", strings.Repeat("a", 64) + ".example"},
		"longer than 253":     {strings.Repeat("a.", 130), strings.Repeat("ü", 5000)},
		"longer than 64 KiB":  {"http://host/" + strings.Repeat("a", 64<<10)},
	} {
		for _, text := range texts {
			got, err := hostbucket.Key(text)
			assert.Empty(t, got)
			if assert.ErrorContains(t, err, cause, "%.80q", text) {
				assert.NotRegexp(t, "bob|secret", err.Error())
			}
		}
	}
}

func TestKeyNeverTakesAnUnescapedPasswordForTheHost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		password := rapid.StringOf(rapid.RuneFrom([]rune("a1/?#@:%+= "))).Draw(t, "password")
		scheme := rapid.SampledFrom([]string{"https://", "//", ""}).Draw(t, "scheme")
		if key, err := hostbucket.Key(scheme + "bob:" + password + "@db.example.com/db"); err == nil {
			require.Equal(t, "db.example.com", key)
		}
	})
}

func ordinaryHosts() []string {
	return []string{"db.example.com", "10.0.0.1", "127.0.0.1:5984", "https://u:p%40@db.example.com:6984/db/a%2Fb?since=1"}
}

func TestKeyOfAnOrdinaryHostAllocatesNothing(t *testing.T) {
	for _, text := range ordinaryHosts() {
		assert.Zero(t, testing.AllocsPerRun(10, func() { _, _ = hostbucket.Key(text) }), text)
	}
}

func BenchmarkKey(b *testing.B) {
	for _, text := range ordinaryHosts() {
		b.Run(url.PathEscape(text), func(b *testing.B) {
			for b.Loop() {
				_, _ = hostbucket.Key(text)
			}
		})
	}
}

func FuzzKey(f *testing.F) {
	for _, spellings := range hostSpellings() {
		for _, text := range spellings {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		key, err := hostbucket.Key(text)
		if err != nil {
			return
		}
		require.Regexp(t, `^[a-z0-9_.:%-]{1,253}$`, key)
		again, err := hostbucket.Key(key)
		require.NoError(t, err)
		require.Equal(t, key, again)

		// It is the host that net/http would dial. Zones are left out, as net/url unescapes them.
		if u, err := url.Parse(strings.TrimSpace(text)); err == nil && u.Host != "" && !strings.Contains(u.Host, "%") {
			dialed, err := hostbucket.Key(u.Hostname())
			require.NoError(t, err)
			require.Equal(t, dialed, key)
		}
	})
}
