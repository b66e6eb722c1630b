// Package buffers lends memory for the length of one step of a call. Fresh memory
// costs a page fault every 4 KB, which for a page of a file is most of the call.
package buffers

import "sync"

// A Buffer keeps whatever room Bytes has grown to.
type Buffer struct{ Bytes []byte }

var pool = sync.Pool{New: func() any { return new(Buffer) }}

// Borrow returns an empty buffer.
func Borrow() *Buffer { return pool.Get().(*Buffer) }

// Return ends the use of the buffer, and of every slice of it. It does nothing on nil.
func (b *Buffer) Return() {
	if b != nil {
		b.Bytes = b.Bytes[:0]
		pool.Put(b)
	}
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.Bytes = append(b.Bytes, p...)
	return len(p), nil
}
