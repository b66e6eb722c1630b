package patch

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Git's base 85 differs from encoding/ascii85 in its digits, padding and runs of zeros.
const (
	base85Digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	lengthDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" // a line's length, from 1
	noBlob       = "0000000000000000000000000000000000000000"
)

var errBadBinary = errors.New("the binary data is damaged; make the patch again with git diff --binary")

type binaryContent struct {
	oldID string // git's name for the contents that data replaces
	data  []byte
}

func (b *binaryContent) apply(old []byte) ([]byte, error) {
	if b.oldID != noBlob && b.oldID != blobID(&File{Data: old}) {
		return nil, errors.New("the binary patch was made for other contents; make it again")
	}
	return b.data, nil
}

func blobID(file *File) string {
	if file == nil {
		return noBlob
	}
	hash := sha1.New()
	hash.Write(fmt.Appendf(nil, "blob %d\x00", len(file.Data)))
	hash.Write(file.Data)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// binary reads the first block after "GIT binary patch". The second only reverses it.
func (p *parser) binary(s *step, oldID string) error {
	if p.at++; !p.startsWith(p.at, "literal ") {
		return errors.New("binary deltas are not supported; run git apply on this patch")
	}
	var packed []byte
	for p.at++; !p.done() && p.lines[p.at] != ""; p.at++ {
		line := p.lines[p.at]
		size := strings.IndexByte(lengthDigits, line[0]) + 1
		if size == 0 || len(line)-1 != (size+3)/4*5 {
			return errBadBinary
		}
		end := len(packed) + size
		for group := range slices.Chunk([]byte(line[1:]), 5) {
			var word uint32
			for _, digit := range group {
				word = word*85 + uint32(strings.IndexByte(base85Digits, digit)) // zlib's checksum catches a bad one
			}
			packed = binary.BigEndian.AppendUint32(packed, word)
		}
		packed = packed[:end]
	}
	r, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return errBadBinary
	}
	data, err := io.ReadAll(io.LimitReader(r, int64(MaxBytes-p.unpacked)+1))
	if err != nil {
		return errBadBinary
	}
	if p.unpacked += len(data); p.unpacked > MaxBytes {
		return fmt.Errorf("the binary files are over %d MiB; run git apply on this patch", MaxBytes>>20)
	}
	s.binary = &binaryContent{oldID, data}
	return nil
}

func appendLiteral(out, data []byte) []byte {
	// Neither the level nor a write to memory can fail.
	var packed bytes.Buffer
	w, _ := zlib.NewWriterLevel(&packed, zlib.BestSpeed)
	_, _ = w.Write(data)
	_ = w.Close()

	out = fmt.Appendf(out, "literal %d\n", len(data))
	for line := range slices.Chunk(packed.Bytes(), len(lengthDigits)) {
		out = append(out, lengthDigits[len(line)-1])
		for group := range slices.Chunk(line, 4) {
			var padded [4]byte
			copy(padded[:], group)
			var digits [5]byte
			for i, word := 4, binary.BigEndian.Uint32(padded[:]); i >= 0; i, word = i-1, word/85 {
				digits[i] = base85Digits[word%85]
			}
			out = append(out, digits[:]...)
		}
		out = append(out, '\n')
	}
	return append(out, '\n')
}
