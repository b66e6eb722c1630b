package server

import (
	"log"
	"os"
	"path/filepath"
	"runtime/debug"

	"mcp-runtime/internal/contained"
	"mcp-runtime/internal/xdg"
)

// getOwnerLogPath returns the file that all detached session owners share, since they have no stderr.
func getOwnerLogPath(dirs xdg.Dirs) string { return filepath.Join(dirs.State, "logs", "owners.log") }

// RedirectLogToFile sends this process's log, and the trace of a crash, to the owners' log file.
func RedirectLogToFile(dirs xdg.Dirs) error {
	path := getOwnerLogPath(dirs)
	log.SetOutput(&contained.Log{Path: path}) // also slog's default handler writes there
	if err := xdg.MakePrivate(filepath.Dir(path)); err != nil {
		return err
	}
	// contained.Log bounds the file by truncating it, so this descriptor stays valid.
	file, err := xdg.Open(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	return debug.SetCrashOutput(file, debug.CrashOptions{})
}
