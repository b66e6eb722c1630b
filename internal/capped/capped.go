// Package capped takes in a stream of any length, and keeps only its start.
package capped

import "sync"

// A Buffer keeps the start of what is written to it. It is safe for concurrent use.
type Buffer struct {
	Limit int

	mu   sync.Mutex // guards the rest
	data []byte
	cut  bool
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	room := b.Limit - len(b.data)
	b.data, b.cut = append(b.data, p[:min(room, len(p))]...), b.cut || len(p) > room
	return len(p), nil
}

// Take returns what was kept, and whether there was more. What is written later is dropped.
func (b *Buffer) Take() (data []byte, cut bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	data, b.data, b.Limit = b.data, nil, 0
	return data, b.cut
}
