package limiter

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// LoadEnv sets the settings that have a variable in environ, which is usually
// [os.Environ]. The rest are kept, so it can follow [Config.UnmarshalJSON] or a
// program's own defaults.
//
// With the prefix "PACE", MaxSleep is PACE_MAX_SLEEP and Retry.Backoff.Max is
// PACE_RETRY_BACKOFF_MAX. Values are written as in JSON, without the quotes; a
// map is a whole JSON object. A blank variable counts as unset.
//
// Any other variable that starts with PACE_ is taken for a misspelling, so
// choose a prefix that nothing else uses. An error names the variable, quotes no
// credential, and leaves c unchanged.
func (c *Config) LoadEnv(prefix string, environ []string) error {
	loaded := *c
	if err := loaded.loadEnv(prefix, environ); err != nil {
		return ours(inField("environment", err))
	}
	*c = loaded
	return nil
}

func (c *Config) loadEnv(prefix string, environ []string) error {
	if prefix = strings.ToUpper(strings.TrimSuffix(prefix, "_")); prefix == "" {
		return errors.New("the prefix is empty, so a misspelt variable could not be noticed")
	}
	variables := variablesIn(reflect.ValueOf(c).Elem(), prefix, "")
	for _, assignment := range environ {
		name, text, _ := strings.Cut(assignment, "=")
		name = strings.TrimSpace(strings.TrimPrefix(name, "\ufeff"))
		if !strings.HasPrefix(strings.ToUpper(name), prefix+"_") {
			continue
		}
		i := slices.IndexFunc(variables, func(v *variable) bool { return sameName(v.name, name) })
		if i < 0 {
			var known []string
			for _, v := range variables {
				known = append(known, v.name)
			}
			return inField(shownKey(name), noSuchSetting(known))
		}
		if err := variables[i].set(unquote(text)); err != nil {
			return inField(variables[i].name, err)
		}
	}
	_, err := newSettings(*c)
	return blame(variables, err)
}

// A variable is a setting, as the environment names it.
type variable struct {
	name  string // PACE_RETRY_MAX_TIME
	path  string // Retry.MaxTime
	value reflect.Value
	given bool
}

func variablesIn(group reflect.Value, prefix, path string) (all []*variable) {
	for name, field := range settingsIn(group) {
		v := &variable{name: prefix + shout(name), path: path + name, value: field}
		if isGroup(field.Type()) {
			all = append(all, variablesIn(field, v.name, v.path+".")...)
		} else {
			all = append(all, v)
		}
	}
	return all
}

// shout turns MaxSleep into _MAX_SLEEP.
func shout(name string) string {
	var b strings.Builder
	for _, r := range name {
		if unicode.IsUpper(r) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToUpper(r))
	}
	return b.String()
}

func (v *variable) set(text string) error {
	if text == "" {
		return nil
	}
	if v.given {
		return errRepeated
	}
	if v.given = true; isText(v.value.Type()) {
		return setText(v.value, text)
	}
	if text[0] != '{' {
		return errors.New(`must be a JSON object, as in {"name": "value"}`)
	}
	return decodeJSON([]byte(text), v.value, v.path)
}

// unquote removes the quotes that an env file passes on where a shell would not.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		return strings.TrimSpace(text[1:last])
	}
	return text
}

// blame adds the variable to an error that begins with the path of its setting.
func blame(variables []*variable, err error) error {
	if err == nil {
		return nil
	}
	for _, v := range variables {
		if rest, ok := strings.CutPrefix(err.Error(), v.path); ok && v.given && strings.IndexAny(rest, " :[") == 0 {
			return inField(v.name, err)
		}
	}
	return err
}
