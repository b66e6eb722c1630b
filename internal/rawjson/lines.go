package rawjson

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
)

// A LineReader reads messages, one a line, of any length in bounded memory.
type LineReader struct {
	in     *bufio.Reader
	limit  int
	buffer []byte
}

// NewLineReader returns a reader of lines of up to limit bytes.
func NewLineReader(in io.Reader, limit int) *LineReader {
	return &LineReader{in: bufio.NewReaderSize(in, 64<<10), limit: limit}
}

// Next returns a line without its ending, for the caller to keep. Of one that is too long it returns both ends.
func (r *LineReader) Next() (line []byte, whole bool, err error) {
	const (
		edge     = 4096
		keptRoom = 4 << 20
	)
	line, whole = r.buffer[:0], true
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		if part, err = r.in.ReadSlice('\n'); len(line)+len(part) > cap(line) {
			line = slices.Grow(line, max(len(part), min(len(line), r.limit-len(line)))) // append adds only a quarter at a time
		}
		if line = append(line, part...); len(line) > r.limit || !whole {
			line, whole = append(line[:edge], line[len(line)-edge:]...), false
		}
	}
	if cap(line) <= keptRoom {
		r.buffer, line = line, bytes.Clone(line)
	}
	return bytes.TrimRight(line, "\r\n"), whole, err
}
