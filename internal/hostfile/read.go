// Package hostfile reads, replaces, locks and stamps single files of the host, such
// as settings and the runtime's own records. It follows links, so a file that a
// sandbox can write is for package beneath instead.
package hostfile

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// ReadFlags open a file whose kind is not known. Without them a FIFO would wait for a writer, and a terminal would become ours.
const ReadFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

// Read returns a regular file of at most limitMiB.
func Read(path string, limitMiB int64) ([]byte, error) {
	file, err := os.OpenFile(path, ReadFlags, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > limitMiB<<20 {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, limitMiB)
	}
	return io.ReadAll(io.LimitReader(file, limitMiB<<20))
}
