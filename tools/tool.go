// Package tools holds the built-in tools. A tool says what a call would do and
// how to do it; only the server's call path, having judged that, runs it.
package tools

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/jsonschema-go/jsonschema"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/network"
	"mcp-runtime/internal/rawjson"
	"mcp-runtime/internal/session"
	"mcp-runtime/policy"
	"mcp-runtime/upstream"
)

// A Tool is one entry of the catalogue.
type Tool struct {
	Name        string
	Description string
	ReadOnly    bool // changes nothing
	OpenWorld   bool // may reach other hosts, where the rules let it

	// Schema describes the arguments.
	Schema func() *jsonschema.Schema
	// Parse checks arguments. It returns them as they were understood, which is what gets judged.
	Parse func(arguments json.RawMessage) (Action, json.RawMessage, error)
}

// An Action is a call whose arguments are sound. Its arguments struct implements it.
type Action interface {
	// Summary is the command or path, for a line of the history.
	Summary() string
	// Run does the work. An error becomes a failed result.
	Run(ctx context.Context, c *Call) (call.Result, error)
}

// A Describer is an Action that exercises permissions. Describe tells the
// policy which, and changes nothing.
type Describer interface {
	Describe(c *Call, judged *policy.Call) error
}

// A TurnTaker is an Action that may have to wait for the session's foreground
// command. It is described only then, since that command can change its meaning.
type TurnTaker interface {
	TakesTurn() bool
}

// A Previewer is an Action that can show a person more than its arguments do.
type Previewer interface {
	Preview(c *Call) string
}

// A Fingerprinter is an Action whose effect depends on the files as they are. An
// approval is bound to the fingerprint, so it does not cover what its preview did not show.
type Fingerprinter interface {
	Fingerprint(c *Call) string
}

// A checker is an Action with rules for its arguments beyond their types.
type checker interface {
	check() error
}

// A Call is an action's surroundings.
type Call struct {
	Session   *session.Session
	Config    *config.Loaded
	Policy    policy.Policy
	Upstreams *upstream.Hub
	Streams   *call.Streams // nil unless the caller takes a command's streams
	TextOnly  bool          // nobody reads the result's structured form

	Hooked *call.Hooked // nil unless the call stands for one of the client's own

	// These are set before Run.
	EndTurn  func() // nil unless the call has the turn; only a hooked call may end it early
	Number   int
	Origin   session.Origin
	Decision policy.Decision

	sandbox          *session.Sandbox
	grant            *network.Grant
	approvedContents map[string]string // by path, the hash of each file that the approved edit was shown against
	progress         atomic.Pointer[func() string]
}

// Sandbox returns the session's sandbox, and the same one throughout the call.
func (c *Call) Sandbox() (*session.Sandbox, error) {
	if c.sandbox == nil {
		sandbox, err := c.Session.Sandbox()
		if err != nil {
			return nil, err
		}
		c.sandbox = sandbox
	}
	return c.sandbox, nil
}

// Progress says how the call is getting on. It is safe to call while Run runs.
func (c *Call) Progress() string {
	if describe := c.progress.Load(); describe != nil {
		return (*describe)()
	}
	return ""
}

func (c *Call) setProgress(describe func() string) { c.progress.Store(&describe) }

// Builtins returns the built-in tools.
func Builtins() []Tool {
	return slices.Concat(bashTools(), fileTools(), searchTools(), lspTools(), hookTools(), sessionTools(), changeTools())
}

// define makes a tool from its arguments struct. A field without omitempty is
// required, and a field's `enum` tag lists its values.
func define[Args any, Pointer interface {
	*Args
	Action
}](name, description string) Tool {
	fields := sync.OnceValue(func() []field { return fieldsOf(reflect.TypeFor[Args]()) })
	return Tool{
		Name: name, Description: description,
		Schema: func() *jsonschema.Schema { return schemaOf(reflect.TypeFor[Args](), fields()) },
		Parse: func(arguments json.RawMessage) (Action, json.RawMessage, error) {
			action := Pointer(new(Args))
			if err := decode(arguments, fields(), action); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", name, err)
			}
			understood, err := rawjson.Marshal(action)
			return action, understood, err
		},
	}
}

func (t Tool) readOnly() Tool {
	t.ReadOnly = true
	return t
}

func (t Tool) openWorld() Tool {
	t.OpenWorld = true
	return t
}

// oneLine shortens text for a summary.
func oneLine(text string) string {
	const longest = 160
	line, rest, _ := strings.Cut(strings.TrimSpace(text), "\n")
	if len(line) > longest || rest != "" {
		return strings.ToValidUTF8(line[:min(len(line), longest)], "") + " …"
	}
	return line
}
