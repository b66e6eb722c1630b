package e2e

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// hostState is what the test retains as a host program that works beside the session.
type hostState struct {
	descriptor *os.File // open for appending, or nil
}

func (h *hostState) closeDescriptor() {
	h.descriptor.Close()
	h.descriptor = nil
}

// A hostOperation is one action of the host program. It may fail, as in a read-only directory.
type hostOperation struct {
	description     string
	path            string
	marker          string
	replacesContent bool
	run             func() error
}

// generateHostWrite returns a write by path, and never one in a generated directory, whose content is regenerable.
func (s *undoScript) generateHostWrite() hostOperation {
	name := s.pickExisting("file")
	if s.drawChance(25) {
		name = s.pickChild(modelFileNames)
	}
	if isInGeneratedDir(name) {
		name = pickRandom(s.random, modelFileNames...)
	}
	location, marker := s.resolvePath(name), s.newMarker(userMarkerPrefix)
	writeMarker := func(location string, flags int) error {
		file, err := os.OpenFile(location, flags|os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o644)
		if err != nil {
			return err
		}
		_, err = file.WriteString(marker + "\n")
		return errors.Join(err, file.Close())
	}
	operation := pickRandom(s.random,
		hostOperation{description: "save in place", replacesContent: true, run: func() error { return writeMarker(location, os.O_TRUNC) }},
		hostOperation{description: "append", run: func() error { return writeMarker(location, os.O_APPEND) }},
		hostOperation{description: "save by rename", replacesContent: true, run: func() error {
			defer os.Remove(location + "~")
			if err := writeMarker(location+"~", os.O_EXCL); err != nil {
				return err
			}
			return os.Rename(location+"~", location)
		}},
	)
	operation.description, operation.path, operation.marker = fmt.Sprintf("%s %s to %s", operation.description, marker, name), name, marker
	return operation
}

// runHostOperation requires that every running command is paused. Reads need no operation, since each snapshot reads every file.
func (s *undoScript) runHostOperation() {
	// After a kill, the server cannot tell a host write from those of the commands that were running.
	if s.fault == serverKill && s.job != nil {
		return
	}
	operation := s.generateHostWrite()
	switch {
	case s.host.descriptor != nil && s.drawChance(60) && !s.isDescriptorInGeneratedDir():
		operation.description = "append " + operation.marker + " through the descriptor"
		operation.run = func() error {
			_, err := s.host.descriptor.WriteString(operation.marker + "\n")
			return err
		}
	case s.host.descriptor == nil && s.drawChance(30):
		operation.description = "open a descriptor of " + operation.path
		// inotify merges this open with the next snapshot's, unless a write separates them. The server
		// would then miss a writer of a file that a command has open, if /proc does not show that writer either.
		requiresWrite := s.job != nil || s.isCommandRunning
		operation.run = func() (err error) {
			s.host.descriptor, err = os.OpenFile(s.resolvePath(operation.path), os.O_WRONLY|os.O_APPEND|syscall.O_NOFOLLOW, 0)
			if err == nil && requiresWrite {
				_, err = s.host.descriptor.WriteString(operation.marker + "\n")
			}
			return err
		}
	}
	if s.job != nil {
		s.waitForObservation(s.job)
	}
	s.logf("host: %s (error: %v)", operation.description, s.env.runAsUser(operation.run))
	s.recordHostChanges()
}

func (s *undoScript) isDescriptorInGeneratedDir() bool {
	location, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", s.host.descriptor.Fd())) // an empty result only permits the write
	return isInGeneratedDir(location)
}
