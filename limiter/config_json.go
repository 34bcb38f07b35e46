package limiter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"
)

const maxConfigText = 8 << 20

// UnmarshalJSON replaces every setting that is data with those of a JSON object
// of up to 8 MiB, so a key that has been removed goes back to its default. The
// fields that are code, such as Logger and Classify, are kept.
//
// Keys are the names of the fields, in any case and with or without underscores.
// Limits and durations are text, such as "100/s" and "90m". A key that is unknown
// or repeated is an error, as is anything that [New] would refuse. An error names
// the key, quotes no credential, and leaves c unchanged.
//
// Call it directly on a file's contents: [json.Unmarshal] refuses a byte order mark.
func (c *Config) UnmarshalJSON(doc []byte) error {
	if string(bytes.TrimSpace(doc)) == "null" {
		return nil // as encoding/json does for any struct
	}
	loaded := *c
	err := decodeJSON(doc, reflect.ValueOf(&loaded).Elem(), "")
	if err == nil {
		_, err = newSettings(loaded)
	}
	if err != nil {
		return ours(inField("configuration", err))
	}
	*c = loaded
	return nil
}

// decodeJSON replaces v, whose name in errors is path, with what doc holds.
func decodeJSON(doc []byte, v reflect.Value, path string) error {
	if len(doc) > maxConfigText {
		return errors.New("it is larger than 8 MiB")
	}
	if !utf8.Valid(doc) {
		return errors.New("it is not text in UTF-8")
	}
	doc = bytes.TrimPrefix(doc, []byte("\ufeff"))
	// The decoder's own errors quote their input.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(doc, new(json.RawMessage))); ok {
		return fmt.Errorf("it is not valid JSON, at line %d (byte %d)", lineAt(doc, syntax.Offset), syntax.Offset)
	}
	r := jsonReader{json.NewDecoder(bytes.NewReader(doc))}
	r.UseNumber()
	if _, err := r.value(v, path); err != nil {
		return fmt.Errorf("line %d: %w", lineAt(doc, r.InputOffset()), err)
	}
	return nil
}

// lineAt returns the line of the last of the first n bytes.
func lineAt(doc []byte, n int64) int { return 1 + bytes.Count(doc[:max(n-1, 0)], []byte("\n")) }

// A jsonReader goes token by token, since json.Unmarshal would let a repeated
// key pass. It nests only as deep as Config does.
type jsonReader struct{ *json.Decoder }

func (r jsonReader) value(v reflect.Value, path string) (isNull bool, err error) {
	token, err := r.Token()
	if err != nil {
		return false, err
	}
	clearSettings(v)
	_, isNested := token.(json.Delim)
	switch {
	case token == nil:
		return true, nil
	case isText(v.Type()) && isNested:
		return false, inField(path, fmt.Errorf("must be %s, not a list or an object", textForm(v.Type())))
	case isText(v.Type()):
		return false, inField(path, setText(v, fmt.Sprint(token)))
	case token != json.Delim('{') && path == "":
		return false, errors.New("it must be a JSON object")
	case token != json.Delim('{'):
		return false, inField(path, errors.New("must be a JSON object"))
	}
	return false, r.members(v, path)
}

// members reads the rest of an object into a struct or a map.
func (r jsonReader) members(v reflect.Value, path string) error {
	member, seen := r.field, map[string]bool{}
	if v.Kind() == reflect.Map {
		member = r.entry
		v.Set(reflect.MakeMap(v.Type()))
	}
	for {
		token, err := r.Token()
		key, isKey := token.(string)
		if !isKey {
			return err
		}
		if err := member(v, path, key, seen); err != nil {
			return err
		}
	}
}

var errRepeated = errors.New("is given twice")

func (r jsonReader) field(v reflect.Value, path, key string, seen map[string]bool) error {
	if path != "" {
		path += "."
	}
	var known []string
	for name, field := range settingsIn(v) {
		if !sameName(name, key) {
			known = append(known, name)
			continue
		}
		if seen[name] {
			return inField(path+name, errRepeated)
		}
		seen[name] = true
		_, err := r.value(field, path+name)
		return err
	}
	return inField(path+shownKey(key), noSuchSetting(known))
}

func (r jsonReader) entry(m reflect.Value, path, key string, seen map[string]bool) error {
	path = entry(path, shownKey(key))
	if seen[key] {
		return inField(path, errRepeated)
	}
	seen[key] = true
	v := reflect.New(m.Type().Elem()).Elem()
	isNull, err := r.value(v, path)
	if !isNull {
		m.SetMapIndex(reflect.ValueOf(key), v)
	}
	return err
}
