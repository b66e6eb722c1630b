package tools

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

type field struct {
	name     string
	required bool
	enum     []string
}

func fieldsOf(args reflect.Type) (fields []field) {
	for _, f := range reflect.VisibleFields(args) {
		if name, options, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields = append(fields, field{name, options == "", strings.Fields(f.Tag.Get("enum"))})
		}
	}
	return fields
}

func schemaOf(args reflect.Type, fields []field) *jsonschema.Schema {
	schema, err := jsonschema.ForType(args, nil)
	if err != nil {
		panic(err) // an arguments struct is wrong
	}
	for _, f := range fields {
		property := schema.Properties[f.name]
		if len(property.Types) > 0 { // ["null", T], which some clients refuse
			property.Type, property.Types = property.Types[1], nil
		}
		for _, value := range f.enum {
			property.Enum = append(property.Enum, value)
		}
	}
	return schema
}

func decode(arguments json.RawMessage, fields []field, action Action) error {
	if len(arguments) == 0 {
		arguments = []byte("{}")
	}
	var given map[string]json.RawMessage
	if json.Unmarshal(arguments, &given) != nil {
		return errors.New("the arguments must be a JSON object")
	}
	for name := range given {
		if !slices.ContainsFunc(fields, func(f field) bool { return f.name == name }) {
			names := make([]string, len(fields))
			for i, f := range fields {
				names[i] = f.name
			}
			return fmt.Errorf("there is no argument %.60q; it takes: %s", name, cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	for _, f := range fields {
		value := string(given[f.name][:min(len(given[f.name]), 64)])
		switch absent := value == "" || value == "null"; {
		case absent && f.required:
			return fmt.Errorf("the argument %s is required", f.name)
		case !absent && len(f.enum) > 0 && !slices.Contains(f.enum, strings.Trim(value, `"`)):
			return fmt.Errorf("%s must be one of: %s", f.name, strings.Join(f.enum, ", "))
		}
	}
	if trimWholeNumbers(given) {
		arguments, _ = json.Marshal(given) // it was JSON a moment ago
	}
	err := json.Unmarshal(arguments, action)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		name, _, _ := strings.Cut(wrong.Field, ".") // the argument, and not a key or an index in it
		return fmt.Errorf("%s must be of type %s, not %s", name, wrong.Type, wrong.Value)
	}
	if c, ok := action.(checker); ok && err == nil {
		return c.check()
	}
	return err
}

// trimWholeNumbers turns 10.0, which JSON Schema counts as an integer and Go does not, into 10. It reports whether there was one.
func trimWholeNumbers(values map[string]json.RawMessage) (trimmed bool) {
	for name, value := range values {
		// Of all JSON values, only a number can end in a zero.
		if whole, ok := bytes.CutSuffix(bytes.TrimRight(value, "0"), []byte(".")); ok {
			values[name], trimmed = whole, true
		}
	}
	return trimmed
}
