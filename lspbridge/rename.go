package lspbridge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sourcegraph/go-lsp"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/text"
	"mcp-runtime/policy"
)

// MaxRenamedFiles is the most that one rename may change.
const MaxRenamedFiles = 5000

// A Renaming is what a rename would make of the files. Nothing has been written.
type Renaming struct {
	OldName string
	Places  int
	Files   []Rewrite
	Notes   []string
}

// A Rewrite is a file's bytes before and after.
type Rewrite struct {
	Path     string // absolute, free of links
	Old, New []byte
}

// Rename works out a rename. It fails rather than give a part of one.
func (p *Pool) Rename(ctx context.Context, v *View, target Target, newName string) (renaming Renaming, err error) {
	n, cancel := p.inquire(ctx, v)
	defer cancel()
	err = n.about(target, func(q *query, s spot) (err error) {
		renaming, err = q.rename(s, newName)
		return err
	})
	renaming.Notes = n.notes
	return renaming, err
}

func (q *query) rename(s spot, newName string) (renaming Renaming, err error) {
	renaming.OldName = q.sources[s.path].wordAt(s.at)
	q.awaitIndex()
	// At a use, TypeScript would only give the import another name.
	if s.declared == nil {
		if s, err = q.declarationOf(s, renaming.OldName); err != nil {
			return renaming, err
		}
	}
	var reply workspaceEdit
	if err = q.widen(s); err == nil {
		err = q.callIndexed("textDocument/rename", lsp.RenameParams{TextDocument: identifier(s.path), Position: s.at, NewName: newName}, &reply)
	}
	if err != nil {
		return renaming, err
	}
	edits, err := reply.byFile()
	switch {
	case err != nil:
		return renaming, err
	case q.partial:
		return renaming, errors.New("nothing was renamed, since not every use may be known")
	case len(edits) == 0:
		return renaming, fmt.Errorf("%s finds nothing there that it can rename", q.server.Name)
	case len(edits) > MaxRenamedFiles:
		return renaming, fmt.Errorf("the rename would change %d files, and the limit is %d", len(edits), MaxRenamedFiles)
	}
	for _, uri := range slices.Sorted(maps.Keys(edits)) {
		rewrite, err := q.rewrite(pathOf(uri), edits[uri], renaming.OldName)
		if err != nil {
			return renaming, fmt.Errorf("nothing was renamed: %s: %w", q.view.relative(rewrite.Path), err)
		}
		if !slices.ContainsFunc(renaming.Files, func(r Rewrite) bool { return r.Path == rewrite.Path }) { // it may have two names
			renaming.Files, renaming.Places = append(renaming.Files, rewrite), renaming.Places+len(edits[uri])
		}
	}
	return renaming, q.checkSettled(renaming.Files)
}

// declarationOf returns where the workspace declares the symbol at s under the same name, or else s.
func (q *query) declarationOf(s spot, name string) (spot, error) {
	found, err := q.places("textDocument/definition", s.params())
	if err != nil && !isRefusal(err) {
		return s, err
	}
	if len(found) == 1 && beneath.Contains(q.root, found[0].Path) {
		if in, err := q.open(found[0].Path); err == nil {
			if at, ok := in.atColumn(found[0].Line, found[0].Column); ok && in.wordAt(at) == name {
				s.path, s.at = in.path, at
			}
		}
	}
	return s, nil
}

// checkSettled fails if the server may have seen other contents than those that its edits were applied to.
func (q *query) checkSettled(files []Rewrite) error {
	if _, err := q.catchUp(q.view); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, file := range files {
		if _, changed := q.pending.paths[file.Path]; changed {
			return fmt.Errorf("%s changed during this call, so nothing was renamed; try again", q.view.relative(file.Path))
		}
	}
	return nil
}

func (q *query) rewrite(path string, edits []lsp.TextEdit, oldName string) (r Rewrite, err error) {
	if r.Path, err = q.view.Root.Resolve(path, beneath.Lookup{}); err != nil {
		return r, err
	}
	if !beneath.Contains(q.view.Dir, r.Path) || slices.ContainsFunc(strings.Split(r.Path[len(q.view.Dir):], "/"), policy.IsDependencyFolder) {
		return r, errors.New("it belongs to a dependency, or lies outside the workspace")
	}
	if r.Old, err = q.view.readRaw(r.Path); err != nil {
		return r, err
	}
	document, err := text.Decode(r.Old)
	if err != nil {
		return r, err
	}
	s := &source{text: string(document.Body)}
	for i, edit := range edits {
		if err := document.Accepts(edit.NewText); err != nil {
			return r, err
		}
		start, end := s.offset(edit.Range.Start), s.offset(edit.Range.End)
		if s.text[start:max(start, end)] != oldName && countsDifferently(r.Old, q.docs[path] != nil) {
			return r, fmt.Errorf("%s counts its lines or columns differently; save it as UTF-8 with ordinary line endings", q.server.Name)
		}
		edits[i].NewText = strings.ReplaceAll(strings.ReplaceAll(edit.NewText, "\r\n", "\n"), "\n", text.EndingAt(document.Body, start))
	}
	body, err := s.apply(edits)
	if err == nil {
		r.New, err = document.Encode([]byte(body))
	}
	return r, err
}

// countsDifferently reports whether a file holds something on whose width servers disagree.
func countsDifferently(raw []byte, isOpen bool) bool {
	loneReturn := bytes.Count(raw, []byte("\r")) != bytes.Count(raw, []byte("\r\n")) && !text.HasBOM(raw)
	return loneReturn || bytes.ContainsAny(raw, "\u2028\u2029") || !isOpen && (text.HasBOM(raw) || !utf8.Valid(raw))
}
