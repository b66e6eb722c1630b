package upstream

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"mcp-runtime/internal/rawjson"
)

const (
	recordingVersion = 1
	// maxRecordingBytes bounds a recording, which a replay holds in memory so that nothing can change it meanwhile.
	maxRecordingBytes = 1 << 30

	kindOffer = "offer"
	kindCall  = "call"
)

// A recorded is one line of a recording: what an upstream offered, or one call and its answer.
type recorded struct {
	Version  int    `json:"v"`
	Kind     string `json:"kind"`
	Upstream string `json:"upstream"`

	Tools        []json.RawMessage `json:"tools,omitempty"`
	Prompts      []json.RawMessage `json:"prompts,omitempty"`
	Resources    []json.RawMessage `json:"resources,omitempty"`
	Templates    []json.RawMessage `json:"templates,omitempty"`
	HasResources bool              `json:"has_resources,omitempty"`

	Session string          `json:"session,omitempty"`
	Method  string          `json:"method,omitempty"`
	Params  json.RawMessage `json:"params,omitempty"`
	Result  []byte          `json:"-"`                 // under "result"; it may be large, and encoding/json is slow
	Error   json.RawMessage `json:"error,omitempty"`   // the upstream's own
	Failure string          `json:"failure,omitempty"` // why there was no answer
	Wrote   bool            `json:"wrote,omitempty"`   // to the workspace
}

func (r recorded) line() ([]byte, error) {
	r.Version = recordingVersion
	line, err := rawjson.Marshal(r)
	if err != nil {
		return nil, err
	}
	object, err := rawjson.Parse(line)
	return append(rawjson.Flatten(object.With("result", r.Result).JSON()), '\n'), err
}

func parseLine(line []byte) (r recorded, err error) {
	object, err := rawjson.Parse(line)
	if err != nil {
		return r, err
	}
	rawjson.Flatten(line)
	if err := json.Unmarshal(object.With("result", nil).JSON(), &r); err != nil {
		return r, err
	}
	r.Result = object.Get("result")
	return r, r.check()
}

func (r recorded) check() error {
	isObject := func(data []byte) bool { return bytes.HasPrefix(data, []byte("{")) }
	switch {
	case r.Version > recordingVersion:
		return fmt.Errorf("it has format %d; upgrade mcp-runtime", r.Version)
	case r.Version < 1 || r.Upstream == "" || r.Kind != kindOffer && r.Kind != kindCall:
		return errors.New("it lacks v, kind or upstream")
	case r.Kind == kindOffer:
		return nil
	case r.Method == "" || !isObject(r.Params):
		return errors.New("a call needs a method, and an object as params")
	case r.Error != nil && !isObject(r.Error), r.Error == nil && r.Failure == "" && !isObject(r.Result):
		return errors.New("a call needs an object as result or error, or a failure")
	}
	return nil
}

func readRecording(file *os.File) ([]byte, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := bytes.NewBuffer(make([]byte, 0, min(info.Size(), maxRecordingBytes)+bytes.MinRead))
	if _, err = data.ReadFrom(io.LimitReader(file, maxRecordingBytes+1)); err == nil && data.Len() > maxRecordingBytes {
		err = fmt.Errorf("%s is larger than a recording's limit of %d GiB", file.Name(), maxRecordingBytes>>30)
	}
	return data.Bytes(), err
}

// recordedIn yields the lines of a recording, up to the first fault.
func recordedIn(name string, data []byte) iter.Seq2[recorded, error] {
	return func(yield func(recorded, error) bool) {
		number := 0
		for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
			number++
			if line = bytes.TrimSpace(line); len(line) == 0 {
				continue
			}
			r, err := parseLine(line)
			if err != nil {
				yield(r, fmt.Errorf("%s:%d is no line from `serve --record`: %w", name, number, err))
				return
			} else if !yield(r, nil) {
				return
			}
		}
	}
}
