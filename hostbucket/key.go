package hostbucket

import (
	"errors"
	"math"
	"net/netip"
	"net/url"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxURLLen   = 64 << 10
	maxNameLen  = 253 // RFC 1035, as is the next
	maxLabelLen = 63
)

// Key returns the name under which a host is paced: its hostname alone, in one
// spelling. That is lower case, with international names in their ASCII form,
// no trailing dot, and IP addresses in canonical form without brackets.
//
//	Key("https://u:p@DB.Example.com:6984/x") // "db.example.com"
//	Key("[::ffff:10.0.0.1]:80")              // "10.0.0.1"
//
// It takes a hostname, an IP address, either with a port, or a URL of up to
// 64 KiB. The key of a key is itself. Text that does not parse, or in which part
// of a password could pass for the host, is an error. Errors name the cause and
// never quote the text.
//
// A hostname or IPv4 address that is already in that spelling is returned as a
// substring, with no allocation. Use [strings.Clone] before storing the result,
// or it keeps the whole URL in memory, password included.
func Key(hostOrURL string) (string, error) {
	if len(hostOrURL) > maxURLLen {
		return "", badHost("it is longer than 64 KiB")
	}
	if n := plainLen(hostOrURL); n == len(hostOrURL) || hostOrURL[n] == ':' && isPort(hostOrURL[n+1:]) {
		return nameKey(hostOrURL[:n])
	}
	s := strings.TrimSpace(strings.TrimPrefix(hostOrURL, "\ufeff"))
	s, isURL := cutScheme(s)
	authority, rest := s, ""
	for i := range len(s) {
		if c := s[i]; c == '/' || c == '?' || c == '#' {
			authority, rest = s[:i], s[i:]
			break
		}
	}
	if !isURL {
		switch {
		case strings.Contains(s, "@"):
			return "", badHost(`it has an "@" but no scheme such as https://`)
		case strings.HasPrefix(rest, "//"), strings.HasSuffix(authority, ":") && strings.Count(authority, ":") == 1:
			return "", badHost(`the port is missing, or the scheme is not followed by "://"`)
		case strings.Count(authority, ":") > 1 && authority[0] != '[':
			return ipv6Key(authority)
		}
	}
	at := strings.LastIndexByte(authority, '@')
	if err := checkAroundHost(authority[:at+1], rest); err != nil {
		return "", err
	}
	key, err := hostPortKey(authority[at+1:])
	if strings.Contains(rest, "@") && (err != nil || mayBeCredential(key, authority, rest)) {
		return "", badHost(`an "@" after the host is ambiguous: escape "/", "?" and "#" in a password, or write this "@" as %40`)
	}
	return key, err
}

func badHost(cause string) error { return errors.New("invalid host or URL: " + cause) }

// cutScheme removes a leading "scheme://" or "//".
func cutScheme(s string) (rest string, found bool) {
	for i := range len(s) {
		switch c := s[i]; {
		case c == ':' && i > 0 && strings.HasPrefix(s[i:], "://"):
			return s[i+3:], true
		case isLetter(c), i > 0 && (isDigit(c) || c == '+' || c == '-' || c == '.'):
		default:
			return strings.CutPrefix(s, "//")
		}
	}
	return s, false
}

// checkAroundHost rejects what net/url would in the parts that Key drops.
func checkAroundHost(userinfo, rest string) error {
	for i := range len(userinfo) {
		if c := userinfo[i]; !isLetter(c) && !isDigit(c) && strings.IndexByte("-._:~!$&'()*+,;=%@", c) < 0 {
			return badHost("the user name or password has a character that must be escaped")
		}
	}
	for i := range len(rest) {
		if c := rest[i]; c < ' ' || c == 0x7f {
			return badHost("it has a control character")
		}
	}
	if path, _, _ := strings.Cut(rest, "?"); hasBadEscape(userinfo) || hasBadEscape(path) {
		return badHost(`a "%" does not start an escape; write it as %25`)
	}
	return nil
}

func hasBadEscape(s string) bool {
	for {
		_, after, found := strings.Cut(s, "%")
		if !found {
			return false
		}
		if len(after) < 2 || !isHex(after[0]) || !isHex(after[1]) {
			return true
		}
		s = after
	}
}

// mayBeCredential judges a URL with an "@" after its authority. That is legal, as
// in https://example.com/db/bob@example.com, but it is also what an unescaped
// password leaves: http://bob:12/34@example.com names the host "bob".
func mayBeCredential(key, authority, rest string) bool {
	if !strings.ContainsAny(key, ".:") && key != "localhost" || strings.HasSuffix(authority, ":") {
		return true
	}
	beforeAt, _, _ := strings.Cut(rest[1:], "@")
	inFirstSegment := rest[0] != '/' || beforeAt != "" && !strings.ContainsAny(beforeAt, "/?")
	return inFirstSegment && strings.ContainsAny(authority, ":@")
}

func hostPortKey(s string) (string, error) {
	host := s
	if i := strings.LastIndexByte(s, ':'); i >= 0 && !strings.HasSuffix(s, "]") {
		if port := s[i+1:]; port != "" && !isPort(port) {
			return "", badHost("the port is not a number from 0 to 65535")
		}
		host = s[:i]
	}
	if len(host) > 2 && host[0] == '[' && host[len(host)-1] == ']' {
		addr, zone, _ := strings.Cut(host[1:len(host)-1], "%")
		if len(zone) > 2 {
			zone = strings.TrimPrefix(zone, "25") // a URL writes the "%" as %25
		}
		if zone != "" {
			addr += "%" + zone
		}
		return ipv6Key(addr)
	}
	if !isPlainName(host) {
		var err error
		if host, err = plainName(host); err != nil {
			return "", err
		}
	}
	return nameKey(host)
}

func ipv6Key(s string) (string, error) {
	addr, err := netip.ParseAddr(strings.ToLower(s))
	if err != nil || !addr.Is6() || len(addr.Zone()) > maxLabelLen || !isPlainName(addr.Zone()) {
		return "", badHost("it has brackets or several colons, but is not an IPv6 address")
	}
	return addr.Unmap().String(), nil
}

// plainName respells a hostname so that isPlainName holds.
func plainName(host string) (string, error) {
	// Punycode is quadratic, so the length is checked before it as well as after.
	if len(host) > 3*utf8.UTFMax*maxNameLen {
		return "", badHost("the hostname is longer than 253 characters")
	}
	host, err := url.PathUnescape(host)
	if err == nil && strings.ContainsFunc(host, func(r rune) bool { return r >= utf8.RuneSelf }) {
		profile := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))
		valid := utf8.ValidString(host)
		if host, err = profile.ToASCII(host); err != nil || !valid {
			return "", badHost("the hostname is not a valid international domain name")
		}
	}
	if host = strings.ToLower(host); err != nil || !isPlainName(host) {
		return "", badHost(`the hostname has a character other than a letter, a digit, "-", "_" or "."`)
	}
	return host, nil
}

// nameKey checks the shape of a hostname or IPv4 address for which isPlainName holds.
func nameKey(name string) (string, error) {
	name = strings.TrimSuffix(name, ".")
	switch {
	case name == "":
		return "", badHost("there is no hostname")
	case len(name) > maxNameLen:
		return "", badHost("the hostname is longer than 253 characters")
	}
	numeric, start := true, 0
	for i := 0; i <= len(name); i++ {
		if i < len(name) && name[i] != '.' {
			numeric = numeric && isDigit(name[i])
			continue
		}
		if i == start || i-start > maxLabelLen {
			return "", badHost("a part of the hostname is empty or longer than 63 characters")
		}
		start = i + 1
	}
	// Resolvers disagree on 127.1 and 010.0.0.1, so they have no one spelling.
	if numeric && strings.Contains(name, ".") {
		if _, err := netip.ParseAddr(name); err != nil {
			return "", badHost("an IPv4 address is four numbers from 0 to 255, with no leading zeros")
		}
	}
	return name, nil
}

func isPort(s string) bool {
	port := 0
	for i := range len(s) {
		if port = 10*port + int(s[i]-'0'); !isDigit(s[i]) || port > math.MaxUint16 {
			return false
		}
	}
	return s != ""
}

func isPlainName(s string) bool { return plainLen(s) == len(s) }

// plainLen counts the leading bytes of s that a hostname's key may hold.
func plainLen(s string) int {
	for i := range len(s) {
		if c := s[i]; (c < 'a' || c > 'z') && !isDigit(c) && c != '.' && c != '-' && c != '_' {
			return i
		}
	}
	return len(s)
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }
func isHex(c byte) bool    { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }
