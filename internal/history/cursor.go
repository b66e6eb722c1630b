package history

import (
	"bufio"
	"errors"
	"io"
	"iter"
	"os"
)

// A Cursor reads a history that another process may still be writing.
type Cursor struct {
	Dir    string
	Offset int64 // just after the last record that was yielded
}

// Rest yields the records that have been added. One that is half written waits for the next time.
func (c *Cursor) Rest() iter.Seq2[Record, error] {
	return records(c.Dir, nil, func(file *os.File, yield func([]byte) bool) error {
		reader := bufio.NewReader(io.NewSectionReader(file, c.Offset, 1<<62))
		for {
			line, err := reader.ReadBytes('\n')
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if c.Offset += int64(len(line)); !yield(line) {
				return nil
			}
		}
	})
}
