package plugin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/rawjson"
)

// Limits on one answer.
const (
	maxNotes         = 8
	maxNoteLength    = 2000
	maxRedactions    = 1000
	shortestRedacted = 4
	maxEdits         = 16
)

// A BeforeAnswer is what a before hook asks for.
type BeforeAnswer struct {
	Refuse    string          `json:"refuse"`
	Arguments json.RawMessage `json:"arguments"`
	Notes     []string        `json:"notes"`
}

// An AfterAnswer is what an after hook asks for.
type AfterAnswer struct {
	Notes  []string `json:"notes"`
	Redact []string `json:"redact"`
	Text   *string  `json:"text"`
	Edits  []Edit   `json:"edits"`
}

// An Edit is a call of a file tool that a plugin wants made.
type Edit struct {
	Tool      string          `json:"tool"`
	Arguments json.RawMessage `json:"arguments"`
}

// Decode refuses keys that it does not know, since a misspelt refusal must not pass for consent.
func Decode[Answer BeforeAnswer | AfterAnswer](object rawjson.Object) (answer Answer, err error) {
	if len(object) == 0 {
		return answer, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(object.JSON()))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&answer); err == nil {
		if after, ok := any(&answer).(*AfterAnswer); ok {
			err = after.check()
		}
	}
	if err != nil {
		return *new(Answer), fmt.Errorf("its answer is unusable: %w", err)
	}
	return answer, nil
}

func (a *AfterAnswer) check() error {
	switch {
	case len(a.Redact) > maxRedactions || len(a.Edits) > maxEdits:
		return fmt.Errorf("it may have at most %d redactions and %d edits", maxRedactions, maxEdits)
	case slices.ContainsFunc(a.Redact, func(text string) bool { return len(text) < shortestRedacted }):
		return fmt.Errorf("a text to redact has at least %d bytes", shortestRedacted)
	case slices.ContainsFunc(a.Edits, func(e Edit) bool { return e.Tool != "fs_write" && e.Tool != "fs_edit" && e.Tool != "fs_patch" }):
		return errors.New("an edit's tool is fs_write, fs_edit or fs_patch")
	}
	return nil
}

// Label marks a plugin's notes as its own.
func (p *Plugin) Label(notes ...string) (labelled []string) {
	for _, note := range notes[:min(len(notes), maxNotes)] {
		labelled = append(labelled, fmt.Sprintf("plugin %s: %s", p.Name, printable.Line(fmt.Sprintf("%.*s", maxNoteLength, note))))
	}
	return labelled
}

// Annotate adds notes to a result, also to an upstream's.
func Annotate(result *call.Result, notes []string) {
	result.Notes = append(result.Notes, notes...)
	if relayed := result.Relayed; len(notes) > 0 && relayed != nil && relayed.Result.Get("content") != nil {
		blocks := append(rawjson.Elements(relayed.Result.Get("content")), textBlock(call.Result{Notes: notes}.FullText()))
		relayed.Result = relayed.Result.With("content", rawjson.Array(blocks))
	}
}

func textBlock(text string) []byte {
	return rawjson.Object{}.WithText("type", "text").WithText("text", text).JSON()
}

// Apply rewrites and redacts a result, and the streams that were held back with it.
func (a AfterAnswer) Apply(result *call.Result, streams *[2]string) {
	relayed := result.Relayed
	if a.Text != nil {
		if result.Text = *a.Text; relayed != nil && relayed.Result.Get("content") != nil {
			relayed.Result = relayed.Result.With("content", rawjson.Array([][]byte{textBlock(*a.Text)}))
		}
	}
	if len(a.Redact) == 0 {
		return
	}
	var pairs []string
	// The longest first, or one that starts with another would leave its end.
	for _, text := range slices.SortedFunc(slices.Values(a.Redact), func(a, b string) int { return len(b) - len(a) }) {
		pairs = append(pairs, text, Redacted)
	}
	replace := strings.NewReplacer(pairs...).Replace
	replaceIn(reflect.ValueOf(result), replace)
	replaceIn(reflect.ValueOf(streams), replace)
	if relayed != nil && relayed.Error != nil {
		relayed.Error = rawjson.ReplaceTexts(relayed.Error, replace)
	} else if relayed != nil {
		relayed.Result, _ = rawjson.Parse(rawjson.ReplaceTexts(relayed.Result.JSON(), replace))
	}
}

// replaceIn goes by reflection, so that a field that results gain later is covered too.
func replaceIn(value reflect.Value, replace func(string) string) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(replace(value.String()))
	case reflect.Pointer:
		replaceIn(value.Elem(), replace)
	case reflect.Slice, reflect.Array:
		for i := range value.Len() {
			replaceIn(value.Index(i), replace)
		}
	case reflect.Struct:
		for i := range value.NumField() {
			// The history finds blobs by their hashes.
			if field := value.Type().Field(i); field.IsExported() && field.Tag.Get("json") != "-" && field.Name != "Hash" {
				replaceIn(value.Field(i), replace)
			}
		}
	}
}
