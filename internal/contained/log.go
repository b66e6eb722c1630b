package contained

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"mcp-runtime/internal/xdg"
)

const (
	// MaxLogBytes is the size at which a log starts again.
	MaxLogBytes = 1 << 20
	// A longer line is left out whole: cutting it could cut a secret in two.
	maxLogLine = 16 << 10
	tailLines  = 12
	tailWidth  = 400
)

// A Log keeps what a program says, in a file of bounded size. Writing never
// fails, so that a full disk does not stop the program. It is safe for concurrent use.
type Log struct {
	Path  string              // empty keeps only the tail
	Clean func(string) string // applied to each line; nil leaves them

	mu       sync.Mutex // guards the rest
	partial  []byte
	skipping bool // the rest of a line that is too long
	tail     []string
}

func (l *Log) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var whole []byte
	for line := range bytes.Lines(data) {
		if l.skipping = l.skipping || len(l.partial)+len(line) > maxLogLine; !l.skipping {
			l.partial = append(l.partial, line...)
		}
		if line[len(line)-1] == '\n' {
			whole = append(whole, l.endLine()...)
		}
	}
	l.store(whole)
	return len(data), nil
}

func (l *Log) endLine() string {
	line := strings.TrimRight(string(l.partial), "\r\n")
	if l.skipping {
		line = "[a very long line is left out]"
	} else if l.Clean != nil {
		line = l.Clean(line)
	}
	l.partial, l.skipping = l.partial[:0], false
	if strings.TrimSpace(line) != "" {
		l.tail = append(l.tail[max(0, len(l.tail)-tailLines+1):], strings.ToValidUTF8(line[:min(len(line), tailWidth)], ""))
	}
	return line + "\n"
}

// store opens the file each time, because other processes add to it and start it again.
func (l *Log) store(lines []byte) {
	if len(lines) == 0 || l.Path == "" || os.MkdirAll(filepath.Dir(l.Path), 0o700) != nil {
		return
	}
	file, err := xdg.Open(l.Path, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Size()+int64(len(lines)) > MaxLogBytes {
		_ = file.Truncate(0)
	}
	_, _ = file.Write(lines[max(0, len(lines)-MaxLogBytes):])
}

// TakeTail returns the last few lines since it was last called. It is for when the program has ended.
func (l *Log) TakeTail() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.partial) > 0 || l.skipping {
		l.store([]byte(l.endLine()))
	}
	tail := strings.Join(l.tail, "\n")
	l.tail = nil
	return tail
}
