// Package history stores what a session did: an append-only file of JSON
// Lines, and blobs named by their content. A record is whole without the tool
// that made it.
package history

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"mcp-runtime/internal/buffers"
	"mcp-runtime/internal/xdg"
)

// Version is the format of the records that this release writes.
const Version = 1

// PathIn returns the history file of the session in dir.
func PathIn(dir string) string { return filepath.Join(dir, "history.jsonl") }

// ErrDeleted means that the history file was deleted while it was open.
var ErrDeleted = errors.New("the session's history has been deleted")

// A Kind says what a [Record] is about.
type Kind string

const (
	Start   Kind = "start"   // a call was allowed and is about to run
	Result  Kind = "result"  // a call ended, or was refused
	Job     Kind = "job"     // a background job ended
	Sandbox Kind = "sandbox" // the sandbox became ready, or ended
	Network Kind = "network" // a decision on a connection, or a published port; Summary says which
	Plugin  Kind = "plugin"  // what a plugin did to a call, or why it was skipped; Summary says which
)

// A Record is one line of the history.
type Record struct {
	Version int       `json:"v"`
	Time    time.Time `json:"time"`
	Kind    Kind      `json:"kind"`
	Call    int       `json:"call,omitempty"` // from 1; shared by a call's records

	Tool          string          `json:"tool,omitempty"`
	Summary       string          `json:"summary,omitempty"` // the command or path, in a line
	Arguments     json.RawMessage `json:"arguments,omitempty"`
	ArgumentsBlob string          `json:"arguments_blob,omitempty"` // in place of large Arguments
	Agent         string          `json:"agent,omitempty"`

	Plugins []string `json:"plugins,omitempty"` // all that the call passed, each as name@version#hash
	Plugin  string   `json:"plugin,omitempty"`  // the one that the record is about, or that asked for the call

	Decision string `json:"decision,omitempty"`
	Rule     string `json:"rule,omitempty"`
	Source   string `json:"source,omitempty"` // the rule's file and line
	Reason   string `json:"reason,omitempty"`
	Approval string `json:"approval,omitempty"`

	IsError    bool       `json:"is_error,omitempty"`
	ExitCode   *int       `json:"exit_code,omitempty"`
	Signal     string     `json:"signal,omitempty"`
	TimedOut   bool       `json:"timed_out,omitempty"`
	DurationMS float64    `json:"duration_ms,omitempty"`
	Text       string     `json:"text,omitempty"` // what the caller was told
	Artifacts  []Artifact `json:"artifacts,omitempty"`
	Patches    []Patch    `json:"patches,omitempty"`
}

// An Artifact is a blob with a name: cut-off output, or a file of $OUTPUT_DIR.
type Artifact struct {
	Name string `json:"name"`
	Hash string `json:"hash"`
	Size int64  `json:"size"`
}

// ID is enough of the hash to name the artifact within its session.
func (a Artifact) ID() string { return a.Hash[:shortHash] }

// A Patch is a blob that lists changes to the workspace.
type Patch struct {
	Source string `json:"source"` // command, edit, formatter, undo or approval
	Hash   string `json:"hash"`
	Files  int    `json:"files"`

	Incidental   bool     `json:"incidental,omitempty"`    // it only created or refreshed regenerable files
	Undoes       []string `json:"undoes,omitempty"`        // hashes of earlier patches
	PartlyUndoes []string `json:"partly_undoes,omitempty"` // the same, if some of their changes stay in force
}

// A Log appends to one session's history. Only the session's owner opens one.
type Log struct {
	mu   sync.Mutex // guards the rest
	file *os.File
	size int64 // after the last append; if the file has another size, it has been truncated
	torn bool  // the file may end in half a line
}

// Open opens the history in dir for appending.
func Open(dir string) (*Log, error) {
	file, err := xdg.Open(PathIn(dir), os.O_RDWR|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	log := &Log{file: file}
	log.size = log.Size()
	if log.size > 0 {
		var last [1]byte
		_, err := file.ReadAt(last[:], log.size-1)
		log.torn = err != nil || last[0] != '\n'
	}
	return log, nil
}

// Append returns once the record would survive the death of this process.
func (l *Log) Append(record Record) error {
	record.Version, record.Time = Version, time.Now().UTC()
	buffer := buffers.Borrow()
	defer buffer.Return()
	buffer.Bytes = append(buffer.Bytes, '\n')
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(record); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var stat syscall.Stat_t
	if syscall.Fstat(int(l.file.Fd()), &stat) == nil && stat.Nlink == 0 {
		return ErrDeleted
	}
	line := buffer.Bytes
	if !l.torn && stat.Size == l.size {
		line = line[1:]
	}
	written, err := l.file.Write(line)
	l.torn, l.size = err != nil, stat.Size+int64(written)
	return err
}

// Size is the offset at which the next record will start.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	size, _ := l.file.Seek(0, io.SeekEnd)
	return size
}

// Close closes the file.
func (l *Log) Close() error { return l.file.Close() }

// Modified returns when the history in dir last grew.
func Modified(dir string) time.Time {
	if info, err := os.Lstat(PathIn(dir)); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

// Size returns how many bytes the history in dir has.
func Size(dir string) int64 {
	if info, err := os.Lstat(PathIn(dir)); err == nil {
		return info.Size()
	}
	return 0
}

// Read yields the records in dir from an offset on, oldest first.
func Read(dir string, offset int64, only ...Filter) iter.Seq2[Record, error] {
	return records(dir, only, func(file *os.File, yield func([]byte) bool) error {
		reader := bufio.NewReaderSize(io.NewSectionReader(file, offset, 1<<62), 64<<10)
		for {
			line, err := reader.ReadBytes('\n')
			if !yield(line) || errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}

// ReadBackward yields the records in dir, newest first, reading only as far as it is asked.
func ReadBackward(dir string, only ...Filter) iter.Seq2[Record, error] {
	return ReadBefore(dir, 0, new(int64), only...)
}

// ReadBefore is ReadBackward from an offset, where zero means the end. It keeps
// *at on the offset from which the record in hand would be yielded first.
func ReadBefore(dir string, offset int64, at *int64, only ...Filter) iter.Seq2[Record, error] {
	return records(dir, only, func(file *os.File, yield func([]byte) bool) error {
		end, err := file.Seek(0, io.SeekEnd)
		if offset > 0 {
			end = min(end, offset)
		}
		var rest []byte // what follows end, up to the line that was last yielded
		for err == nil && end > 0 {
			block := make([]byte, min(end, max(64<<10, int64(len(rest)))))
			end -= int64(len(block))
			if _, err = file.ReadAt(block, end); err != nil {
				return err
			}
			rest = append(block, rest...)
			for cut := bytes.LastIndexByte(rest, '\n'); cut >= 0; cut = bytes.LastIndexByte(rest, '\n') {
				if *at = end + int64(len(rest)); !yield(rest[cut+1:]) {
					return nil
				}
				rest = rest[:cut]
			}
		}
		*at = end + int64(len(rest))
		yield(rest)
		return err
	})
}

func records(dir string, only []Filter, lines func(*os.File, func([]byte) bool) error) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		file, err := xdg.Open(PathIn(dir), os.O_RDONLY)
		if errors.Is(err, os.ErrNotExist) {
			return
		} else if err != nil {
			yield(Record{}, err)
			return
		}
		defer file.Close()
		if err := lines(file, func(line []byte) bool {
			if slices.ContainsFunc(only, func(picks Filter) bool { return !picks(line) }) {
				return true
			}
			var record Record
			err := json.Unmarshal(line, &record)
			if record.Version > Version {
				yield(Record{}, fmt.Errorf("%s has format %d, and this release reads up to %d; upgrade mcp-runtime", file.Name(), record.Version, Version))
				return false
			}
			// A torn line was never acknowledged to anyone.
			return err != nil || yield(record, nil)
		}); err != nil {
			yield(Record{}, err)
		}
	}
}

// Latest returns the last count calls and jobs in dir, oldest first, each as
// its final record. A call that has not ended appears as its Start.
func Latest(dir string, count int) ([]Record, error) {
	var latest []Record
	ended := map[int]bool{}
	for record, err := range ReadBackward(dir) {
		if err != nil {
			return nil, err
		}
		if record.Kind == Start && ended[record.Call] {
			delete(ended, record.Call)
			continue
		}
		if len(latest) == count {
			break
		}
		if record.Kind == Result {
			ended[record.Call] = true
		}
		latest = append(latest, record)
	}
	slices.Reverse(latest)
	return latest, nil
}

// OfCall returns the records of one call, oldest first.
func OfCall(dir string, call int) ([]Record, error) {
	var found []Record
	for record, err := range ReadBackward(dir, holding(fmt.Sprintf(`"call":%d`, call))) {
		if err != nil {
			return nil, err
		}
		if record.Call == call {
			if found = append(found, record); record.Kind != Plugin && (record.Arguments != nil || record.ArgumentsBlob != "") {
				break // only a call's first record has them
			}
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("this session has no call %d; session_history lists them", call)
	}
	slices.Reverse(found)
	return found, nil
}
