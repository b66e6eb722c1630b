package tools

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/lspbridge"
	"mcp-runtime/policy"
)

// maxSymbolBytes is far above any real name.
const maxSymbolBytes = 1000

func lspTools() []Tool {
	return []Tool{
		define[definitionArgs]("lsp_definition", "Find where a symbol is defined. For all lsp tools a name such as Parser.Parse is enough; path (also as path:line:column) narrows it.").readOnly(),
		define[referencesArgs]("lsp_references", "Find every use of a symbol.").readOnly(),
		define[implementationArgs]("lsp_implementation", "Find what implements an interface or method.").readOnly(),
		define[hoverArgs]("lsp_hover", "Show a symbol's type and documentation.").readOnly(),
		define[callsArgs]("lsp_calls", "List a function's callers (default) or callees.").readOnly(),
		define[symbolsArgs]("lsp_symbols", "Outline a file, or find symbols by part of a name.").readOnly(),
		define[diagnosticsArgs]("lsp_diagnostics", "List problems in a file or folder; by default in changed files and what they break.").readOnly(),
		define[renameArgs]("lsp_rename", "Rename a symbol everywhere."),
	}
}

func (c *Call) view() (*lspbridge.View, error) {
	sandbox, err := c.Sandbox()
	if err != nil {
		return nil, err
	}
	return c.Session.View(sandbox, c.Config), nil
}

// describeReading resolves the path that a question is about. With none, the question reads the workspace.
func (c *Call) describeReading(name string, judged *policy.Call) (path string, err error) {
	if name == "" {
		judged.Paths = []policy.PathUse{{Path: c.Session.Workspace, IsDir: true}}
		return "", nil
	}
	if path, err = c.resolve(name); err != nil {
		return "", err
	} else if c.isOutside(path) {
		return "", fmt.Errorf("%s is outside what language servers see: the workspace, its dependencies and the toolchains", name)
	}
	judged.Paths = []policy.PathUse{{Path: path, IsDir: c.sandbox.Root().IsDir(path)}}
	return path, nil
}

// splitPlace takes the line and the column off the end of a place that a result named.
func splitPlace(place string) (path string, line, column int) {
	path = strings.TrimSuffix(place, ":")
	for range 2 {
		i := strings.LastIndexByte(path, ':')
		number, err := strconv.Atoi(path[i+1:])
		if i <= 0 || err != nil || number <= 0 {
			break
		}
		path, line, column = path[:i], number, line
	}
	if line == 0 {
		return place, 0, 0
	}
	return path, line, column
}

// symbolArgs say which symbol a question is about.
type symbolArgs struct {
	Symbol string `json:"symbol,omitempty"`
	Path   string `json:"path,omitempty"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`

	target lspbridge.Target
}

func (a *symbolArgs) Summary() string { return oneLine(a.Symbol + " " + a.Path) }

func (a *symbolArgs) check() error {
	if _, _, column := splitPlace(a.Symbol); a.Path == "" && column > 0 {
		a.Path, a.Symbol = a.Symbol, ""
	}
	if path, line, column := splitPlace(a.Path); a.Line == 0 {
		a.Path, a.Line, a.Column = path, line, max(column, a.Column)
	} else {
		a.Path = path
	}
	switch a.Symbol = strings.TrimSpace(a.Symbol); {
	case a.Line < 0 || a.Column < 0:
		return errors.New("line and column count from 1")
	case len(a.Symbol) > maxSymbolBytes || strings.ContainsAny(a.Symbol, "\n\x00"):
		return fmt.Errorf("symbol is one name of at most %d bytes", maxSymbolBytes)
	case a.Line > 0 && a.Path == "":
		return errors.New("line needs path")
	case a.Symbol == "" && (a.Line == 0 || a.Column == 0):
		return errors.New("give symbol, or else path, line and column")
	}
	return nil
}

func (a *symbolArgs) Describe(c *Call, judged *policy.Call) (err error) {
	a.target = lspbridge.Target{Symbol: a.Symbol, Line: a.Line, Column: a.Column}
	a.target.Path, err = c.describeReading(a.Path, judged)
	return err
}

func (c *Call) askServer(ctx context.Context, ask lspbridge.Ask, target lspbridge.Target, what string) (call.Result, error) {
	view, err := c.view()
	if err != nil {
		return call.Result{}, err
	}
	answer, err := c.Session.Languages().Answer(ctx, view, ask, target)
	if err != nil {
		return c.failedQuestion(answer.Notes, err), nil
	}
	return c.showAnswer(ask, answer, what), nil
}

type definitionArgs struct{ symbolArgs }

func (a *definitionArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	return c.askServer(ctx, lspbridge.Definition, a.target, "definitions")
}

type referencesArgs struct{ symbolArgs }

func (a *referencesArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	return c.askServer(ctx, lspbridge.References, a.target, "references")
}

type implementationArgs struct{ symbolArgs }

func (a *implementationArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	return c.askServer(ctx, lspbridge.Implementation, a.target, "implementations")
}

type hoverArgs struct{ symbolArgs }

func (a *hoverArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	return c.askServer(ctx, lspbridge.Hover, a.target, "information")
}

type callsArgs struct {
	symbolArgs
	Direction string `json:"direction,omitempty" enum:"incoming outgoing"`
}

func (a *callsArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	if a.Direction == "outgoing" {
		return c.askServer(ctx, lspbridge.OutgoingCalls, a.target, "callees")
	}
	return c.askServer(ctx, lspbridge.IncomingCalls, a.target, "calls")
}

type symbolsArgs struct {
	Path  string `json:"path,omitempty"`
	Query string `json:"query,omitempty"`

	path string
}

func (a *symbolsArgs) Summary() string { return oneLine(a.Query + " " + a.Path) }

func (a *symbolsArgs) check() error {
	switch a.Query = strings.TrimSpace(a.Query); {
	case a.Path == "" && a.Query == "":
		return errors.New("give path or query")
	case len(a.Query) > maxSymbolBytes || strings.ContainsAny(a.Query, "\n\x00"):
		return fmt.Errorf("query is part of one name, of at most %d bytes", maxSymbolBytes)
	}
	a.Path, _, _ = splitPlace(a.Path)
	return nil
}

func (a *symbolsArgs) Describe(c *Call, judged *policy.Call) (err error) {
	a.path, err = c.describeReading(a.Path, judged)
	return err
}

func (a *symbolsArgs) Run(ctx context.Context, c *Call) (call.Result, error) {
	ask := lspbridge.Search
	if a.Query == "" {
		ask = lspbridge.Outline
	}
	return c.askServer(ctx, ask, lspbridge.Target{Path: a.path, Symbol: a.Query}, "symbols")
}
