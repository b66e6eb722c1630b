package text

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"unicode/utf8"

	"mcp-runtime/internal/buffers"
)

const (
	// DefaultBudget is the size of a page in bytes, when the caller names none.
	DefaultBudget = 50 << 10
	// MaxLineBytes is where a line is cut, unless it is asked for alone.
	MaxLineBytes = 2000
	// MaxCountedBytes is how far past a page its file is read, to count the lines.
	MaxCountedBytes = 256 << 20

	lineOverhead = 64 // room for a line's number, and the mark on a cut line
)

// ViewOptions choose a page.
type ViewOptions struct {
	Offset int       // first line, from 1; zero means 1
	Limit  int       // most lines; zero means as many as fit
	Budget int       // most bytes of numbered lines; zero means [DefaultBudget]
	Plain  io.Writer // if not nil, also gets the page's lines, unnumbered and with their own endings
}

// A Page is a run of lines from a file.
type Page struct {
	Lines       string // valid UTF-8; each line is its number, a tab, its text and "\n"
	First, Last int    // the lines shown; Last is zero for an empty file
	Total       int    // lines in the file; zero if more than [MaxCountedBytes] follow the page
	More        bool   // lines follow Last
	Cut         bool   // a line is shown in part
	Lossy       bool   // bytes that are not UTF-8 are shown as U+FFFD
}

// Notes say what a reader must know about the rest.
func (p Page) Notes() (notes []string) {
	switch {
	case p.Last == 0:
		return []string{"empty file"}
	case p.More && p.Total > 0:
		notes = append(notes, fmt.Sprintf("lines %d-%d of %d; continue with offset %d", p.First, p.Last, p.Total, p.Last+1))
	case p.More:
		notes = append(notes, fmt.Sprintf("lines %d-%d; continue with offset %d", p.First, p.Last, p.Last+1))
	}
	if p.Cut && p.First < p.Last {
		notes = append(notes, "long lines are cut; read one alone, with limit 1, to see more of it")
	}
	if p.Lossy {
		notes = append(notes, "not UTF-8: \ufffd stands for other bytes, which edits of the ASCII text keep")
	}
	return notes
}

// Clearing a fresh buffer would take longer than viewing a small file.
var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 64<<10) }}

// View returns a page of the file that r reads, in memory that does not grow
// with the file. It fails with a [*BinaryError] if the file is not text.
func View(r io.Reader, opts ViewOptions) (Page, error) {
	if opts.Offset < 0 || opts.Limit < 0 {
		return Page{}, errors.New("offset and limit cannot be negative; lines count from 1")
	}
	head := make([]byte, SniffBytes)
	n, err := io.ReadFull(r, head)
	if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
		return Page{}, err
	}
	if r, err = NewReader(head[:n], r); err != nil {
		return Page{}, err
	}
	in := readers.Get().(*bufio.Reader)
	in.Reset(r)
	defer func() {
		in.Reset(nil)
		readers.Put(in)
	}()

	page := Page{First: max(opts.Offset, 1)}
	skipped, err := skipLines(in, page.First-1)
	if err != nil {
		return Page{}, err
	}
	unshown, err := page.fill(in, opts)
	if err != nil {
		return Page{}, err
	}
	if page.Last == 0 && page.First > 1 {
		return Page{}, fmt.Errorf("offset %d is past the end; the file has %d lines", page.First, skipped)
	}
	rest, complete, err := countLines(in)
	page.More = unshown+rest > 0
	if complete {
		page.Total = page.Last + unshown + rest
	}
	return page, err
}

// fill adds lines until the page is full, and returns how many it read but could not show.
func (p *Page) fill(in *bufio.Reader, opts ViewOptions) (unshown int, err error) {
	budget := cmp.Or(opts.Budget, DefaultBudget)
	keep := max(budget-lineOverhead, 1)
	if opts.Limit != 1 {
		keep = min(keep, MaxLineBytes)
	}
	lines := buffers.Borrow()
	defer lines.Return()
	defer func() { p.Lines = string(lines.Bytes) }()
	label := append(strconv.AppendInt(nil, int64(p.First), 10), '\t')
	for number := p.First; opts.Limit == 0 || number-p.First < opts.Limit; number++ {
		raw, dropped, err := readLine(in, keep)
		if err != nil || len(raw)+dropped == 0 {
			return 0, err
		}
		lossy := !utf8.Valid(raw)
		if lossy {
			raw = bytes.ToValidUTF8(raw, []byte("\ufffd"))
			if len(trimEOL(raw)) > keep { // each mark takes three bytes
				short := cutRunes(raw, keep)
				raw, dropped = short, dropped+utf8.RuneCount(trimEOL(raw[len(short):]))
			}
		}
		line := trimEOL(raw)
		if need := len(line) + lineOverhead; len(lines.Bytes)+need > cap(lines.Bytes) {
			// Few steps to the full size, where append would take a dozen.
			lines.Bytes = slices.Grow(lines.Bytes, max(need, min(budget, 16*len(lines.Bytes))))
		}
		grown := append(append(lines.Bytes, label...), line...)
		if dropped > 0 {
			grown = fmt.Appendf(grown, "… [%d more bytes]", dropped)
		}
		if len(grown) >= budget && number > p.First {
			return 1, nil
		}
		lines.Bytes, p.Last, label = append(grown, '\n'), number, nextLabel(label)
		p.Cut, p.Lossy = p.Cut || dropped > 0, p.Lossy || lossy
		if opts.Plain != nil {
			if dropped > 0 {
				raw = append(line[:len(line):len(line)], '\n')
			}
			if _, err := opts.Plain.Write(raw); err != nil {
				return 0, err
			}
		}
	}
	return 0, nil
}

// nextLabel counts a number and its tab up in place. Formatting each anew takes longer than copying its line.
func nextLabel(label []byte) []byte {
	for i := len(label) - 2; i >= 0; i-- {
		if label[i]++; label[i] <= '9' {
			return label
		}
		label[i] = '0'
	}
	return slices.Insert(label, 0, '1')
}

// readLine returns the next line with its ending; or, if it is longer than keep
// bytes, its start and the size of the rest. The line lasts until the next read.
func readLine(in *bufio.Reader, keep int) (line []byte, dropped int, err error) {
	line, err = in.ReadSlice('\n')
	size := len(trimEOL(line))
	if err == bufio.ErrBufferFull {
		line = bytes.Clone(line)
		for err == bufio.ErrBufferFull {
			var more []byte
			more, err = in.ReadSlice('\n')
			size += len(trimEOL(more))
			if len(line) <= keep {
				line = append(line, more...)
			}
		}
	}
	if err != nil && err != io.EOF {
		return nil, 0, err
	}
	if size <= keep {
		return line, 0, nil
	}
	line = cutRunes(line, keep)
	return line, size - len(line), nil
}

// skipLines reads past n lines, and returns how many there were.
func skipLines(in *bufio.Reader, n int) (int, error) {
	for skipped := range n {
		line, dropped, err := readLine(in, MaxLineBytes)
		if err != nil || len(line)+dropped == 0 {
			return skipped, err
		}
	}
	return n, nil
}

// countLines counts what is left, up to [MaxCountedBytes].
func countLines(in *bufio.Reader) (lines int, complete bool, err error) {
	unfinished := 0
	for read := 0; read < MaxCountedBytes; {
		chunk, err := in.Peek(max(in.Buffered(), 1))
		if err == io.EOF {
			return lines + unfinished, true, nil
		} else if err != nil {
			return 0, false, err
		}
		lines += bytes.Count(chunk, newline)
		unfinished = 0
		if chunk[len(chunk)-1] != '\n' {
			unfinished = 1
		}
		n, _ := in.Discard(len(chunk)) // cannot fail: the bytes are buffered
		read += n
	}
	return lines + unfinished, false, nil
}

// cutRunes returns at most n bytes of b, without splitting a character.
func cutRunes(b []byte, n int) []byte {
	if len(b) <= n {
		return b
	}
	for end := n; end >= 0 && end > n-utf8.UTFMax; end-- {
		if utf8.RuneStart(b[end]) {
			return b[:end]
		}
	}
	return b[:n]
}
