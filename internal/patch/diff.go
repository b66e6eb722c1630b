package patch

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"mcp-runtime/internal/text"
)

const contextLines = 3

// Diff returns the changes in git's format, in the order given, such that git
// apply accepts them. Like git, it records only the owner's execute permission.
// It is valid UTF-8: a file whose changed lines are not is written as binary.
func Diff(changes ...Change) []byte {
	var out []byte
	for _, c := range changes {
		switch {
		case c.empty():
		case c.Old != nil && c.New != nil && c.Old.Mode.Type() != c.New.Mode.Type():
			out = appendChange(appendChange(out, Change{Old: c.Old}), Change{New: c.New})
		default:
			out = appendChange(out, c)
		}
	}
	return out
}

func appendChange(out []byte, c Change) []byte {
	from, to := cmp.Or(c.Old, c.New), cmp.Or(c.New, c.Old)
	oldName, newName := quote("a/"+from.Path), quote("b/"+to.Path)
	start := len(out)
	out = fmt.Appendf(out, "diff --git %s %s\n", oldName, newName)
	bare := len(out)
	oldData, newData := from.Data, to.Data
	switch oldMode, newMode := gitMode(from.Mode), gitMode(to.Mode); {
	case c.Old == nil:
		out = fmt.Appendf(out, "new file mode %s\n", newMode)
		oldName, oldData = devNull, nil
	case c.New == nil:
		out = fmt.Appendf(out, "deleted file mode %s\n", oldMode)
		newName, newData = devNull, nil
	case oldMode != newMode:
		out = fmt.Appendf(out, "old mode %s\nnew mode %s\n", oldMode, newMode)
	}
	if from.Path != to.Path {
		out = fmt.Appendf(out, "rename from %s\nrename to %s\n", quote(from.Path), quote(to.Path))
	}
	if bytes.Equal(oldData, newData) {
		if len(out) == bare { // only permissions that git does not record differ
			return out[:start]
		}
		return out
	}
	if !text.IsBinary(oldData) && !text.IsBinary(newData) {
		header := len(out)
		out = fmt.Appendf(out, "--- %s\n+++ %s\n", delimit(oldName), delimit(newName))
		out = appendHunks(out, oldData, newData)
		if utf8.Valid(out[header:]) && bytes.IndexByte(out[header:], 0) < 0 {
			return out
		}
		out = out[:header]
	}
	out = fmt.Appendf(out, "index %s..%s\nGIT binary patch\n", blobID(c.Old), blobID(c.New))
	return appendLiteral(appendLiteral(out, newData), oldData)
}

func appendHunks(out, oldData, newData []byte) []byte {
	// The diff may slide a change into the trimmed margin, and git takes a hunk
	// with short context to be at the file's edge. So only the core is compared.
	skipped, a, b := text.Differing(oldData, newData, contextLines)
	for changes := diffCore(a, b); len(changes) > 0; {
		n := 1
		for n < len(changes) && changes[n].Old.Start-changes[n-1].Old.End <= 2*contextLines {
			n++
		}
		first, last := changes[0], changes[n-1]
		before, after := min(contextLines, first.Old.Start), min(contextLines, len(a)-last.Old.End)
		out = fmt.Appendf(out, "@@ -%s +%s @@\n",
			lineRange(skipped+first.Old.Start-before, skipped+last.Old.End+after),
			lineRange(skipped+first.New.Start-before, skipped+last.New.End+after))
		next := first.Old.Start - before
		for _, c := range changes[:n] {
			out = appendSigned(out, ' ', a[next:c.Old.Start])
			out = appendSigned(out, '-', a[c.Old.Start:c.Old.End])
			out = appendSigned(out, '+', b[c.New.Start:c.New.End])
			next = c.Old.End
		}
		out = appendSigned(out, ' ', a[next:next+after])
		changes = changes[n:]
	}
	return out
}

// diffCore diffs a and b, leaving their equal first and last lines untouched.
func diffCore(a, b []string) []text.Change {
	head, tail, shorter := 0, 0, min(len(a), len(b))
	for head < shorter && a[head] == b[head] {
		head++
	}
	for tail < shorter-head && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	changes := text.DiffLines(a[head:len(a)-tail], b[head:len(b)-tail])
	for i, c := range changes {
		changes[i] = c.Shift(head, head)
	}
	return changes
}

func lineRange(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}

func appendSigned(out []byte, sign byte, lines []string) []byte {
	for _, line := range lines {
		out = append(append(out, sign), line...)
		if !strings.HasSuffix(line, "\n") {
			out = append(out, "\n\\ No newline at end of file\n"...)
		}
	}
	return out
}

// delimit ends a name that holds a space with a tab, as git does for patch(1).
func delimit(name string) string {
	if strings.Contains(name, " ") && name[0] != '"' {
		return name + "\t"
	}
	return name
}

// quote writes a name as git does with core.quotePath off.
func quote(name string) string {
	odd := func(r rune) bool { return r == '"' || r == '\\' || r == utf8.RuneError || !unicode.IsPrint(r) }
	if !strings.ContainsFunc(name, odd) && strings.TrimSpace(name) == name {
		return name
	}
	out := []byte{'"'}
	for _, c := range []byte(name) {
		if c >= utf8.RuneSelf || odd(rune(c)) {
			out = fmt.Appendf(out, `\%03o`, c)
		} else {
			out = append(out, c)
		}
	}
	return string(append(out, '"'))
}
