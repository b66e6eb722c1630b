package lspbridge

import (
	"go/build"
	"io"
	"path/filepath"
	"strings"

	"github.com/sourcegraph/go-lsp"

	"mcp-runtime/internal/beneath"
)

// habits are what is known of a server beyond the protocol. The zero value assumes the least.
type habits struct {
	// followsEvents means that it knows the whole project, and takes in a change
	// to a closed file before it answers the next request. Others have such files opened.
	followsEvents bool
	// holdsEvents means that it takes in such changes only when a document is next opened, changed or closed.
	holdsEvents bool
	// privateBodies means that no change within a function's braces can break another file.
	privateBodies bool
	// data means that its files declare nothing that a bare name could mean.
	data bool
	// loads means that it is loading from the start, until it says otherwise.
	loads bool
	// loaded recognises the log message that says so.
	loaded func(message string) bool
	// idleProgress means that no answer depends on the work that it reports.
	idleProgress bool
	// leavesOut recognises a file of the project that it does not look at.
	leavesOut func(*source) bool

	settingsFiles []string // besides the Roots
	lockFile      string   // a change to it means new downloads, which only a new sandbox sees
	unresolved    string   // part of the message about a dependency that is not downloaded
	variables     func(v *View) []string
	options       func(v *View, root string) object // for initialize
	settings      func(v *View, root string) object // by section, for workspace/configuration
	exactQuery    func(name qualifiedName) string   // for workspace/symbol
	pull          func(q *query, path string) ([]diagnostic, error)
}

func habitsOf(name string) habits {
	switch name {
	case "gopls":
		return habits{
			followsEvents: true, holdsEvents: true, privateBodies: true, lockFile: "go.sum", unresolved: "could not import", options: goplsOptions, leavesOut: isForAnotherBuild,
			variables: func(*View) []string { return []string{"GOPROXY=off"} },
			// It returns at most 100 fuzzy matches; "$" asks for a suffix.
			exactQuery: func(name qualifiedName) string {
				if len(name) == 1 {
					return "." + name.last() + "$"
				}
				return strings.Join(name[len(name)-2:], ".") + "$"
			},
		}
	case "pyright", "basedpyright":
		return habits{
			loads: true, settings: pythonSettings,
			idleProgress: true, // it counts the files left to check, and at times never says that none is
			loaded:       func(message string) bool { return strings.Contains(message, " source file") },
		}
	case "typescript":
		return habits{settingsFiles: []string{"tsconfig.*.json"}, options: typescriptOptions, pull: askTSServer}
	case "json", "yaml", "taplo", "css", "html", "dockerfile":
		return habits{data: true}
	case "clangd":
		return habits{privateBodies: true}
	case "rust-analyzer":
		return habits{
			privateBodies: true, loads: true,
			variables: func(v *View) []string {
				return []string{"CARGO_NET_OFFLINE=true", "CARGO_TARGET_DIR=" + v.Home + "/.cache/cargo-target"}
			},
			options: func(*View, string) object { return object{"checkOnSave": false} },
		}
	}
	return habits{}
}

func goplsOptions(*View, string) object {
	return object{
		"pullDiagnostics": true,
		// What it would work out by itself after each change is never read, and competes with what is.
		"diagnosticsTrigger": "Save", "diagnosticsDelay": "24h",
		"watchedFileDelay": "24h", // even with no delay a timer takes them in, and may lose to our next request
		"staticcheck":      false, "symbolScope": "workspace", "symbolStyle": "Full",
	}
}

func isForAnotherBuild(s *source) bool {
	context := build.Default
	context.OpenFile = func(string) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(s.text)), nil }
	matches, err := context.MatchFile(filepath.Split(s.path))
	return err == nil && !matches
}

func pythonSettings(v *View, root string) object {
	analysis := object{"autoSearchPaths": true, "diagnosticMode": "openFilesOnly"}
	python := object{"analysis": analysis}
	if interpreter := v.inProject(root, "python"); interpreter != "" {
		python["pythonPath"] = interpreter
	}
	return object{"python": python, "python.analysis": analysis}
}

func typescriptOptions(v *View, root string) object {
	// The syntax server would answer from one file while the project loads.
	tsserver := object{"useSyntaxServer": "never"}
	if program := v.findProgram(root, "tsserver"); program != "" {
		if real, err := v.Root.Resolve(program, beneath.Lookup{}); err == nil {
			tsserver["fallbackPath"] = filepath.Join(real, "../../lib/tsserver.js")
		}
	}
	return object{
		"tsserver": tsserver, "disableAutomaticTypingAcquisition": true,
		"preferences": object{"includePackageJsonAutoImports": "off"},
	}
}

// askTSServer stands in for pull diagnostics. What typescript-language-server
// publishes comes late, in parts and with no version.
func askTSServer(q *query, path string) (found []diagnostic, err error) {
	type location struct{ Line, Offset int }
	for _, command := range []string{"syntacticDiagnosticsSync", "semanticDiagnosticsSync"} {
		var reply struct {
			Type string
			Body []struct {
				Start          location
				Text, Category string
				Code           scalar
			}
		}
		request := object{"command": "typescript.tsserverRequest", "arguments": []any{command, object{"file": uriOf(path)}}}
		if err := q.call("workspace/executeCommand", request, &reply); err != nil {
			return nil, err
		} else if reply.Type != "response" {
			return nil, errNotCurrent
		}
		for _, d := range reply.Body {
			severity := map[string]lsp.DiagnosticSeverity{"warning": lsp.Warning, "suggestion": lsp.Hint, "message": lsp.Information}[d.Category]
			at := lsp.Position{Line: d.Start.Line - 1, Character: d.Start.Offset - 1}
			found = append(found, diagnostic{Range: lsp.Range{Start: at, End: at}, Severity: severity, Code: d.Code, Message: markup(d.Text)})
		}
	}
	return found, nil
}
