package gitrepo

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
)

// An Index is what git tracks.
type Index struct {
	Files      []File // sorted by Path
	ModSeconds int64  // of the index itself
}

// A File is a tracked file, as git last saw it.
type File struct {
	Path             string // from the top of the repository
	Size, ModSeconds uint32
	Executable       bool
	id               []byte
}

// ID names the blob that git has for the file.
func (f File) ID() string { return hex.EncodeToString(f.id) }

func (x Index) search(path string) (int, bool) {
	return slices.BinarySearchFunc(x.Files, path, func(f File, path string) int { return strings.Compare(f.Path, path) })
}

// Lookup finds a tracked file.
func (x Index) Lookup(path string) (File, bool) {
	if i, found := x.search(path); found {
		return x.Files[i], true
	}
	return File{}, false
}

// Holds reports whether path, or anything beneath it, is tracked.
func (x Index) Holds(path string) bool {
	if _, found := x.search(path); found {
		return true
	}
	i, _ := x.search(path + "/")
	return i < len(x.Files) && strings.HasPrefix(x.Files[i].Path, path+"/")
}

// parseIndex returns the entries of an index file, up to the first malformed one.
func parseIndex(data []byte, hashSize int) (files []File) {
	number := binary.BigEndian.Uint32
	scanIndex(data, hashSize, func(entry indexEntry) {
		files = append(files, File{
			Path: string(entry.path), Size: number(entry.stat[36:]), ModSeconds: number(entry.stat[8:]), Executable: number(entry.stat[24:])&0o100 != 0,
			id: entry.idAndFlags[:hashSize],
		})
	})
	return files
}

// An indexEntry has the parts of one entry. path is valid only until the next entry.
type indexEntry struct{ stat, idAndFlags, path []byte }

// scanIndex reads versions 2 to 4 of gitformat-index(5), and returns the data after the entries.
func scanIndex(data []byte, hashSize int, visit func(indexEntry)) (rest []byte, isComplete bool) {
	const headerSize, statSize, extendedFlag, maxPathBytes = 12, 40, 0x4000, 4096
	if len(data) < headerSize || string(data[:4]) != "DIRC" {
		return nil, false
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	rest = data[headerSize:]
	var path []byte
	for range count {
		offset := statSize + hashSize + 2
		if len(rest) < offset+2 {
			return nil, false
		}
		if binary.BigEndian.Uint16(rest[offset-2:])&extendedFlag != 0 {
			offset += 2
		}
		idAndFlags := rest[statSize:offset]
		prefixLength := 0
		if version == 4 { // the path drops some bytes of the previous one, and appends its own
			dropped := -1
			for more := true; more && offset < len(rest) && dropped < maxPathBytes; offset++ {
				dropped, more = (dropped+1)<<7|int(rest[offset]&0x7f), rest[offset]&0x80 != 0
			}
			prefixLength = len(path) - dropped
		}
		length := bytes.IndexByte(rest[offset:], 0)
		if length < 0 || prefixLength < 0 || prefixLength > len(path) || prefixLength+length > maxPathBytes {
			return nil, false
		}
		path = append(path[:prefixLength], rest[offset:offset+length]...)
		visit(indexEntry{stat: rest[:statSize], idAndFlags: idAndFlags, path: path})
		offset += length + 1
		if version != 4 {
			offset = (offset + 7) &^ 7
		}
		rest = rest[min(offset, len(rest)):]
	}
	return rest, true
}
