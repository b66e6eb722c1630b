package upstream

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/rawjson"
)

// A Review is how one upstream's program and tools differ from their pins.
type Review struct {
	Name   string
	Err    error  // why it could not be asked
	Tools  int    // how many it offers
	Source string // its command or address
	State  string // what is pinned of it
	Diff   string // empty if nothing differs; not safe to print as it is

	server  *server
	offered []definition
	program programPin
}

// Review starts the named upstreams, or without names all, and compares what they offer with their pins.
func (h *Hub) Review(ctx context.Context, names []string) (reviews []Review, err error) {
	for _, name := range names {
		if _, err := h.named(name); err != nil {
			return nil, err
		}
	}
	servers := slices.DeleteFunc(slices.Clone(h.current(h.options.Config())), func(s *server) bool {
		return s.entry.Disabled || s.entry.Plugin != nil || len(names) > 0 && !slices.Contains(names, s.name)
	})
	for _, s := range servers {
		s.primary.revive()
	}
	for _, s := range servers {
		s.awaitFirstStart(ctx, s.entry.StartupTimeout+brief)
		review := s.review()
		review.Err = s.failed(review.Err)
		reviews = append(reviews, review)
	}
	return reviews, nil
}

func (s *server) review() Review {
	r := Review{Name: s.name, server: s, offered: s.currentOffer().offered}
	if _, r.Err = s.primary.state(); r.Err != nil {
		return r
	}
	var held heldTools
	if data, err := os.ReadFile(s.heldPath()); err == nil && json.Unmarshal(data, &held) == nil && held.Version == lockfile.Version {
		_, more := unpinned(held.Tools, r.offered)
		r.offered = slices.Concat(r.offered, more)
	}
	var entry pinEntry
	entry, _, _, r.Err = s.pinned()
	pins := entry.Tools
	_, fresh := unpinned(r.offered, pins)
	var diff strings.Builder
	if r.program = entry.Program; !slices.Equal(s.foundProgram().lines(), entry.Program.lines()) {
		r.program = s.foundProgram()
		diff.WriteString(udiff.Unified("program (pinned)", "program", entry.Program.String(), r.program.String()))
	}
	for _, tool := range fresh {
		old, what := "", "new"
		if i := slices.IndexFunc(pins, func(pin definition) bool { return pin.Name == tool.Name }); i >= 0 {
			old, what = string(rawjson.Canonical(pins[i].JSON)), "changed"
		}
		label := fmt.Sprintf("%s %q", s.name, tool.Name)
		diff.WriteString(udiff.Unified(label+" (pinned)", label+" ("+what+")", old, string(rawjson.Canonical(tool.JSON))))
	}
	r.Source = s.hub.secrets.hide(strings.TrimSpace(s.entry.URL + strings.Join(append([]string{s.entry.Command}, s.entry.Args...), " ")))
	r.Tools = len(r.offered)
	r.State, r.Diff = fmt.Sprintf("%d tools%s", len(r.offered), s.describeProgram(r.program)), diff.String()
	return r
}

// Accept pins exactly what the review has shown. Tools that are not on offer now keep their pins, since some come and go.
func (r Review) Accept() error {
	err := r.server.writePins(func(entry *pinEntry) {
		entry.Program, entry.Tools = r.program, append(slices.Clone(r.offered), slices.DeleteFunc(entry.Tools, func(pin definition) bool {
			return slices.ContainsFunc(r.offered, func(tool definition) bool { return tool.Name == pin.Name })
		})...)
	})
	if err == nil {
		os.Remove(r.server.heldPath())
	}
	return err
}

// ReadOnlyHints returns the tools that the upstream itself calls read-only.
func (r Review) ReadOnlyHints() (names []string) {
	for _, tool := range r.offered {
		if object, _ := rawjson.Parse(tool.JSON); object.Object("annotations").IsTrue("readOnlyHint") {
			names = append(names, tool.Name)
		}
	}
	return names
}
