package tools

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/shell"
)

func sessionTools() []Tool {
	return []Tool{
		define[statusArgs]("session_status", "Show the workspace, agent, sandbox, limits and jobs.").readOnly(),
		define[historyArgs]("session_history", "List this session's latest calls, or show one in full.").readOnly(),
		define[artifactArgs]("session_artifact", "Read cut-off output, or a file that was saved in $OUTPUT_DIR.").readOnly(),
	}
}

type statusArgs struct{}

func (*statusArgs) Summary() string { return "" }

func (*statusArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	s := c.Session
	lines := []string{
		"session: " + s.Name,
		fmt.Sprintf("workspace: %s (%s)", s.Workspace, s.Mode),
		"agent: " + s.Agent,
		"configuration: " + cmp.Or(strings.Join(c.Config.Files, ", "), "defaults"),
	}
	if image := s.Image(); image != "" {
		lines = append(lines, "image: "+image)
	}
	if len(c.Config.Withheld) > 0 {
		lines = append(lines, "not in force until the user runs `mcp-runtime trust`: "+strings.Join(c.Config.Withheld, "; "))
	}
	if sandbox := s.RunningSandbox(); sandbox != nil {
		lines = append(lines, "sandbox: running", "folder: "+c.relative(sandbox.Shell.State().Dir), "limits: "+strings.Join(sandbox.DescribeLimits(), ", "))
	} else {
		lines = append(lines, "sandbox: starts with the next command")
	}
	for _, status := range s.LanguageStatuses(c.Config) {
		lines = append(lines, "language server "+status.Detail)
	}
	for _, status := range c.Upstreams.Statuses() {
		lines = append(lines, "upstream "+status.Name+": "+status.Detail)
	}
	if jobs := listJobs(s); jobs != "" {
		lines = append(lines, jobs)
	}
	return call.Result{Text: strings.Join(lines, "\n")}, nil
}

type historyArgs struct {
	Call  int `json:"call,omitempty" jsonschema:"number of one call"`
	Limit int `json:"limit,omitempty" jsonschema:"default 20"`
}

func (*historyArgs) Summary() string { return "" }

func (a *historyArgs) check() error {
	if a.Limit < 0 || a.Limit > 200 {
		return errors.New("limit must be between 1 and 200; `mcp-runtime log` prints all")
	}
	return nil
}

func (a *historyArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	if a.Call != 0 {
		return a.showCall(c)
	}
	records, err := history.Latest(c.Session.Dir, cmp.Or(a.Limit, 20)+1)
	var lines []string
	for _, record := range records {
		if record.Call != c.Number {
			lines = append(lines, record.String())
		}
	}
	return call.Result{Text: cmp.Or(strings.Join(lines, "\n"), "no calls yet")}, err
}

func (a *historyArgs) showCall(c *Call) (call.Result, error) {
	records, err := history.OfCall(c.Session.Dir, a.Call)
	var lines []string
	for i, record := range records {
		if record.Kind != history.Start || i == len(records)-1 {
			lines = append(lines, record.String())
		}
		if record.ArgumentsBlob != "" {
			lines = append(lines, "arguments: artifact "+record.ArgumentsBlob)
		}
		lines = append(lines, string(record.Arguments), record.Text)
	}
	return call.Result{Text: strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")}, err
}

type artifactArgs struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset,omitempty" jsonschema:"in bytes; negative counts from the end"`
	Limit  int    `json:"limit,omitempty" jsonschema:"bytes"`
}

// maxArtifactRead is for programs, which can take more than a model's client shows.
const maxArtifactRead = 4 << 20

func (a *artifactArgs) Summary() string { return oneLine(a.ID) }

func (a *artifactArgs) check() error {
	if a.Limit < 0 || a.Limit > maxArtifactRead {
		return fmt.Errorf("limit must be between 1 and %d", maxArtifactRead)
	}
	return nil
}

func (a *artifactArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	file, err := c.Session.Blobs.Open(a.ID)
	if err != nil {
		return call.Result{}, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return call.Result{}, err
	}
	start := min(a.Offset, size)
	if start < 0 {
		start = max(0, size+start)
	}
	page := make([]byte, min(int64(cmp.Or(a.Limit, shell.ShownBytes)), size-start))
	if _, err := file.ReadAt(page, start); err != nil {
		return call.Result{}, err
	}
	var result call.Result
	end := start + int64(len(page))
	if skipped, text := wholeCharacters(page, start > 0, end < size); utf8.Valid(text) && len(text) > 0 || len(page) == 0 {
		start += int64(skipped)
		result.Text, end = string(text), start+int64(len(text))
	} else {
		if a.Limit == 0 {
			page = page[:min(len(page), shell.ShownBytes/4*3)]
		}
		result.Text, end = base64.StdEncoding.EncodeToString(page), start+int64(len(page))
		result.Notes = []string{NotText}
	}
	if end < size {
		result.Notes = append(result.Notes, fmt.Sprintf("bytes %d to %d of %d; go on with offset %[2]d", start, end, size))
	}
	return result, nil
}

// wholeCharacters drops the pieces of characters at a page's cut ends.
func wholeCharacters(page []byte, cutStart, cutEnd bool) (skipped int, text []byte) {
	for cutStart && skipped < min(utf8.UTFMax-1, len(page)) && !utf8.RuneStart(page[skipped]) {
		skipped++
	}
	text = page[skipped:]
	for i := len(text) - 1; cutEnd && i >= max(0, len(text)-utf8.UTFMax); i-- {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) {
			return skipped, text[:i]
		}
	}
	return skipped, text
}
