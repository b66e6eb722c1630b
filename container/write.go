package container

import (
	"log/slog"
	"os"

	"mcp-runtime/container/listener"
	"mcp-runtime/container/supervisor"
)

// These are the types of [Spec.BeforeWrite]. Package listener documents them.
type (
	Write   = listener.Write
	Thread  = listener.Thread
	Op      = listener.Op
	Verdict = listener.Verdict
)

// The operations of a [Write].
const (
	Open         = listener.Open
	Truncate     = listener.Truncate
	Chmod        = listener.Chmod
	Make         = listener.Make
	Mkdir        = listener.Mkdir
	Remove       = listener.Remove
	Rename       = listener.Rename
	Exchange     = listener.Exchange
	HardLink     = listener.HardLink
	SetAttribute = listener.SetAttribute
)

// startListener takes ownership of the seccomp listener descriptor notifications, and serves it until the sandbox exits.
func (s *Sandbox) startListener(notifications *os.File, beforeWrite func(Write) Verdict) error {
	queries, err := supervisor.NewQueryClient(s.init.queries)
	if err != nil {
		notifications.Close()
		return err
	}
	s.listener = listener.New(notifications, listener.Options{
		Root: s.root, Mounts: &s.mounts, Supervisor: queries, TreeOf: supervisor.TreeOf, BeforeWrite: beforeWrite,
	})
	s.readers.Go(func() {
		defer s.listener.Close()
		if err := s.listener.Serve(); err != nil {
			slog.Error("terminating the sandbox, whose writes would block forever", "error", err)
			s.init.kill()
		}
	})
	return nil
}

// registerMounts notifies the listener of the watched mounts and the overlays among mounts.
func (s *Sandbox) registerMounts(mounts []Mount) {
	for _, mount := range mounts {
		if mount.Watched {
			s.mounts.AddWatched(mount.Path)
		}
		if mount.Kind == Layered && len(mount.Lower) > 0 {
			s.mounts.AddLayered(mount.Path)
		}
	}
}
