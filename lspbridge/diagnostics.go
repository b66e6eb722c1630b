package lspbridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sourcegraph/go-lsp"

	"mcp-runtime/internal/beneath"
)

// How long an edit waits for its diagnostics, and how long for a server that has never published any.
const (
	warmBudget    = 5 * time.Second
	coldBudget    = 2 * time.Second
	silenceBudget = 10 * time.Second
)

// A Problem is one diagnostic.
type Problem struct {
	Item
	Severity string // error, warning or note
	Code     string
	Message  string
}

// A Change is a file that has been changed, created or deleted.
type Change struct {
	Path   string
	Before func() []byte // nil if there was no file, or if its content is not known
}

// A Report is the problems in some files.
type Report struct {
	Problems []Problem
	Checked  int   // files
	Failure  error // why some were not checked
	Notes    []string
}

// checked is the problems that a text had.
type checked struct {
	text     string
	problems []Problem
}

// A scope says which problems are wanted.
type scope struct {
	onlyNew    bool // in the files themselves
	dependents bool // also the new ones in files that use them
}

// Diagnose returns all problems in a file, or in the source files beneath a folder.
func (p *Pool) Diagnose(ctx context.Context, v *View, path string) (Report, error) {
	n, cancel := p.inquire(ctx, v)
	defer cancel()
	var shares []*share
	var err error
	if !v.isDir(path) {
		shares, err = n.sharesFor(Target{Path: path})
	} else if !beneath.Contains(v.Dir, path) {
		err = errors.New("outside the workspace, pass a file")
	} else if paths, failed := v.mentions(n.ctx, path, ".", v.Servers...); failed != nil {
		err = failed
	} else {
		shares, err = n.sharesOf(paths)
	}
	if err != nil {
		return Report{}, err
	}
	return n.report(shares, nil, scope{}), nil
}

// DiagnoseChanges returns all problems in changed files, and those that the changes caused in others.
func (p *Pool) DiagnoseChanges(ctx context.Context, v *View, changes []Change) Report {
	n, cancel := p.inquire(ctx, v)
	defer cancel()
	shares, missing := v.divide(pathsOf(changes))
	if len(shares) == 0 {
		return Report{Failure: missing}
	}
	if e, ok := errors.AsType[*MissingError](missing); ok && e.Server != nil && !e.Server.data {
		n.note("not checked: %v", e)
	}
	return n.report(shares, changes, scope{dependents: true})
}

// AfterEdit returns the errors and warnings that an edit has just caused. It waits only briefly, and ignores files that have no server.
func (p *Pool) AfterEdit(ctx context.Context, v *View, changes []Change) Report {
	shares, _ := v.divide(pathsOf(changes))
	if len(shares) == 0 {
		return Report{}
	}
	budget := coldBudget
	if p.isWarm(v, shares[0].project) {
		budget = warmBudget
	}
	ctx, stop := context.WithTimeout(ctx, min(budget, v.Timeout*9/10)) // not the whole Timeout, which would count against the server
	defer stop()
	n, cancel := p.inquire(ctx, v)
	defer cancel()
	return n.report(shares, changes, scope{onlyNew: true, dependents: true})
}

func (p *Pool) isWarm(v *View, project project) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.instances[key{v.Key, project.server.Name, project.root}]
	return i != nil && i.answered && i.silentSince.Load() == nil
}

func pathsOf(changes []Change) (paths []string) {
	for _, change := range changes {
		paths = append(paths, change.Path)
	}
	return paths
}

func (n *inquiry) report(shares []*share, changes []Change, wanted scope) (report Report) {
	before := map[string]func() []byte{}
	for _, change := range changes {
		before[change.Path] = sync.OnceValue(change.Before)
	}
	for _, share := range shares {
		if len(share.paths) > maxBatch {
			n.note("only the first %d of %d files were checked; hooks_check covers all", maxBatch, len(share.paths))
		}
		var c *check
		err := n.ask(share.project, func(q *query) error {
			c = &check{query: q, scope: wanted, paths: share.paths[:min(len(share.paths), maxBatch)], before: before}
			return c.run()
		})
		if c != nil {
			report.Problems, report.Checked = append(report.Problems, c.found...), report.Checked+c.count
		}
		report.Failure = cmp.Or(report.Failure, err)
	}
	slices.SortStableFunc(report.Problems, func(a, b Problem) int { return severityRank(a) - severityRank(b) })
	report.Notes = n.notes
	return report
}

func severityRank(p Problem) int {
	return slices.Index([]string{"error", "warning", "note"}, p.Severity)
}

// A check finds the problems of one project's files.
type check struct {
	*query
	scope
	paths  []string
	before map[string]func() []byte

	found []Problem
	count int
}

func (c *check) run() (err error) {
	if !c.onlyNew {
		c.noteRoot()
	}
	earlier := c.baseline()
	c.checked, c.since = map[string]checked{}, map[string]bool{}
	var words []string
	if c.dependents {
		if words, err = c.changedNames(); err != nil {
			return err
		}
	}
	// The changed files come first, so that they are reported even if time runs out on the others.
	if err := c.examine(c.paths, earlier, c.onlyNew); err != nil || len(words) == 0 {
		return err
	}
	users, err := c.usersOf(words)
	if err == nil {
		err = c.examine(users, earlier, true)
	}
	return err
}

// baseline returns what is known of the files as they were just before the changes.
func (c *check) baseline() map[string]checked {
	for _, path := range slices.Concat(c.paths, slices.Collect(maps.Keys(c.since))) {
		if known, ok := c.checked[path]; !ok || !slices.Contains(c.paths, path) || known.text != c.old(path).text {
			return nil
		}
	}
	return c.checked
}

// old is a changed file as it was. One that did not exist is empty.
func (c *check) old(path string) *source {
	if before := c.before[path]; before != nil {
		if s, err := decode(path, before()); err == nil {
			return s
		}
	}
	return &source{path: path}
}

func (c *check) examine(paths []string, earlier map[string]checked, onlyNew bool) error {
	c.prepare(paths)
	var unknown []string // have problems, which may be old
	for _, path := range paths {
		s, err := c.read(path)
		if err != nil && c.dependents {
			continue
		}
		var problems []Problem
		if err == nil {
			problems, err = c.problemsIn(s)
		}
		if (s == nil || isRefusal(err)) && len(paths)+c.count > 1 {
			c.note("%s was not checked: %v", c.view.relative(path), err)
			continue
		} else if err != nil {
			return err
		}
		c.checked[path] = checked{s.text, problems}
		before, changed := c.before[path]
		if known, ok := earlier[path]; !onlyNew {
			c.found = append(c.found, problems...)
		} else if ok || len(problems) == 0 || changed && before() == nil {
			c.found = append(c.found, newProblems(known.problems, problems)...)
		} else {
			unknown = append(unknown, path)
		}
		c.count++
	}
	return c.compareWithPast(unknown)
}

// prepare opens files all at once, so that a server can work on them side by side.
func (c *check) prepare(paths []string) {
	for _, path := range paths {
		if !c.server.followsEvents || slices.Contains(c.paths, path) {
			_, _ = c.open(path) // examine reports it
		}
	}
}

// compareWithPast shows the server the changed files as they were, to learn which problems are old.
func (c *check) compareWithPast(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	defer c.restore()
	past := map[string]*source{}
	for _, path := range c.paths {
		// A new file stays: there is no way to show a server that one is absent.
		if c.before[path]() != nil && !c.view.Hides(path, false) && !c.guard.Hides(path, false) {
			past[path] = c.old(path)
			c.substitute(past[path])
		}
	}
	for _, path := range paths {
		var old []Problem
		if len(past) > 0 {
			var err error
			if old, err = c.problemsIn(cmp.Or(past[path], c.sources[path])); err != nil && !isRefusal(err) {
				return err
			}
		}
		c.found = append(c.found, newProblems(old, c.checked[path].problems)...)
	}
	return nil
}

// substitute is show for a text that differs from what other documents were checked against.
func (c *check) substitute(s *source) {
	if doc := c.docs[s.path]; doc == nil || doc.text != s.text {
		c.show(s)
		for path, doc := range c.docs {
			doc.stale = doc.stale || path != s.path
		}
	}
}

func (c *check) restore() {
	for _, path := range c.paths {
		if s, err := c.read(path); err == nil {
			c.substitute(s)
		} else if c.docs[path] != nil {
			c.close(path)
			c.changedOnDisk(lsp.FileEvent{URI: uriOf(path), Type: lsp.Deleted})
		}
	}
}

func (c *check) problemsIn(s *source) (problems []Problem, err error) {
	diagnostics, err := c.diagnostics(s)
	for _, d := range diagnostics {
		severity := map[lsp.DiagnosticSeverity]string{0: "error", lsp.Error: "error", lsp.Warning: "warning", lsp.Information: "note"}[d.Severity]
		if severity != "" {
			problems = append(problems, Problem{s.place(d.Range.Start), severity, brief(string(d.Code), 60), brief(string(d.Message), 400)})
		}
		// The session may have downloaded it since, which only a new sandbox would see.
		if !c.onlyNew && c.commands != c.view.Commands && c.server.unresolved != "" && strings.Contains(string(d.Message), c.server.unresolved) {
			return nil, errOutdated
		}
	}
	slices.SortStableFunc(problems, func(a, b Problem) int { return comparePlaces(a.Item, b.Item) })
	return slices.Compact(problems), err
}

// diagnostics returns the server's verdict on exactly this text.
func (q *query) diagnostics(s *source) ([]diagnostic, error) {
	if !q.server.followsEvents || q.docs[s.path] != nil {
		q.show(s)
	}
	if !q.await(q.ctx, func() bool { return q.tasks[loadingTask] == "" }) {
		return nil, q.interrupted()
	}
	if pulls, _ := q.reports(); !pulls {
		if diagnostics, err := q.awaitPublication(s.path); !errors.Is(err, errPulls) {
			return diagnostics, err
		}
	}
	if q.server.pull != nil {
		return q.server.pull(q, s.path)
	}
	var reply struct{ Items []diagnostic }
	err := q.call("textDocument/diagnostic", object{"textDocument": identifier(s.path)}, &reply)
	return reply.Items, err
}

// errPulls means that a server has registered pull diagnostics in the meantime.
var errPulls = errors.New("pull them")

func (q *query) awaitPublication(path string) ([]diagnostic, error) {
	var published *publication
	current := func() bool {
		published = q.published[path]
		if published == nil || q.versioned && (published.Version == nil || *published.Version != q.docs[path].version) {
			published = nil
		}
		return q.pulls || published != nil && (q.versioned || len(q.tasks) == 0)
	}
	// Many servers say nothing about a file that has no problems, which must not pass for a verdict or a hang.
	ctx, cancel := context.WithTimeout(q.ctx, min(silenceBudget, q.view.Timeout/2))
	defer cancel()
	arrived := q.await(ctx, current)
	if _, versioned := q.reports(); !arrived && (versioned || q.busy() != "") {
		arrived = q.await(q.ctx, current)
	}
	switch pulls, versioned := q.reports(); {
	case pulls:
		return nil, errPulls
	case !arrived && q.ctx.Err() != nil:
		return nil, q.interrupted()
	case !arrived:
		if err := q.call("textDocument/documentSymbol", lsp.DocumentSymbolParams{TextDocument: identifier(path)}, nil); err != nil && !isRefusal(err) {
			return nil, err
		}
		return nil, fmt.Errorf("%s %w of %s", q.server.Name, errNotCurrent, q.view.relative(path))
	case !versioned:
		q.note("%s does not say which version its diagnostics describe, so they may not be current yet", q.server.Name)
	}
	return published.Diagnostics, nil
}

// newProblems returns the errors and warnings of now that before did not have.
// Lines move, so two are the same if their words are, and best if their source lines are too.
func newProblems(before, now []Problem) []Problem {
	now = slices.DeleteFunc(slices.Clone(now), func(p Problem) bool { return p.Severity == "note" })
	for _, withSource := range []bool{true, false} {
		likeness := func(p Problem) Problem {
			if p.Item = (Item{Source: strings.TrimSpace(p.Source)}); !withSource {
				p.Source = ""
			}
			return p
		}
		balance := map[Problem]int{}
		for _, p := range before {
			balance[likeness(p)]++
		}
		spend := func(p Problem) bool {
			balance[likeness(p)]--
			return balance[likeness(p)] >= 0
		}
		now = slices.DeleteFunc(now, spend)
		before = slices.DeleteFunc(slices.Clone(before), func(p Problem) bool { return !spend(p) })
	}
	return now
}
