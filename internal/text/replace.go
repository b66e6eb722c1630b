package text

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// MaxEditedBytes is the largest file that a replacement may produce.
	MaxEditedBytes = 256 << 20

	maxCandidates = 5 // places listed when old text is not unique
)

// An Edit is the result of [Replace].
type Edit struct {
	Content []byte // the whole file
	Count   int    // places replaced
	Line    int    // the first of them, from 1
}

// Replace puts newText in the one place of raw that holds oldText, or with all
// in every such place. Matching is literal, except that "\n" also matches
// "\r\n"; new lines get the ending of their neighbours. An oldText that spells
// out "\r" switches both off, which is how to change an ending on purpose.
func Replace(raw []byte, oldText, newText string, all bool) (Edit, error) {
	doc, err := Decode(raw)
	if err != nil {
		return Edit{}, err
	}
	if HasBOM(raw) && strings.HasPrefix(oldText, BOM) {
		oldText, newText = oldText[len(BOM):], strings.TrimPrefix(newText, BOM)
	}
	switch {
	case oldText == newText:
		return Edit{}, errors.New("old_text and new_text are the same; put the changed text in new_text")
	case oldText == "" && len(doc.Body) > 0:
		return Edit{}, errors.New("old_text is empty; give the text to replace, or the line next to an insertion")
	}
	literal := strings.Contains(oldText, "\r")
	searched, old, replacement := doc.Body, []byte(oldText), []byte(newText)
	if !literal {
		searched = toLF(doc.Body)
	}
	first := bytes.Index(searched, old)
	if first < 0 {
		return Edit{}, notFound(searched, oldText, newText)
	}
	count := 1
	if all {
		count = bytes.Count(searched[first:], old)
	} else if len(old) > 0 && bytes.Contains(searched[first+1:], old) {
		return Edit{}, ambiguous(searched, old)
	}
	size := len(doc.Body) + count*(len(replacement)-len(old))
	if size > MaxEditedBytes {
		return Edit{}, fmt.Errorf("the result would be over %d MiB; change this file with a command", MaxEditedBytes>>20)
	}
	// Text that matched as UTF-8 shows that this part of the file is UTF-8.
	if isASCII(oldText) {
		if err := doc.Accepts(newText); err != nil {
			return Edit{}, err
		}
	}

	hasCRLF := len(searched) != len(doc.Body)
	if hasCRLF {
		replacement = toLF(replacement)
	}
	changesFirstByte := len(old) > 0 && !bytes.HasPrefix(replacement, old[:1])
	legacy := changesFirstByte && !utf8.Valid(doc.Body)
	out := make([]byte, 0, size)
	copied, rest := 0, searched // the same place in doc.Body and in searched
	for range count {
		gap := bytes.Index(rest, old)
		rest = rest[gap+len(old):]
		start, end, inserted := copied+gap, copied+gap+len(old), replacement
		if hasCRLF {
			start = advance(doc.Body, copied, gap)
			end = advance(doc.Body, start, len(old))
			if bytes.Contains(replacement, newline) {
				inserted = keepEndings(doc.Body[start:end], replacement, EndingAt(doc.Body, start))
			}
		}
		if legacy && maySplitCharacter(doc.Body, start) {
			return Edit{}, fmt.Errorf("the file is not UTF-8, and the match on line %d may start inside a two-byte character; "+
				"start old_text one character later, or convert the file with iconv", lineAt(doc.Body, start))
		}
		out = append(append(out, doc.Body[copied:start]...), inserted...)
		copied = end
	}
	content, err := doc.Encode(append(out, doc.Body[copied:]...))
	return Edit{Content: content, Count: count, Line: lineAt(searched, first)}, err
}

// advance returns the offset n bytes after from, where "\r\n" counts as one.
func advance(b []byte, from, n int) int {
	for {
		i := bytes.Index(b[from:min(from+n+1, len(b))], crlf)
		if i < 0 {
			return from + n
		}
		from, n = from+i+len(crlf), n-i-1
	}
}

// maySplitCharacter reports whether b[offset] could be the second byte of a
// GBK, Big5 or Shift JIS character, which may look like an ASCII letter.
func maySplitCharacter(b []byte, offset int) bool {
	lead := offset
	for lead > 0 && b[lead-1] >= utf8.RuneSelf {
		lead--
	}
	return b[offset] >= '@' && (offset-lead)%2 == 1
}

func notFound(body []byte, oldText, newText string) error {
	message := "old_text is not in the file. " + NearMiss(body, oldText)
	if i := bytes.Index(body, []byte(newText)); i >= 0 && newText != "" && i == bytes.LastIndex(body, []byte(newText)) {
		message += fmt.Sprintf("\nnew_text is already at line %d, so the edit may have been made.", lineAt(body, i))
	}
	return errors.New(message)
}

func ambiguous(body, old []byte) error {
	var places strings.Builder
	shown := 0
	for from := 0; shown < maxCandidates; shown++ {
		i := bytes.Index(body[from:], old)
		if i < 0 {
			break
		}
		line, _, _ := bytes.Cut(body[bytes.LastIndexByte(body[:from+i], '\n')+1:], newline)
		fmt.Fprintf(&places, "\n%d\t%s", lineAt(body, from+i), excerpt(string(line)))
		from += i + 1
	}
	return fmt.Errorf("old_text matches %d places; include more surrounding lines, or set replace_all:%s",
		max(shown, bytes.Count(body, old)), &places)
}

// Overwrite returns content stored as the file old is: with its byte-order mark,
// encoding and line endings. Content that has a "\r\n" keeps its own endings.
func Overwrite(old []byte, content string) ([]byte, error) {
	doc, err := Decode(old)
	if err != nil {
		return []byte(content), nil // there is no text whose form could be kept
	}
	if HasBOM(old) {
		content = strings.TrimPrefix(content, BOM)
	}
	if err := doc.Accepts(content); err != nil {
		return nil, err
	}
	if strings.Contains(content, "\r\n") {
		return doc.Encode([]byte(content))
	}
	return doc.Encode(keepEndings(doc.Body, []byte(content), usualEnding(doc.Body)))
}

func usualEnding(body []byte) string {
	if 2*bytes.Count(body, crlf) > bytes.Count(body, newline) {
		return "\r\n"
	}
	return "\n"
}
