package server

import (
	"errors"
	"fmt"
	"log/slog"

	"mcp-runtime/internal/call"
	"mcp-runtime/tools"
	"mcp-runtime/upstream"
)

// A recording is the file of --record or --replay. The zero value is none.
type recording struct {
	recorder *upstream.Recorder
	replay   *upstream.Replay
}

func (r *Runtime) openRecording() (err error) {
	if r.options.Record != "" {
		if r.recording.recorder, err = upstream.NewRecorder(r.options.Record); err != nil {
			return fmt.Errorf("--record: %w", err)
		}
	} else if r.options.Replay != "" {
		if r.recording.replay, err = upstream.OpenReplay(r.options.Replay); err != nil {
			return fmt.Errorf("--replay: %w", err)
		}
		loaded, _ := r.config.Current() // New has just read it
		for _, name := range r.recording.replay.Upstreams() {
			if _, configured := loaded.Servers[name]; !configured {
				slog.Warn("an upstream of the recording is left out, because mcpServers lacks it", "name", name)
			}
		}
	}
	return nil
}

func (r recording) close() {
	if r.recorder == nil {
		return
	}
	if err := r.recorder.Close(); err != nil {
		slog.Error(err.Error())
	}
}

// checkForwarding keeps an upstream's call from another process, which would really send it and record nothing.
func (r *Runtime) checkForwarding(request call.Request) error {
	if r.recording == (recording{}) || r.isBuiltin(tools.Unwrap(request).Tool) {
		return nil
	}
	return errors.New("another process owns this session, and would neither record nor replay the call; nothing ran. Use another session, or end that one with `mcp-runtime reset`")
}
