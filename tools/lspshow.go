package tools

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/printable"
	"mcp-runtime/lspbridge"
)

// How much of a language server's answer is shown.
const (
	answerBytes     = 16_000
	hoverBytes      = 6000
	afterEditBytes  = 2000
	sourceLineRunes = 160
	mostPlaces      = 2000 // in a structured result
)

func (c *Call) placeOf(item lspbridge.Item) call.Place {
	source := item.Source
	if utf8.RuneCountInString(source[:min(len(source), 4*sourceLineRunes+1)]) > sourceLineRunes {
		runes := []rune(source[:min(len(source), 4*(item.Column+sourceLineRunes))])
		start := max(0, min(item.Column, len(runes))-sourceLineRunes/2)
		if source = strings.TrimSpace(string(runes[start:min(len(runes), start+sourceLineRunes)])) + "…"; start > 0 {
			source = "…" + source
		}
	}
	return call.Place{Path: c.relative(item.Path), Line: item.Line, Column: item.Column, Source: strings.TrimSpace(source), Name: item.Name, Kind: item.Kind}
}

func where(place call.Place) string {
	return fmt.Sprintf("%s:%d:%d", printable.Line(place.Path), place.Line, place.Column)
}

// listWithin writes a line for each of the first items that fit in budget, and counts the rest by file.
func listWithin[T any](items []T, budget int, line func(T) (path, text string)) string {
	var out strings.Builder
	var files []string
	left := map[string]int{}
	for _, item := range items {
		path, text := line(item)
		if len(files) == 0 && (out.Len() == 0 || out.Len()+len(text) < budget) {
			out.WriteString(text + "\n")
		} else if left[path]++; left[path] == 1 {
			files = append(files, path)
		}
	}
	if rest := len(items) - strings.Count(out.String(), "\n"); rest > 0 {
		fmt.Fprintf(&out, "(%d more: %s)\n", rest, listSome(files, func(path string) string { return fmt.Sprintf("%d in %s", left[path], path) }))
	}
	return out.String()
}

// addPlaces appends items to a result.
func (c *Call) addPlaces(result *call.Result, items []lspbridge.Item, outline bool) {
	result.Text += listWithin(items, answerBytes, func(item lspbridge.Item) (path, text string) {
		place := c.placeOf(item)
		if len(result.Places) < mostPlaces {
			result.Places = append(result.Places, place)
		}
		source := printable.Keeping(place.Source, "\t")
		switch {
		case outline:
			return place.Path, fmt.Sprintf("%d:%d %s%s %s", place.Line, place.Column, strings.Repeat(" ", item.Depth), place.Kind, place.Name)
		case place.Name != "":
			return place.Path, fmt.Sprintf("%s: [%s] %s", where(place), strings.TrimSpace(place.Kind+" "+place.Name), source)
		}
		return place.Path, where(place) + ": " + source
	})
}

func (c *Call) showAnswer(ask lspbridge.Ask, answer lspbridge.Answer, what string) call.Result {
	result := call.Result{Notes: slices.Clone(answer.Notes)}
	switch {
	case len(answer.Text) > hoverBytes:
		result.Text = fmt.Sprintf("%s\n(%d more bytes)", printable.Keeping(strings.ToValidUTF8(answer.Text[:hoverBytes], ""), "\n\t"), len(answer.Text)-hoverBytes)
	case answer.Text != "":
		result.Text = printable.Keeping(strings.ReplaceAll(strings.ReplaceAll(answer.Text, "\r\n", "\n"), "\u00a0", " "), "\n\t")
	case len(answer.Items) == 0:
		result.Text = "no " + what
	case len(answer.Items) > 1 && ask != lspbridge.Outline:
		result.Text = fmt.Sprintf("%d %s\n", len(answer.Items), what)
	}
	c.addPlaces(&result, answer.Items, ask == lspbridge.Outline)
	return result
}

func (c *Call) failedQuestion(notes []string, err error) call.Result {
	result := call.Failure(err)
	if ambiguous, ok := errors.AsType[*lspbridge.AmbiguousError](err); ok {
		result.Text += "\n"
		c.addPlaces(&result, ambiguous.Candidates, false)
	}
	result.Notes = notes
	return result
}

// addProblems appends a report's problems to a result.
func (c *Call) addProblems(result *call.Result, report lspbridge.Report, budget int) {
	result.Notes = append(result.Notes, report.Notes...)
	result.Text += listWithin(report.Problems, budget, func(p lspbridge.Problem) (path, text string) {
		d := call.Diagnostic{Place: c.placeOf(p.Item), Severity: p.Severity, Code: p.Code, Message: p.Message}
		if len(result.Diagnostics) < mostPlaces {
			result.Diagnostics = append(result.Diagnostics, d)
		}
		return d.Path, strings.TrimSuffix(fmt.Sprintf("%s: %s: %s | %s", where(d.Place), d.Severity, d.Message, printable.Keeping(d.Source, "\t")), " | ")
	})
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
