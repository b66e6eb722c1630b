package lspbridge

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sourcegraph/go-lsp"
	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

const (
	maxProjects = 4 // that are searched for a bare name
	maxGuesses  = 8 // uses of a name that are tried, where it is not declared
)

// A Target is what a question is about: a symbol, in a file or folder or
// anywhere; or a line of a file, with a column or a symbol on it.
type Target struct {
	Path         string // absolute; empty for the whole workspace
	Symbol       string
	Line, Column int // from 1; zero if not given
}

// An AmbiguousError lists the symbols that a name could mean.
type AmbiguousError struct {
	Name       string
	Candidates []Item
	Some       bool // there may be more
}

func (e *AmbiguousError) Error() string {
	count := strconv.Itoa(len(e.Candidates))
	if e.Some {
		count = "at least " + count
	}
	return fmt.Sprintf("%s names %s symbols; qualify it, or pass one of these places as path", e.Name, count)
}

// A spot is a target that has been found.
type spot struct {
	project
	path     string
	at       lsp.Position
	declared []Item // if it was found as a declaration: that, and the others of the same symbol
	local    bool
}

func (s spot) params() lsp.TextDocumentPositionParams {
	return lsp.TextDocumentPositionParams{TextDocument: identifier(s.path), Position: s.at}
}

// wordPattern matches any of some whole words. \b knows only ASCII, so it is left out beside anything else.
func wordPattern(words ...string) string {
	edge := func(b byte) string {
		if b < 0x80 && b != '$' && isWordRune(rune(b)) {
			return `\b`
		}
		return ""
	}
	var patterns []string
	for _, word := range words {
		patterns = append(patterns, edge(word[0])+regexp.QuoteMeta(word)+edge(word[len(word)-1]))
	}
	return strings.Join(patterns, "|")
}

// mentioning returns the workspace's source files that hold a word.
func (n *inquiry) mentioning(word string) (_ []string, err error) {
	if _, known := n.mentions[word]; !known && word != "" {
		n.mentions[word], err = n.view.mentions(n.ctx, n.view.Dir, wordPattern(word), n.view.code()...)
	}
	return n.mentions[word], err
}

func (v *View) isDir(path string) bool {
	stat, _ := v.stat(path)
	return stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// about runs use on a target, during the same turn in which it was found if that can be.
func (n *inquiry) about(target Target, use func(*query, spot) error) error {
	shares, err := n.sharesFor(target)
	if err != nil {
		return err
	}
	var spots []spot
	for i, share := range shares {
		done := false
		err := n.ask(share.project, func(q *query) error {
			found, err := q.locate(target, share.paths)
			if err != nil {
				return err
			}
			if done = len(shares) == 1 && len(found) == 1; done {
				return q.use(found[0], use)
			}
			spots = append(spots, found...)
			return nil
		})
		switch _, ambiguous := errors.AsType[*AmbiguousError](err); {
		case done || ambiguous || err != nil && len(shares) == 1:
			return err
		case err != nil:
			n.partial = true
			n.note("%s was not searched: %v", n.view.relative(shares[i].root), err)
		}
	}
	spots = preferred(spots)
	switch len(spots) {
	case 0:
		if n.missing != nil {
			n.note("not searched: %v", n.missing)
		}
		if n.partial {
			return fmt.Errorf("%s has not been found so far, which does not mean that it does not exist", target.Symbol)
		}
		return fmt.Errorf("found no symbol %s; lsp_symbols searches by part of a name", target.Symbol)
	case 1:
		return n.ask(spots[0].project, func(q *query) error { return q.use(spots[0], use) })
	}
	ambiguous := &AmbiguousError{Name: target.Symbol}
	for _, spot := range spots {
		ambiguous.Candidates = append(ambiguous.Candidates, spot.declared[0])
	}
	return ambiguous
}

func (q *query) use(s spot, use func(*query, spot) error) error {
	if _, err := q.open(s.path); err != nil {
		return err
	}
	q.noteRoot()
	return use(q, s)
}

// preferred drops uses where there is a declaration, and local symbols where there are others.
func preferred(spots []spot) []spot {
	for _, worse := range []func(spot) bool{func(s spot) bool { return s.declared == nil }, func(s spot) bool { return s.local }} {
		if better := slices.DeleteFunc(slices.Clone(spots), worse); len(better) > 0 {
			spots = better
		}
	}
	if len(spots) > 0 && spots[0].declared == nil {
		return spots[:1]
	}
	return spots
}

// sharesFor returns the files in which a target may lie.
func (n *inquiry) sharesFor(target Target) ([]*share, error) {
	if target.Path != "" && !n.view.isDir(target.Path) {
		p, err := n.projectOf(target.Path)
		return []*share{{p, []string{target.Path}}}, err
	} else if target.Line > 0 {
		return nil, errors.New("a line needs the path of a file")
	}
	paths, err := n.mentioning(parseName(target.Symbol).last())
	if err != nil {
		return nil, err
	}
	return n.sharesOf(slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !beneath.Contains(target.Path, path) }))
}

func (n *inquiry) sharesOf(paths []string) ([]*share, error) {
	shares, missing := n.view.divide(paths)
	if n.missing = missing; len(shares) == 0 {
		return nil, missing
	}
	if most := min(maxProjects, n.view.MaxServers); len(shares) > most {
		n.note("%d more projects mention it and were not searched, such as %s; pass one as path", len(shares)-most, n.view.relative(shares[most].root))
		shares, n.partial = shares[:most], true
	}
	return shares, nil
}

func (q *query) locate(target Target, paths []string) ([]spot, error) {
	name := parseName(target.Symbol)
	if target.Line > 0 {
		s, err := q.read(target.Path)
		if err != nil {
			return nil, err
		}
		at, err := q.onLine(s, target, name.last())
		return []spot{{project: q.project, path: s.path, at: at}}, err
	}
	spots, err := q.declarations(name, paths, paths[0] == target.Path)
	if err == nil && len(spots) == 0 && q.busy() != "" {
		q.awaitIndex()
		spots, err = q.declarations(name, paths, paths[0] == target.Path)
	}
	if err != nil || len(spots) > 0 {
		return spots, err
	}
	if spots, _, err = q.firstUse(target.Symbol, paths); err != nil || len(spots) > 0 || len(name) < 2 {
		return spots, err
	}
	return q.member(target.Symbol, name, paths)
}

func (q *query) onLine(s *source, target Target, word string) (lsp.Position, error) {
	line, start := s.line(target.Line - 1)
	where := fmt.Sprintf("%s:%d", q.view.relative(s.path), target.Line)
	if target.Line > s.lineCount() {
		return lsp.Position{}, fmt.Errorf("%s: the file ends before that line", where)
	}
	at, inLine := s.atColumn(target.Line, target.Column)
	if inLine && (word == "" || s.wordAt(at) == word) {
		return at, nil
	} else if word == "" {
		return at, fmt.Errorf("%s has no column %d; pass the symbol's name instead: %s", where, target.Column, brief(line, 200))
	}
	for _, written := range []string{target.Symbol, word} {
		for i := range occurrences(line, written) {
			return s.position(start + i + strings.LastIndex(written, word)), nil
		}
	}
	return at, fmt.Errorf("%s does not hold %s; it is: %s", where, word, brief(line, 200))
}

// declaring narrows the files that mention a name to those that may declare it.
func (q *query) declaring(name qualifiedName, paths []string) ([]string, error) {
	if len(paths) <= 2 || !q.server.followsEvents && len(paths) <= maxBatch {
		return paths, nil
	}
	search := name.last()
	if q.server.exactQuery != nil {
		search = q.server.exactQuery(name)
	}
	replies, err := q.searchSymbols(search, paths[0])
	declared := map[string][]symbolReply{}
	for _, reply := range replies {
		if path := pathOf(reply.Location.URI); parseName(reply.Name).last() == name.last() {
			declared[path] = append(declared[path], reply)
		}
	}
	if paths = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return declared[path] == nil }); len(paths) <= maxBatch {
		return paths, err
	}
	// Too many to outline, so the search's own word on them has to do.
	ambiguous := &AmbiguousError{Name: name.last(), Some: true}
	for _, path := range paths {
		if s, err := q.read(path); err == nil {
			for _, symbol := range flatten(s, declared[path], symbol{depth: -1}) {
				symbol.name = symbol.name[max(0, len(symbol.name)-2):]
				ambiguous.Candidates = append(ambiguous.Candidates, symbol.item(s))
			}
		}
	}
	return nil, ambiguous
}

// searchSymbols opens a file first, since some servers know no project until then.
func (q *query) searchSymbols(search, anchor string) (replies []symbolReply, err error) {
	if err = q.acquaint([]string{anchor}); err == nil {
		err = q.callIndexed("workspace/symbol", object{"query": search}, &replies)
	}
	return slices.DeleteFunc(replies, func(r symbolReply) bool { return r.Location == nil }), err
}

func (q *query) declarations(name qualifiedName, paths []string, named bool) (spots []spot, err error) {
	if paths, err = q.declaring(name, paths); err != nil {
		return nil, err
	}
	for _, path := range paths {
		s, symbols, err := q.outlineOf(path)
		if err != nil && (s == nil && named || s != nil && !isRefusal(err)) {
			return nil, err
		}
		for _, symbol := range symbols {
			// Servers list a Rust impl block under its type's name.
			if name.names(symbol, path) && (symbol.kind != lsp.SKObject || len(symbol.name) == 0 || !strings.HasSuffix(path, ".rs")) {
				spots = append(spots, spot{q.project, path, symbol.at, []Item{symbol.item(s)}, symbol.local})
			}
		}
	}
	return q.merge(preferred(spots))
}

// merge joins the spots that are one symbol, such as a prototype and its function, or overloads.
func (q *query) merge(spots []spot) ([]spot, error) {
	for i := 0; i < len(spots) && i < maxGuesses && !q.server.followsEvents; i++ {
		first := &spots[i]
		namesake := func(s spot) bool { return s.declared[0].Name == first.declared[0].Name }
		if !slices.ContainsFunc(spots[i+1:], namesake) {
			continue
		}
		uses, err := q.references(*first)
		if err != nil && !isRefusal(err) {
			return nil, err
		}
		rest := slices.DeleteFunc(spots[i+1:], func(s spot) bool {
			same := namesake(s) && slices.ContainsFunc(uses, func(use Item) bool { return comparePlaces(use, s.declared[0]) == 0 })
			if same {
				first.declared = append(first.declared, s.declared[0])
			}
			return same
		})
		spots = spots[:i+1+len(rest)]
	}
	return spots, nil
}

// firstUse finds a name that is declared elsewhere, such as fmt.Println, and where that is. Comments and strings lead nowhere.
func (q *query) firstUse(written string, paths []string) (use []spot, declared []Item, err error) {
	guesses, inName := 0, strings.LastIndex(written, parseName(written).last())
	for _, path := range paths[:min(len(paths), 4*maxBatch)] {
		s, err := q.read(path)
		if err != nil || inName < 0 {
			continue
		}
		for offset := range occurrences(s.text, written) {
			if guesses++; guesses > maxGuesses {
				return nil, nil, nil
			}
			q.show(s)
			guess := spot{project: q.project, path: path, at: s.position(offset + inName)}
			if found, err := q.places("textDocument/definition", guess.params()); err != nil && !isRefusal(err) {
				return nil, nil, err
			} else if len(found) > 0 {
				return []spot{guess}, found, nil
			}
		}
	}
	return nil, nil, nil
}

// member finds what no file spells out, such as http.Client.Do, in the file that declares its owner.
func (q *query) member(written string, name qualifiedName, paths []string) ([]spot, error) {
	owner := strings.TrimRight(written[:max(0, strings.LastIndex(written, name.last()))], ".:#")
	_, declared, err := q.firstUse(owner, paths)
	if err != nil || len(declared) == 0 {
		return nil, err
	}
	return q.declarations(name[len(name)-2:], []string{declared[0].Path}, false)
}
