package console

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/workspace"
)

const (
	pageRows = 100
	// shownBytes is the most that the page gets of a diff or of arguments.
	shownBytes = 1 << 20
)

// A sessionName is how the page names a session.
type sessionName struct{ Workspace, Caller, Name string }

func (c *Console) find(name sessionName) (session.Info, error) {
	dirs := c.options.Runtime.Dirs
	info, err := session.InfoAt(session.Locate(dirs, name.Workspace, call.SessionKey{Caller: name.Caller, Name: name.Name}))
	if err != nil {
		return info, fmt.Errorf("session %.80q is gone or cannot be read: %w", name.Name, err)
	}
	return info, nil
}

// A cursor is a place in a history, from which to read backward.
type cursor struct {
	Before int64 `json:"before"` // zero means the end
	Ended  []int `json:"ended"`  // calls whose result lies after that place, and whose start before
}

type timelineQuery struct {
	Session sessionName
	From    cursor
	Only    string // "", changes, refused or failed
	Search  string
}

// A row is a record without its bulk.
type row struct {
	history.Record
	End int64 `json:"end"` // the offset after it
}

type timelinePage struct {
	Rows  []row   `json:"rows"` // newest first
	Older *cursor `json:"older"`
}

// timeline reads only as far back as one page needs. A call appears once, as its last record.
func (c *Console) timeline(ctx context.Context, query timelineQuery) (timelinePage, error) {
	page := timelinePage{Rows: []row{}}
	info, err := c.find(query.Session)
	if err != nil {
		return page, err
	}
	query.Search = strings.ToLower(query.Search)
	ended := map[int]bool{}
	for _, number := range query.From.Ended {
		ended[number] = true
	}
	var end int64
	for record, err := range history.ReadBefore(info.Dir, query.From.Before, &end, query.filters()...) {
		if err != nil {
			return page, err
		} else if ctx.Err() != nil {
			return page, ctx.Err()
		}
		if record.Kind == history.Start && ended[record.Call] {
			delete(ended, record.Call)
			continue
		}
		if query.matches(record) {
			if len(page.Rows) == pageRows {
				page.Older = &cursor{end, slices.Collect(maps.Keys(ended))}
				break
			}
			page.Rows = append(page.Rows, row{withoutBulk(record), end})
		}
		if record.Kind == history.Result && !hasArguments(record) {
			ended[record.Call] = true
		}
	}
	return page, nil
}

// hasArguments is true of only the first of a call's records.
func hasArguments(record history.Record) bool {
	return record.Arguments != nil || record.ArgumentsBlob != ""
}

func withoutBulk(record history.Record) history.Record {
	if record.Arguments, record.Artifacts = nil, nil; record.Kind != history.Sandbox {
		record.Text = ""
	}
	return record
}

// filters spare decoding most of what does not match. A result repeats all that matches in its start.
func (q timelineQuery) filters() (filters []history.Filter) {
	if only := map[string]history.Filter{"changes": history.WithPatches, "refused": history.WithRefusal, "failed": history.WithFailure}[q.Only]; only != nil {
		filters = append(filters, only)
	}
	if q.Search != "" {
		filters = append(filters, history.WithText(q.Search))
	}
	return filters
}

func (q timelineQuery) matches(r history.Record) bool {
	refused := r.Decision == "ask" || r.Decision == "deny"
	failed := !refused && (r.IsError || r.ExitCode != nil && *r.ExitCode != 0)
	changed := slices.ContainsFunc(r.Patches, func(p history.Patch) bool { return !p.Incidental })
	if q.Only == "refused" && !refused || q.Only == "failed" && !failed || q.Only == "changes" && !changed {
		return false
	}
	return q.Search == "" || slices.ContainsFunc([]string{r.Tool, r.Summary, r.Rule, r.Text}, func(text string) bool {
		return strings.Contains(strings.ToLower(text), q.Search)
	})
}

type recordQuery struct {
	Session sessionName
	End     int64
}

// A detail is all that is known of a row.
type detail struct {
	Record    history.Record `json:"record"`
	Arguments string         `json:"arguments"` // as text, since a browser would round large numbers
	Changes   changeSet      `json:"changes"`
}

func (c *Console) record(_ context.Context, query recordQuery) (d detail, err error) {
	info, err := c.find(query.Session)
	if err != nil {
		return d, err
	}
	for record, err := range history.ReadBefore(info.Dir, query.End, new(int64)) {
		if err != nil {
			return d, err
		}
		if d.Record.Kind == "" {
			d.Record, d.Record.Arguments = record, nil
		}
		if d.Record.Call == 0 {
			break
		}
		if record.Call == d.Record.Call && hasArguments(record) {
			d.Arguments = argumentsOf(info, record)
			break
		}
	}
	d.Changes, err = diffOf(info, d.Record.Patches)
	return d, err
}

func argumentsOf(info session.Info, record history.Record) string {
	if record.ArgumentsBlob == "" {
		return string(record.Arguments)
	}
	blob, err := history.BlobsIn(info.Dir).Open(record.ArgumentsBlob)
	if err != nil {
		return err.Error()
	}
	defer blob.Close()
	start, _ := io.ReadAll(io.LimitReader(blob, shownBytes)) // what is cut short is marked below
	if !json.Valid(start) {
		return string(start) + " […]"
	}
	return string(start)
}

// A changeSet is a diff, and what it leaves out.
type changeSet struct {
	Diff    string   `json:"diff"`
	Notes   []string `json:"notes,omitempty"`
	Patches int      `json:"patches"`
}

type sessionQuery struct{ Session sessionName }

func (c *Console) changes(_ context.Context, query sessionQuery) (changeSet, error) {
	info, err := c.find(query.Session)
	if err != nil {
		return changeSet{}, err
	}
	patches, err := workspace.OpenStore(info.Dir).PatchesOf(0)
	if err != nil {
		return changeSet{}, err
	}
	return diffOf(info, patches)
}

func diffOf(info session.Info, patches []history.Patch) (changeSet, error) {
	store := workspace.OpenStore(info.Dir)
	defer store.Close()
	changes, err := store.Load(patches)
	if err != nil {
		return changeSet{}, err
	}
	start := &workspace.DiffStart{Room: shownBytes}
	notes, err := store.Diff(start, changes)
	if start.Cut {
		notes = append(notes, "Cut short at 1 MiB; `mcp-runtime diff` prints all.")
	}
	return changeSet{start.String(), notes, len(patches)}, err
}
