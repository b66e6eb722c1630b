package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mcp-runtime/internal/printable"
	"mcp-runtime/policy"
)

// Limits on one file.
const (
	MaxFileBytes = 4 << 20
	maxNodes     = 1_000_000 // with aliases expanded
	maxDepth     = 64
)

// An Error is a fault at a place in a file.
type Error struct {
	File         string
	Line, Column int // from 1; zero if not known
	Message      string
}

func (e *Error) Error() string {
	place := e.File
	for _, n := range []int{e.Line, e.Column} {
		if n > 0 {
			place += ":" + strconv.Itoa(n)
		}
	}
	return printable.Line(place + ": " + e.Message)
}

// An Origin says where a file's text came from.
type Origin struct {
	File      string // for errors and explanations
	Home      string // what ~ stands for
	Workspace string // set for a project's file, whose relative paths start there

	Profiles []Profile               // the Markdown files that belong to it
	Agents   map[string]policy.Agent // defined elsewhere, which its rules may name
}

// Parse reads one file's text, and compiles its rules. A fault is an [*Error].
func Parse(text []byte, origin Origin) (*Config, error) {
	d := &decoder{Origin: origin}
	root, err := d.document(text)
	if err != nil {
		return nil, err
	}
	c := new(Config)
	if root != nil {
		d.config(root, c)
	}
	for _, profile := range origin.Profiles {
		d.profile(profile, c)
	}
	if d.checkRuleAgents(c); d.err == nil {
		c.ruleSet = d.compile(c.Rules)
	}
	if d.err != nil {
		return nil, d.err
	}
	return c, nil
}

// compile takes all the rules that d has decoded.
func (d *decoder) compile(rules []policy.Rule) *policy.RuleSet {
	set, err := policy.Compile(rules)
	if fault, ok := errors.AsType[*policy.RuleError](err); ok {
		d.fail(valueOf(d.ruleNodes[fault.Index], fault.Field), "%s: %v", fault.Field, fault.Err)
	} else if err != nil {
		d.fail(new(yaml.Node), "%v", err)
	}
	return set
}

// document returns the file's one YAML document, or nil if it has none.
func (d *decoder) document(text []byte) (*yaml.Node, error) {
	if len(text) > MaxFileBytes {
		return nil, &Error{File: d.File, Message: "larger than 4 MiB; merge rules with globs"}
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, &Error{File: d.File, Message: err.Error() + "; save the file as UTF-8 text"}
	}
	text = withoutJSONOnlyEscapes(text)
	d.bangs = findBangs(text)
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := stream.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, d.syntaxError(err, text)
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		if root != nil {
			d.fail(&document, "a second YAML document starts here; remove the --- and merge the two")
			return nil, d.err
		}
		root = document.Content[0]
		if budget := maxNodes; !withinLimits(root, 0, &budget) {
			d.fail(root, "with its aliases expanded, the file has more than %d values or %d levels; repeat less", maxNodes, maxDepth)
			return nil, d.err
		}
		if key := commentedKey(root); key != nil {
			d.fail(key, "%s", commentAdvice)
			return nil, d.err
		}
	}
}

const commentAdvice = "comments start with #, not //"

// commentedKey finds a // or /* comment between braces, which YAML reads as the start of the next key.
func commentedKey(node *yaml.Node) *yaml.Node {
	for i, child := range node.Content {
		isPlainKey := node.Kind == yaml.MappingNode && i%2 == 0 && child.Style == 0
		if isPlainKey && (strings.HasPrefix(child.Value, "//") || strings.HasPrefix(child.Value, "/*")) && strings.Contains(child.Value, " ") {
			return child
		} else if key := commentedKey(child); key != nil {
			return key
		}
	}
	return nil
}

// withoutJSONOnlyEscapes rewrites the two escapes that JSON has and the YAML
// parser lacks: \/ and surrogate pairs.
func withoutJSONOnlyEscapes(text []byte) []byte {
	if !bytes.ContainsRune(text, '\\') || !json.Valid(text) {
		return text
	}
	return regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\.`).ReplaceAllFunc(text, func(escape []byte) []byte {
		var value string
		if len(escape) == 2 && escape[1] != '/' || json.Unmarshal([]byte(`"`+string(escape)+`"`), &value) != nil {
			return escape
		}
		return []byte(value)
	})
}

type position struct{ line, column int }

// findBangs returns where a ! stands before white space. YAML drops one that
// starts a value without a trace, which would turn `when: ! (…)` around.
func findBangs(text []byte) map[position]bool {
	bangs := map[position]bool{}
	at, previous := position{1, 0}, rune(0)
	for _, c := range string(text) {
		if previous == '!' && strings.ContainsRune(" \t\r\n", c) {
			bangs[at] = true
		}
		switch {
		case c == '\n' && previous == '\r':
		case strings.ContainsRune("\n\r\u0085\u2028\u2029", c):
			at = position{at.line + 1, 0}
		default:
			at.column++
		}
		previous = c
	}
	return bangs
}

// withinLimits charges long text more, since an alias can repeat that too.
func withinLimits(node *yaml.Node, depth int, budget *int) bool {
	node = resolved(node)
	if *budget -= 1 + len(node.Value)/16; *budget < 0 || depth > maxDepth {
		return false
	}
	for _, child := range node.Content {
		if !withinLimits(child, depth+1, budget) {
			return false
		}
	}
	return true
}

// syntaxError adds the likely cause to the parser's terse messages.
func (d *decoder) syntaxError(err error, text []byte) error {
	fault := &Error{File: d.File, Message: strings.TrimPrefix(err.Error(), "yaml: ")}
	if m := regexp.MustCompile(`^line (\d+): `).FindStringSubmatch(fault.Message); m != nil {
		fault.Line, _ = strconv.Atoi(m[1])
		fault.Message = fault.Message[len(m[0]):]
	}
	for _, cause := range []struct{ inMessage, inText, advice string }{
		{"UTF-8|Unicode|control characters", "", "save the file as UTF-8 text"},
		{"anchor|alphabetic or numeric", "", `put quotes around a value that starts with *, as in "*.key"`},
		{"", `(?m)^[ -]*(when|pattern): +!`, "put quotes around a value that starts with !"},
		{"", "(?m)^```", "remove the Markdown fence lines"},
		{"unknown escape", "", "use single quotes around text with backslashes"},
		{"", `(?m)^\s*(//|/\*)|[,{\[]\s+//`, commentAdvice},
		{"tab|cannot start any token", `(?m)^ *\t`, "indent with spaces, not tabs"},
		{"", `(?m)^ *\x{A0}|:\x{A0}`, "replace the non-breaking spaces with plain ones"},
		{"", "", `check the indentation, and put quotes around values that contain ": " or start with a symbol`},
	} {
		if regexp.MustCompile(cause.inMessage).MatchString(fault.Message) && regexp.MustCompile(cause.inText).Match(text) {
			fault.Message += "; " + cause.advice
			break
		}
	}
	return fault
}

// A decoder turns YAML nodes into settings, and keeps the first fault.
type decoder struct {
	Origin
	err       error
	ruleNodes []*yaml.Node
	bangs     map[position]bool
}

func (d *decoder) fail(at *yaml.Node, format string, args ...any) {
	if d.err == nil {
		d.err = &Error{d.File, at.Line, at.Column, fmt.Sprintf(format, args...)}
	}
}
