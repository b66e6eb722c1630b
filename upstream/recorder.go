package upstream

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"

	"mcp-runtime/internal/rawjson"
)

// A Recorder appends what upstreams offer and answer to a file, for a [Replay].
type Recorder struct {
	mu     sync.Mutex // guards the rest
	file   *os.File
	offers map[string][]byte // the last line of each upstream
	err    error             // once a line is missing, the recording is of no use
}

// NewRecorder refuses a file that holds calls, whose answers a replay would give before the new ones.
// One that holds only offers is from a client that starts its servers twice. Close it when done.
func NewRecorder(path string) (*Recorder, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := checkUnused(file); err != nil {
		file.Close()
		return nil, fmt.Errorf("%w; delete it, or record to another file", err)
	}
	return &Recorder{file: file, offers: map[string][]byte{}}, nil
}

func checkUnused(file *os.File) error {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is no regular file", file.Name())
	}
	data, err := readRecording(file)
	if err != nil {
		return err
	}
	for line, err := range recordedIn(file.Name(), data) {
		if err != nil {
			return err
		} else if line.Kind == kindCall {
			return fmt.Errorf("%s holds a recording already", file.Name())
		}
	}
	if len(data) > 0 && !bytes.HasSuffix(data, []byte("\n")) {
		return fmt.Errorf("%s does not end with a line break", file.Name())
	}
	return nil
}

// Close returns what kept the recording from being whole, if anything did.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.err, r.file.Close())
}

func (r *Recorder) broken() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

func (r *Recorder) add(entry recorded) error {
	line, err := entry.line()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil || err == nil && bytes.Equal(line, r.offers[entry.Upstream]) {
		return r.err
	} else if entry.Kind == kindOffer {
		r.offers[entry.Upstream] = line
	}
	if err == nil {
		err = r.write(line)
	}
	if err != nil {
		r.err = fmt.Errorf("the recording cannot go on: %w", err)
	}
	return r.err
}

// write leaves no half line behind on a full disk.
func (r *Recorder) write(line []byte) error {
	info, err := r.file.Stat()
	if err != nil {
		return err
	} else if info.Size()+int64(len(line)) > maxRecordingBytes {
		return fmt.Errorf("%s has reached the limit of %d GiB", r.file.Name(), maxRecordingBytes>>30)
	}
	if _, err := r.file.Write(line); err != nil {
		return errors.Join(err, r.file.Truncate(info.Size()))
	}
	return nil
}

// recordOffer leaves out the tools that are held back.
func (s *server) recordOffer() {
	recorder := s.hub.options.Recorder
	if recorder == nil {
		return
	}
	texts := func(objects []rawjson.Object) (texts []json.RawMessage) {
		for _, object := range objects {
			texts = append(texts, object.JSON())
		}
		return texts
	}
	o := s.currentOffer()
	entry := recorded{Kind: kindOffer, Upstream: s.name, Prompts: texts(o.prompts), Resources: texts(o.resources), Templates: texts(o.templates), HasResources: o.hasResources}
	for _, tool := range o.tools {
		entry.Tools = append(entry.Tools, tool.JSON)
	}
	_ = recorder.add(entry) // the next call reports it
}
