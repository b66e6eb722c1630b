package gitrepo

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// DigestIndex returns a hash of what an index file stages: each entry's path, mode, object and flags.
// It omits the cached stat data, which any `git status` rewrites. It returns "" for a split
// index, whose entries are partly in another file, and for data that is not an index.
func DigestIndex(data []byte) string {
	for _, hashSize := range []int{sha1.Size, sha256.Size} {
		staged := make([]byte, 0, len(data))
		extensions, isComplete := scanIndex(data, hashSize, func(entry indexEntry) {
			staged = append(staged, entry.stat[24:28]...) // the mode
			staged = append(append(append(staged, entry.idAndFlags...), entry.path...), 0)
		})
		if isComplete && hasOnlyOptionalExtensions(extensions, hashSize) {
			sum := sha256.Sum256(staged)
			return hex.EncodeToString(sum[:])
		}
	}
	return ""
}

// hasOnlyOptionalExtensions reports whether data is a list of extensions that leave the entries as they are, then the checksum.
func hasOnlyOptionalExtensions(data []byte, hashSize int) bool {
	const headerSize = 8
	for len(data) >= headerSize+hashSize && !bytes.HasPrefix(data, []byte("link")) {
		data = data[min(uint64(len(data)), headerSize+uint64(binary.BigEndian.Uint32(data[4:]))):]
	}
	return len(data) == hashSize
}
