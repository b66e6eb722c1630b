package lspbridge

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	"github.com/sourcegraph/go-lsp"
)

// go-lsp predates LSP 3.14. These are the replies whose shapes have grown since.

type object = map[string]any

// oneOrMany is a value, a list of them, or null.
type oneOrMany[T any] []T

func (list *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '[' || data[0] == 'n' {
		return json.Unmarshal(data, (*[]T)(list))
	}
	*list = make([]T, 1)
	return json.Unmarshal(data, &(*list)[0])
}

// A link is a Location or a LocationLink.
type link struct {
	lsp.Location
	TargetURI            lsp.DocumentURI `json:"targetUri"`
	TargetSelectionRange lsp.Range       `json:"targetSelectionRange"`
}

func (l link) location() lsp.Location {
	if l.TargetURI != "" {
		return lsp.Location{URI: l.TargetURI, Range: l.TargetSelectionRange}
	}
	return l.Location
}

// markup is a string, a MarkedString or a MarkupContent.
type markup string

func (m *markup) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(m))
	}
	var content struct{ Value string }
	err := json.Unmarshal(data, &content)
	*m = markup(content.Value)
	return err
}

type hoverReply struct{ Contents oneOrMany[markup] }

func (h hoverReply) String() string {
	var parts []string
	for _, part := range h.Contents {
		parts = append(parts, string(part))
	}
	return strings.TrimSpace(strings.Join(parts, "\n"))
}

// A symbolReply is a DocumentSymbol, a SymbolInformation or a CallHierarchyItem.
type symbolReply struct {
	Name           string
	Kind           lsp.SymbolKind
	ContainerName  string
	URI            lsp.DocumentURI
	Location       *lsp.Location
	Range          lsp.Range
	SelectionRange lsp.Range
	Children       []symbolReply
}

type callReply struct {
	From, To   *symbolReply
	FromRanges []lsp.Range
}

// A scalar is a string or a number, as codes and progress tokens are.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || data[0] == 'n' {
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}

type diagnostic struct {
	Range    lsp.Range
	Severity lsp.DiagnosticSeverity
	Code     scalar
	Message  markup
}

type publication struct {
	URI         lsp.DocumentURI
	Version     *int
	Diagnostics []diagnostic
}

type workspaceEdit struct {
	Changes         map[lsp.DocumentURI][]lsp.TextEdit
	DocumentChanges []struct {
		Kind         string // create, rename or delete; empty for text
		TextDocument lsp.TextDocumentIdentifier
		Edits        []lsp.TextEdit
	}
}

func (w workspaceEdit) byFile() (map[lsp.DocumentURI][]lsp.TextEdit, error) {
	if len(w.DocumentChanges) == 0 {
		return w.Changes, nil
	}
	edits := map[lsp.DocumentURI][]lsp.TextEdit{}
	for _, change := range w.DocumentChanges {
		if change.Kind != "" {
			return nil, errors.New("this rename would also move, create or delete files, so nothing was changed; move them with bash_run")
		}
		edits[change.TextDocument.URI] = append(edits[change.TextDocument.URI], change.Edits...)
	}
	return edits, nil
}

// capabilities are a server's, by name. Each is absent, a boolean or an object.
type capabilities map[string]json.RawMessage

func (c capabilities) has(name string) bool {
	value := cmp.Or(string(c[name]), "null")
	return value != "null" && value != "false"
}

// Error codes that mean "ask again".
const (
	codeContentModified = -32801
	codeServerCancelled = -32802
)

func clientCapabilities(takesPublished bool) object {
	var kinds []lsp.SymbolKind
	for kind := lsp.SKFile; kind <= lsp.SKTypeParameter; kind++ {
		kinds = append(kinds, kind)
	}
	symbolKind, links := object{"valueSet": kinds}, object{"linkSupport": true}
	document := object{
		"synchronization": object{"didSave": true},
		"definition":      links, "implementation": links,
		"references": object{}, "rename": object{}, "callHierarchy": object{},
		"hover":          object{"contentFormat": []string{"plaintext", "markdown"}},
		"documentSymbol": object{"hierarchicalDocumentSymbolSupport": true, "symbolKind": symbolKind},
		"diagnostic":     object{"dynamicRegistration": true},
	}
	if takesPublished {
		document["publishDiagnostics"] = object{"versionSupport": true}
	}
	return object{
		"textDocument": document,
		"workspace": object{
			"configuration": true, "workspaceFolders": true, "symbol": object{"symbolKind": symbolKind},
			"didChangeWatchedFiles": object{"dynamicRegistration": true},
			"workspaceEdit":         object{"documentChanges": true},
		},
		"window":       object{"workDoneProgress": true},
		"experimental": object{"serverStatusNotification": true},
	}
}
