// Package call defines a tool call and its result, apart from any transport.
package call

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"mcp-runtime/internal/history"
)

// A Gate judges, records and runs calls. There is no other way to run one.
type Gate interface {
	Call(ctx context.Context, request Request) Result
}

// A Request is one call of one tool.
type Request struct {
	Session   SessionKey
	Tool      string
	Arguments json.RawMessage

	// Answer is the client's reply to the approval that this same call was refused with.
	Answer *Answer
	// Patience is how long the call may wait for an approval while the console is open. Zero suits a caller that can ask by itself.
	Patience time.Duration
	// TextOnly says that the caller has no use for the result's structured form.
	TextOnly bool

	Progress func(message string) // nil if nobody listens
	Hooked   *Hooked              // nil unless the call stands for one of the client's own
	Streams  *Streams             // nil unless a command's streams go straight to the caller
	Relay    *Relay               // nil unless an MCP client calls an upstream
}

// UsualPatience is well below the 60 s after which some clients give up.
const UsualPatience = 30 * time.Second

// A SessionKey names a session. Clients choose names, so each caller has its own.
type SessionKey struct {
	Caller string // [Owner] or [Anonymous]
	Name   string
	By     Naming // no part of its identity
}

// The callers that a transport can establish.
const (
	Owner     = "owner"     // started this process, or holds the user's token
	Anonymous = "anonymous" // reached a server that asks for no token
)

// Streams connect a command to the caller. Stdin may be nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// A Result is all that a caller learns. Its JSON form is the structured result.
type Result struct {
	Call    int      `json:"call,omitempty"` // its number in the session's history
	IsError bool     `json:"is_error,omitempty"`
	Text    string   `json:"text,omitempty"`
	Notes   []string `json:"notes,omitempty"` // what the runtime itself has to say

	*Command
	*Refusal
	*Harness
	Changes    []Change           `json:"changes,omitempty"`
	Unrestored []Unrestored       `json:"unrestored,omitempty"`
	Artifacts  []history.Artifact `json:"artifacts,omitempty"`

	Content *string   `json:"content,omitempty"` // of a file, without line numbers
	Image   *Image    `json:"image,omitempty"`
	Diff    *string   `json:"diff,omitempty"`
	Patches []Patch   `json:"patches,omitempty"`
	Tests   []TestRun `json:"tests,omitempty"`

	Subagent *Subagent `json:"subagent,omitempty"`
	Session  string    `json:"session,omitempty"` // that the call has made or ended

	Places      []Place      `json:"places,omitempty"`
	Diagnostics []Diagnostic `json:"diagnostics,omitempty"`

	Recorded []history.Patch `json:"-"` // for the history
	Relayed  *Relayed        `json:"-"` // an upstream's answer, of which Text is only the start

	cause error
}

// Cause returns the error that [Failure] was given, in the process that called it.
func (r Result) Cause() error { return r.cause }

// Command is the result of a command, or of reading a job.
type Command struct {
	ExitCode   *int    `json:"exit_code"` // null while a job runs
	Signal     string  `json:"signal"`
	TimedOut   bool    `json:"timed_out"`
	Stdout     string  `json:"stdout"`
	Stderr     string  `json:"stderr"`
	Truncated  bool    `json:"truncated"`
	Artifact   string  `json:"artifact,omitempty"`
	DurationMS float64 `json:"duration_ms"`
	Cwd        string  `json:"cwd,omitempty"`
	Job        string  `json:"job,omitempty"`
}

// A Change is one path that a call created, modified, renamed or deleted.
type Change struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
	From string `json:"from,omitempty"` // for "renamed"
}

// An Unrestored is a path that an undo left as it is.
type Unrestored struct {
	Path   string `json:"path"`
	Reason string `json:"reason"` // conflict, not_stored, damaged or error
	Detail string `json:"detail"`
}

// An Image is shown to the model as one.
type Image struct {
	MediaType string `json:"media_type"`
	Base64    string `json:"base64"`
}

// A Patch is one step of an edit.
type Patch struct {
	Source string `json:"source"` // edit or formatter
	Diff   string `json:"diff"`
	Hash   string `json:"hash"`
}

// A TestRun is one of the project's check or test commands.
type TestRun struct {
	Command  []string      `json:"command"`
	Cwd      string        `json:"cwd"`
	ExitCode int           `json:"exit_code"`
	Passed   int           `json:"passed"`
	Failed   int           `json:"failed"`
	Skipped  int           `json:"skipped"`
	Failures []TestFailure `json:"failures,omitempty"`
	Artifact string        `json:"artifact,omitempty"` // all that it printed
}

// A TestFailure is a failed test, or an error that kept tests from running.
type TestFailure struct {
	Name    string `json:"name"`
	Place   string `json:"place"`
	Message string `json:"message"`
}

// A Refusal says why a call did not run.
type Refusal struct {
	Decision string `json:"decision"` // deny or ask
	Rule     string `json:"rule"`
	Reason   string `json:"reason"`
	Approval string `json:"approval,omitempty"`

	Question *Approval `json:"-"` // for a transport that can ask a person
}

// An Approval is a question that waits for a person.
type Approval struct {
	ID        string    `json:"id"`
	Session   string    `json:"session"`
	Workspace string    `json:"workspace"`
	Tool      string    `json:"tool"`
	Summary   string    `json:"summary"` // one line
	Details   string    `json:"details"` // all that will happen, safe to print
	Choices   []Choice  `json:"choices,omitempty"`
	Expires   time.Time `json:"expires"`

	Pass string `json:"-"` // answers it; given only to a hook whose client asks the user
}

// A Choice is a way to remember an approval.
type Choice struct {
	Kind  string `json:"kind"` // narrow, tool or upstream
	Label string `json:"label"`
}

// An Answer is a person's reply to an [Approval].
type Answer struct {
	ID      string
	Approve bool
	For     string // [Once], [ForSession] or [ForProject]
	Kind    string // which Choice to remember; empty means the narrow one
}

// How long an approval holds.
const (
	Once       = "once"
	ForSession = "session"
	ForProject = "project"
)

// Failure is the result of a call that could not be done.
func Failure(err error) Result { return Result{IsError: true, Text: err.Error(), cause: err} }

// Failuref is [Failure] with a message.
func Failuref(format string, args ...any) Result { return Failure(fmt.Errorf(format, args...)) }

// FullText is the result for a model that reads only text.
func (r Result) FullText() string {
	if len(r.Notes) == 0 {
		return r.Text
	}
	notes := "[" + strings.Join(r.Notes, "]\n[") + "]"
	if r.Text == "" {
		return notes
	}
	return strings.TrimSuffix(r.Text, "\n") + "\n" + notes
}

// Milliseconds is a duration as results and records give it.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Structured is the result for a program, without text that only repeats its fields.
func (r Result) Structured() Result {
	if r.Command != nil || r.Content != nil || r.Diff != nil {
		r.Text = ""
	}
	return r
}
