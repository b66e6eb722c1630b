package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"mcp-runtime/internal/xdg"
)

const memoryVersion = 1

// memory is the format of Options.Memory.
type memory struct {
	Version   int      `json:"version"`
	Untracked []string `json:"untracked"`
}

func (g *Guard) rememberUntracked(path string) {
	if !g.untracked[path] {
		g.untracked[path], g.unsaved = true, true
	}
}

// recall adds what is stored. Taking an unreadable file for an empty one would uncover secrets.
func (g *Guard) recall() error {
	var stored memory
	data, err := os.ReadFile(g.options.Memory)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("the list of untracked secrets cannot be read, so nothing ran: %w", err)
	} else if json.Unmarshal(data, &stored) != nil || stored.Version != memoryVersion {
		return fmt.Errorf("%s is damaged or from another release, so nothing ran; delete it to forget which secrets were once untracked", g.options.Memory)
	}
	for _, path := range stored.Untracked {
		g.untracked[path] = true
	}
	return nil
}

func (g *Guard) saveMemory() error {
	if !g.unsaved || g.options.Memory == "" {
		return nil
	}
	err := g.recall() // other sessions add to it too
	if err == nil {
		err = xdg.WriteJSON(g.options.Memory, memory{memoryVersion, slices.Sorted(maps.Keys(g.untracked))})
	}
	g.unsaved = err != nil
	return err
}
