package lspbridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sourcegraph/go-lsp"

	"mcp-runtime/internal/beneath"
)

const (
	maxAnswers         = 32 // that are remembered
	maxRememberedItems = 5000
	maxScreened        = 1000 // files that mention a name, and are read to see whether the server covers them
)

// An Ask is a kind of question.
type Ask int

// The questions about a [Target].
const (
	Definition Ask = iota
	References
	Implementation
	Hover
	IncomingCalls
	OutgoingCalls
	Outline // of the file at Path
	Search  // for symbols whose names hold Symbol
)

// An Item is one place in an answer.
type Item struct {
	Path         string // absolute, or a server's name for what is no file
	Line, Column int    // from 1; columns count characters
	Source       string // the line

	Name, Kind string // of the symbol, the caller or the callee
	Depth      int    // in an outline
}

func comparePlaces(a, b Item) int {
	return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
}

// An Answer is shared between callers, who must not change it.
type Answer struct {
	Items []Item
	Text  string // of a hover
	Notes []string
}

type question struct {
	view             string
	settings, reader any
	ask              Ask
	target           Target
}

// seen is how many changes a server had been told of.
type seen struct {
	instance *instance
	events   uint64
}

type remembered struct {
	answer Answer
	seen   []seen
}

// unchanged reports whether no file has changed since.
func unchanged(v *View, all []seen) bool {
	return len(all) > 0 && !slices.ContainsFunc(all, func(s seen) bool {
		events, err := s.instance.catchUp(v)
		return err != nil || events != s.events || s.instance.ctx.Err() != nil
	})
}

// Answer answers a question from the files as they are now. An empty answer
// means that there is nothing; a server that could not tell is an error.
func (p *Pool) Answer(ctx context.Context, v *View, ask Ask, target Target) (Answer, error) {
	asked := question{v.Key, v.Settings, v.Reader, ask, target}
	p.mu.Lock()
	earlier := p.answers[asked]
	p.mu.Unlock()
	if unchanged(v, earlier.seen) {
		return earlier.answer, nil
	}

	n, cancel := p.inquire(ctx, v)
	defer cancel()
	answer, err := n.answer(ask, target)
	if n.hidden > 0 {
		n.note("left out, in files that the read rules hide: %d", n.hidden)
	}
	empty := len(answer.Items) == 0 && answer.Text == ""
	if answer.Notes = n.notes; err == nil && empty && n.partial {
		err = errors.New("nothing found so far, which does not mean that there is nothing")
	}
	if err == nil && !empty && !n.partial && len(answer.Items) <= maxRememberedItems {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.answers == nil || len(p.answers) >= maxAnswers {
			p.answers = map[question]remembered{}
		}
		p.answers[asked] = remembered{answer, n.seen}
	}
	return answer, err
}

func (n *inquiry) answer(ask Ask, target Target) (answer Answer, err error) {
	switch ask {
	case Outline:
		answer.Items, err = n.outline(target.Path)
		return answer, err
	case Search:
		answer.Items, err = n.search(target)
		return answer, err
	}
	err = n.about(target, func(q *query, s spot) (err error) {
		switch ask {
		case Definition:
			if answer.Items = s.declared; s.declared == nil {
				answer.Items, err = q.places("textDocument/definition", s.params())
			}
		case Hover:
			var reply hoverReply
			err = q.callIndexed("textDocument/hover", s.params(), &reply)
			answer.Text = reply.String()
		case References:
			answer.Items, err = q.references(s)
		case Implementation:
			if err = q.widen(s); err == nil {
				answer.Items, err = q.places("textDocument/implementation", s.params())
			}
		default:
			answer.Items, err = q.calls(s, ask == IncomingCalls)
		}
		if len(answer.Items) == 0 && answer.Text == "" {
			q.noteTrouble()
		}
		return err
	})
	return answer, err
}

// widen makes sure that the server knows the files that could use a symbol, or says where it does not.
func (q *query) widen(s spot) error {
	mentions, err := q.mentioning(q.sources[s.path].wordAt(s.at))
	if err != nil {
		return err
	}
	var inside, outside []string
	roots := map[string]string{} // by folder
	for _, path := range mentions {
		if !q.server.serves(path) {
			continue
		}
		dir := filepath.Dir(path)
		if roots[dir] == "" {
			roots[dir], _ = q.view.rootOf(q.server, dir)
		}
		// A Go module within another is no part of it.
		if beneath.Contains(q.root, path) && (roots[dir] == q.root || !q.server.followsEvents) {
			inside = append(inside, path)
		} else {
			outside = append(outside, path)
		}
	}
	if len(outside) > 0 {
		q.note("files of other projects are not covered, and %d of them mention the name, such as %s", len(outside), q.view.relative(outside[0]))
	}
	q.noteLeftOut(s.path, inside)
	switch {
	case q.marked && len(inside) > maxBatch: // the project's index will have to do
		inside = inside[:1]
	case len(inside) >= maxOpen && !q.server.followsEvents:
		q.note("this may be incomplete: %d files mention the name, and no project file (%s) tells %s of them all", len(inside), strings.Join(q.server.Roots, ", "), q.server.Name)
		inside, q.partial = inside[:maxOpen-1], true
	}
	return q.acquaint(append(inside, s.path))
}

// noteLeftOut names those of paths that the server passes over in silence.
func (q *query) noteLeftOut(asked string, paths []string) {
	if q.server.leavesOut == nil || q.server.leavesOut(q.sources[asked]) { // then it picks a build that has that file
		return
	}
	var left []string
	for _, path := range paths[:min(len(paths), maxScreened)] {
		if s, err := q.read(path); err == nil && q.server.leavesOut(s) {
			left = append(left, q.view.relative(path))
		}
	}
	if len(left) > 0 {
		q.note("files for other platforms or build tags may not be covered, and %d of them mention the name: %s", len(left), brief(strings.Join(left, ", "), 300))
	}
}

func (q *query) places(method string, params any) (items []Item, err error) {
	var links oneOrMany[link]
	if err := q.callIndexed(method, params, &links); err != nil {
		return nil, err
	}
	for _, link := range links {
		if item, shown := q.item(link.location().URI, link.location().Range.Start); shown {
			items = append(items, item)
		}
	}
	return q.sorted(items), nil
}

// sorted puts the workspace's own files first.
func (q *query) sorted(items []Item) []Item {
	rank := func(item Item) int {
		if beneath.Contains(q.view.Dir, item.Path) {
			return 0
		}
		return 1
	}
	slices.SortFunc(items, func(a, b Item) int { return cmp.Or(rank(a)-rank(b), comparePlaces(a, b)) })
	return slices.Compact(items)
}

func (q *query) references(s spot) ([]Item, error) {
	if err := q.widen(s); err != nil {
		return nil, err
	}
	return q.places("textDocument/references", lsp.ReferenceParams{TextDocumentPositionParams: s.params(), Context: lsp.ReferenceContext{IncludeDeclaration: true}})
}

// calls returns each call of a function, or each function that it calls.
func (q *query) calls(s spot, incoming bool) (items []Item, err error) {
	var functions []json.RawMessage // go back as they came
	if err = q.widen(s); err == nil {
		err = q.callIndexed("textDocument/prepareCallHierarchy", s.params(), &functions)
	}
	if err != nil {
		return nil, err
	} else if len(functions) == 0 {
		return nil, fmt.Errorf("%s finds no function there; lsp_references works for any symbol", q.server.Name)
	}
	method := "callHierarchy/outgoingCalls"
	if incoming {
		method = "callHierarchy/incomingCalls"
	}
	add := func(function *symbolReply, at lsp.Position) {
		if item, shown := q.item(function.URI, at); shown {
			item.Name = brief(function.Name, 200)
			items = append(items, item)
		}
	}
	for _, function := range functions[:min(len(functions), maxGuesses)] {
		var calls []callReply
		if err := q.callIndexed(method, object{"item": function}, &calls); err != nil {
			return nil, err
		}
		for _, call := range calls {
			if call.To != nil {
				add(call.To, call.To.SelectionRange.Start)
			} else if call.From != nil {
				for _, site := range call.FromRanges {
					add(call.From, site.Start)
				}
			}
		}
	}
	return q.sorted(items), nil
}

func (n *inquiry) outline(path string) (items []Item, err error) {
	if n.view.isDir(path) {
		return nil, fmt.Errorf("%s is a folder; pass a file, or a query", n.view.relative(path))
	}
	p, err := n.projectOf(path)
	if err != nil {
		return nil, err
	}
	err = n.ask(p, func(q *query) error {
		s, symbols, err := q.outlineOf(path)
		if err == nil && len(symbols) == 0 {
			q.awaitIndex()
			s, symbols, err = q.outlineOf(path)
		}
		for _, symbol := range symbols {
			if !symbol.local || isFunction(symbol.kind) {
				items = append(items, symbol.item(s))
			}
		}
		q.noteRoot()
		return err
	})
	return items, err
}

func (n *inquiry) search(target Target) (items []Item, err error) {
	name := parseName(target.Symbol)
	if !beneath.Contains(n.view.Dir, cmp.Or(target.Path, n.view.Dir)) {
		return nil, errors.New("a query searches the workspace; for a file elsewhere pass only path")
	}
	paths, err := n.view.mentions(n.ctx, cmp.Or(target.Path, n.view.Dir), "(?i)"+regexp.QuoteMeta(name.last()), n.view.code()...)
	if err != nil {
		return nil, err
	}
	shares, err := n.sharesOf(paths)
	for _, share := range shares {
		failed := n.ask(share.project, func(q *query) error {
			found, err := q.matching(name, share.paths)
			if err == nil && q.busy() != "" {
				q.awaitIndex()
				found, err = q.matching(name, share.paths)
			}
			items = append(items, found...)
			return err
		})
		if failed != nil && len(shares) == 1 {
			return nil, failed
		} else if failed != nil {
			n.partial = true
			n.note("%s was not searched: %v", n.view.relative(share.root), failed)
		}
	}
	// The shortest names are the nearest to the query.
	slices.SortFunc(items, func(a, b Item) int {
		return cmp.Or(len(parseName(a.Name).last())-len(parseName(b.Name).last()), comparePlaces(a, b))
	})
	return slices.Compact(items), err
}

// matching returns the symbols in paths whose names hold part, in any case.
func (q *query) matching(part qualifiedName, paths []string) (items []Item, err error) {
	holds := func(name, part string) bool { return strings.Contains(strings.ToLower(name), strings.ToLower(part)) }
	if len(paths) > maxBatch {
		replies, err := q.searchSymbols(part.last(), paths[0])
		if err != nil {
			return nil, err
		}
		var best []string
		for _, reply := range replies {
			if path := pathOf(reply.Location.URI); holds(parseName(reply.Name).last(), part.last()) && slices.Contains(paths, path) && !slices.Contains(best, path) {
				best = append(best, path)
			}
		}
		if paths = best[:min(len(best), maxBatch)]; len(best) > maxBatch || len(replies) >= 100 { // where servers stop
			q.note("there may be more; give a longer query, or a folder as path")
		}
	}
	for _, path := range paths {
		s, symbols, err := q.outlineOf(path)
		if s != nil && err != nil && !isRefusal(err) {
			return nil, err
		}
		for _, symbol := range symbols {
			if !symbol.local && holds(symbol.name.last(), part.last()) && (holds(symbol.name.String(), part.String()) || part.names(symbol, path)) {
				symbol.depth = 0
				items = append(items, symbol.item(s))
			}
		}
	}
	return items, nil
}
