// Package hostname is the one place that takes a host or URL apart.
package hostname

import (
	"errors"
	"math"
	"net"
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

// Key is hostbucket.Key, which documents it.
func Key(hostOrURL string) (string, error) {
	e, err := parse(hostOrURL)
	return e.Name, err
}

// An Endpoint is a hostname in Key's spelling, and a port if one is known.
type Endpoint struct {
	Name, Port string
}

// Parse is Key with the port. An address that has none takes that of its own
// scheme, or else of the scheme given.
func Parse(scheme, hostOrURL string) (Endpoint, error) {
	e, err := parse(hostOrURL)
	if own, _, found := strings.Cut(trim(hostOrURL), "://"); found && !strings.Contains(own, "/") {
		scheme = own
	}
	return e.OrPortOf(scheme), err
}

// OrPortOf gives an endpoint that has no port that of a scheme.
func (e Endpoint) OrPortOf(scheme string) Endpoint {
	switch {
	case e.Port != "":
	case strings.EqualFold(scheme, "https"):
		e.Port = "443"
	case strings.EqualFold(scheme, "http"):
		e.Port = "80"
	}
	return e
}

// String returns the address, as net.Dial takes it.
func (e Endpoint) String() string {
	if e.Port == "" {
		return e.Name
	}
	return net.JoinHostPort(e.Name, e.Port)
}

// Clone returns a copy that keeps no URL in memory, with its password.
func (e Endpoint) Clone() Endpoint { return Endpoint{strings.Clone(e.Name), strings.Clone(e.Port)} }

// CutPort splits "name:port" without checking the name. Any other text is all name.
// It is for a quick look-up of a name that Key has passed before.
func CutPort(address string) (name, port string) {
	if name, port, found := strings.Cut(address, ":"); found && isPort(port) {
		return name, port
	}
	return address, ""
}

func trim(s string) string { return strings.TrimSpace(strings.TrimPrefix(s, "\ufeff")) }

func parse(hostOrURL string) (e Endpoint, err error) {
	if len(hostOrURL) > maxURLLen {
		return e, badHost("it is longer than 64 KiB")
	}
	if n := plainLen(hostOrURL); n == len(hostOrURL) || hostOrURL[n] == ':' && isPort(hostOrURL[n+1:]) {
		e.Port = hostOrURL[min(n+1, len(hostOrURL)):]
		e.Name, err = nameKey(hostOrURL[:n])
		return e, err
	}
	s, isURL := cutScheme(trim(hostOrURL))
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
			return e, badHost(`it has an "@" but no scheme such as https://`)
		case strings.HasPrefix(rest, "//"), strings.HasSuffix(authority, ":") && strings.Count(authority, ":") == 1:
			return e, badHost(`the port is missing, or the scheme is not followed by "://"`)
		case strings.Count(authority, ":") > 1 && authority[0] != '[':
			e.Name, err = ipv6Key(authority)
			return e, err
		}
	}
	at := strings.LastIndexByte(authority, '@')
	if err := checkAroundHost(authority[:at+1], rest); err != nil {
		return e, err
	}
	e, err = parseHostPort(authority[at+1:])
	if strings.Contains(rest, "@") && (err != nil || mayBeCredential(e.Name, authority, rest)) {
		return Endpoint{}, badHost(`an "@" after the host is ambiguous: escape "/", "?" and "#" in a password, or write this "@" as %40`)
	}
	return e, err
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

func parseHostPort(s string) (e Endpoint, err error) {
	if i := strings.LastIndexByte(s, ':'); i >= 0 && !strings.HasSuffix(s, "]") {
		if s, e.Port = s[:i], s[i+1:]; e.Port != "" && !isPort(e.Port) {
			return Endpoint{}, badHost("the port is not a number from 0 to 65535")
		}
	}
	e.Name, err = hostKey(s)
	return e, err
}

func hostKey(host string) (string, error) {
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
