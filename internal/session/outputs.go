package session

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"mcp-runtime/internal/history"
)

// Limits on what is taken from $OUTPUT_DIR. What is past them stays in the folder.
const (
	maxOutputFiles    = 1000
	maxOutputFileSize = 1 << 30
)

// An outputFile identifies the version of a file that became an artifact.
type outputFile struct {
	Size    int64 `json:"size"`
	ModTime int64 `json:"mtime_ns"`
}

// CollectOutputs makes artifacts of the new files in $OUTPUT_DIR. It takes changed
// ones too if settled, or else a job's growing log would be stored at every call.
func (s *Session) CollectOutputs(settled bool) (artifacts []history.Artifact, notes []string) {
	if isEmptyDir(s.outputDir()) {
		return nil, nil
	}
	// Commands write this folder, so no link in it is followed.
	root, err := os.OpenRoot(s.outputDir())
	if err != nil {
		return nil, []string{"$OUTPUT_DIR could not be read: " + err.Error()}
	}
	defer root.Close()
	seen := 0
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if seen++; seen > maxOutputFiles {
			notes = append(notes, fmt.Sprintf("only the first %d entries of $OUTPUT_DIR become artifacts; pack the rest with tar", maxOutputFiles))
			return fs.SkipAll
		}
		if err == nil && entry.Type().IsRegular() {
			var artifact *history.Artifact
			if artifact, err = s.collectOutput(root, name, settled); artifact != nil {
				artifacts = append(artifacts, *artifact)
			}
		}
		if err != nil {
			notes = append(notes, fmt.Sprintf("$OUTPUT_DIR/%s did not become an artifact: %v", name, err))
		}
		return nil
	})
	return artifacts, notes
}

func isEmptyDir(path string) bool {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	var buffer [512]byte
	n, err := syscall.Getdents(fd, buffer[:])
	_, count, _ := syscall.ParseDirent(buffer[:max(n, 0)], 1, nil)
	return err == nil && count == 0
}

func (s *Session) collectOutput(root *os.Root, name string, settled bool) (*history.Artifact, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	version := outputFile{info.Size(), info.ModTime().UnixNano()}
	s.mu.Lock()
	stored, known := s.stored.Outputs[name]
	s.mu.Unlock()
	if known && (stored == version || !settled) {
		return nil, nil
	}
	if info.Size() > maxOutputFileSize {
		return nil, fmt.Errorf("it is larger than %d bytes", maxOutputFileSize)
	}
	artifact, err := s.Blobs.Put(name, io.LimitReader(file, info.Size()))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stored.Outputs == nil {
		s.stored.Outputs = map[string]outputFile{}
	}
	s.stored.Outputs[name] = version
	return &artifact, nil
}
