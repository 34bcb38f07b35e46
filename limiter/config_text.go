package limiter

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hostpace/hostpace/hostbucket"
	"github.com/hostpace/hostpace/internal/meter"
)

// This file is what JSON and the environment share: which fields of Config are
// settings, and how one is read from text. Going by reflection means that a new
// field loads without being listed anywhere.

// settingsIn yields the fields of a struct that are data, by name.
func settingsIn(group reflect.Value) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		for field, v := range group.Fields() {
			isData := isText(field.Type) || isGroup(field.Type) || v.Kind() == reflect.Map
			if field.IsExported() && isData && !yield(field.Name, v) {
				return
			}
		}
	}
}

func isText(t reflect.Type) bool  { return textForm(t) != "" }
func isGroup(t reflect.Type) bool { return t.Kind() == reflect.Struct && !isText(t) }

// clearSettings returns v to its defaults, and keeps whatever in it is not data.
func clearSettings(v reflect.Value) {
	if !isGroup(v.Type()) {
		v.SetZero()
		return
	}
	for _, field := range settingsIn(v) {
		clearSettings(field)
	}
}

// sameName takes MaxSleep, max_sleep and max-sleep for one name.
func sameName(a, b string) bool {
	fold := func(r rune) rune {
		if strings.ContainsRune("_- ", r) {
			return -1
		}
		return r
	}
	return strings.EqualFold(strings.Map(fold, a), strings.Map(fold, b))
}

var plainKey = regexp.MustCompile(`^[\pL\pN_*. -]{1,80}$`)

// shownKey is a key as an error may quote it. Any key could be a misplaced URL.
func shownKey(key string) string {
	if plainKey.MatchString(key) {
		return key
	}
	if host, err := hostbucket.Key(key); err == nil {
		return host
	}
	return "(not shown)"
}

func noSuchSetting(known []string) error {
	return fmt.Errorf("there is no such setting, only %s", strings.Join(known, ", "))
}

// textForm says how a type is written, or nothing if setText cannot read it.
func textForm(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[hostbucket.Limit]():
		return `a limit such as "10/s"`
	case reflect.TypeFor[time.Duration]():
		return `a length of time with its unit, such as "90m" or "500ms"`
	case reflect.TypeFor[int]():
		return "a whole number without separators, such as 1000"
	case reflect.TypeFor[bool]():
		return "true or false"
	case reflect.TypeFor[string]():
		return "text"
	}
	return ""
}

// setText sets v from text, which errors never quote. Blank text is the default.
func setText(v reflect.Value, text string) error {
	if text = strings.TrimSpace(text); text == "" {
		v.SetZero()
		return nil
	}
	ok := true
	switch p := v.Addr().Interface().(type) {
	case *hostbucket.Limit:
		return p.UnmarshalText([]byte(text))
	case *time.Duration:
		*p, ok = parseDuration(text)
	case *int:
		*p, ok = parseInt(text)
	case *bool:
		*p, ok = parseBool(text)
	case *string:
		*p = text
	}
	if !ok {
		return errors.New("must be " + textForm(v.Type()))
	}
	return nil
}

var someDuration = regexp.MustCompile(`^([\d.]+\s*\pL+\s*)+$`)

// parseDuration borrows the periods of limits, so that time is spelt one way throughout.
func parseDuration(text string) (time.Duration, bool) {
	if !someDuration.MatchString(text) {
		return 0, strings.Trim(text, "0") == ""
	}
	if !strings.ContainsAny(text, "123456789") && strings.Contains(text, "0") {
		// No period is zero, so only its units are put to the test.
		_, ok := parseDuration(strings.ReplaceAll(text, "0", "1"))
		return 0, ok
	}
	limit, err := hostbucket.ParseLimit("1/" + text)
	_, period, _ := meter.Limit(limit).Window()
	return period, err == nil
}

var couldBeThousands = regexp.MustCompile(`\.\d{3}$`)

// parseInt also takes 1e+06, which is how templates that go through a float write it.
func parseInt(text string) (int, bool) {
	n, err := strconv.ParseFloat(text, 64)
	exact := math.Abs(n) <= min(math.MaxInt, 1<<53) && n == math.Trunc(n)
	return int(n), err == nil && exact && !couldBeThousands.MatchString(text)
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}
