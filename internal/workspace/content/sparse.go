package content

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// blockSize is the unit in which a checksum skips zeros.
const blockSize = 4096

var (
	readBuffers = sync.Pool{New: func() any { return new([64 * blockSize]byte) }}
	zeroBlock   [blockSize]byte
)

// forEachExtent calls visit with each range of file below size that is not a hole.
func forEachExtent(file *os.File, size int64, visit func(start, end int64) error) error {
	fd := int(file.Fd())
	for offset := int64(0); offset < size; {
		start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
		if err == unix.ENXIO || err == nil && start >= size {
			return nil
		} else if err != nil {
			return os.NewSyscallError("lseek", err)
		}
		end, err := unix.Seek(fd, start, unix.SEEK_HOLE)
		if err != nil {
			return os.NewSyscallError("lseek", err)
		}
		offset = min(end, size)
		if err := visit(start, offset); err != nil {
			return err
		}
	}
	return nil
}

// copySparse replaces the content of target with the first size bytes of source, and preserves holes.
func copySparse(target, source *os.File, size int64) error {
	if err := target.Truncate(0); err != nil {
		return err
	}
	if unix.IoctlFileClone(int(target.Fd()), int(source.Fd())) == nil {
		return target.Truncate(size)
	}
	err := forEachExtent(source, size, func(start, end int64) error {
		if _, err := source.Seek(start, io.SeekStart); err != nil {
			return err
		}
		if _, err := target.Seek(start, io.SeekStart); err != nil {
			return err
		}
		_, err := io.CopyN(target, source, end-start)
		return err
	})
	if err != nil {
		return err
	}
	return target.Truncate(size)
}

// computeChecksum returns the CRC-32C of the nonzero blocks of file and their offsets.
// It does not depend on which zeros are holes, which an archive does not preserve.
func computeChecksum(file *os.File, size int64) (checksum uint32, err error) {
	table := crc32.MakeTable(crc32.Castagnoli)
	buffer := readBuffers.Get().(*[64 * blockSize]byte)
	defer readBuffers.Put(buffer)
	offsetBytes := make([]byte, 8)
	var offset int64
	addExtent := func(start, end int64) error {
		for offset = max(offset, start&^(blockSize-1)); offset < end; {
			chunk := buffer[:min(int64(len(buffer)), size-offset)]
			if _, err := file.ReadAt(chunk, offset); err != nil {
				return err
			}
			for ; len(chunk) > 0; offset += blockSize {
				block := chunk[:min(len(chunk), blockSize)]
				if !bytes.Equal(block, zeroBlock[:len(block)]) {
					binary.LittleEndian.PutUint64(offsetBytes, uint64(offset))
					checksum = crc32.Update(crc32.Update(checksum, table, offsetBytes), table, block)
				}
				chunk = chunk[len(block):]
			}
		}
		return nil
	}
	if size <= int64(len(buffer)) {
		err = addExtent(0, size)
	} else {
		err = forEachExtent(file, size, addExtent)
	}
	return checksum, err
}
