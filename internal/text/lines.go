package text

import (
	"bytes"
	"slices"
	"strings"
)

var (
	newline = []byte("\n")
	crlf    = []byte("\r\n")
)

// SplitLines returns the lines of b, each with its ending.
func SplitLines(b []byte) []string {
	return slices.AppendSeq(make([]string, 0, bytes.Count(b, newline)+1), strings.Lines(string(b)))
}

// EndingAt returns the ending of the line that holds offset or, if that has
// none, of the line before. It is "\n" for text with no line ending at all.
func EndingAt(b []byte, offset int) string {
	end := bytes.IndexByte(b[offset:], '\n')
	if end >= 0 {
		end += offset
	} else {
		end = bytes.LastIndexByte(b, '\n')
	}
	if end > 0 && b[end-1] == '\r' {
		return "\r\n"
	}
	return "\n"
}

func trimEOL(line []byte) []byte {
	if n := len(line); n > 0 && line[n-1] == '\n' {
		if n > 1 && line[n-2] == '\r' {
			return line[:n-2]
		}
		return line[:n-1]
	}
	return line
}

// toLF returns b with "\n" for each "\r\n".
func toLF(b []byte) []byte {
	if bytes.IndexByte(b, '\r') < 0 {
		return b
	}
	return bytes.ReplaceAll(b, crlf, newline)
}

// lineAt returns the number, from 1, of the line that holds offset.
func lineAt(b []byte, offset int) int {
	return bytes.Count(b[:offset], newline) + 1
}

// keepEndings returns updated, whose lines end in "\n", with the endings of the
// text that it replaces. A line that stays keeps its own, so that a file with
// mixed endings changes only where it was edited; other lines get ending.
func keepEndings(old, updated []byte, ending string) []byte {
	withCR := bytes.Count(old, crlf)
	switch {
	case ending == "\n" && withCR == 0:
		return updated
	case ending == "\r\n" && withCR == bytes.Count(old, newline):
		return bytes.ReplaceAll(updated, newline, crlf)
	}
	oldLines, newLines := SplitLines(old), SplitLines(updated)
	out := make([]byte, 0, len(updated)+len(newLines))
	next := 0
	for _, change := range Diff(toLF(old), updated) {
		out = appendLines(out, oldLines[next:change.Old.Start])
		for i, line := range newLines[change.New.Start:change.New.End] {
			line, ended := strings.CutSuffix(line, "\n")
			out = append(out, line...)
			switch replaced := change.Old.Start + i; {
			case !ended:
			case replaced < change.Old.End && strings.HasSuffix(oldLines[replaced], "\n"):
				out = append(out, EndingAt([]byte(oldLines[replaced]), 0)...)
			default:
				out = append(out, ending...)
			}
		}
		next = change.Old.End
	}
	return appendLines(out, oldLines[next:])
}

func appendLines(out []byte, lines []string) []byte {
	for _, line := range lines {
		out = append(out, line...)
	}
	return out
}
