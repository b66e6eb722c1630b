package lockfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/xdg"
)

const keptGenerations = 20

// A Generation is a configuration file and its lock, as they once were together. Nil is a file that was absent.
type Generation struct {
	Time         time.Time
	Config, Lock []byte
}

func (g Generation) equals(other Generation) bool {
	return bytes.Equal(g.Config, other.Config) && bytes.Equal(g.Lock, other.Lock)
}

// Generations are what was accepted for one configuration file. They lie in the user's state.
type Generations struct{ config, store string }

type generationsFile struct {
	Version int
	List    []Generation // the oldest first
}

// GenerationsOf returns those of a configuration file.
func GenerationsOf(dirs xdg.Dirs, configFile string) Generations {
	return Generations{configFile, filepath.Join(dirs.State, "locks", xdg.Key(configFile)+".json")}
}

// Now returns the two files as they are.
func (g Generations) Now() (now Generation, err error) {
	now.Time = time.Now().UTC()
	for target, path := range map[*[]byte]string{&now.Config: g.config, &now.Lock: Beside(g.config)} {
		if *target, err = hostfile.Read(path, maxMiB); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return now, err
		}
	}
	return now, nil
}

func (g Generations) load() ([]Generation, error) {
	var file generationsFile
	data, err := hostfile.Read(g.store, maxMiB)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil {
		err = json.Unmarshal(data, &file)
	}
	if err != nil || file.Version > Version {
		return nil, fmt.Errorf("%s is damaged or from a later release; delete it to forget the earlier locks", g.store)
	}
	return file.List, nil
}

func (g Generations) save(list []Generation) error {
	return xdg.WriteJSON(g.store, generationsFile{Version, list[max(0, len(list)-keptGenerations):]})
}

// Remember makes the files as they are the latest generation.
func (g Generations) Remember() error {
	list, loadErr := g.load()
	now, err := g.Now()
	if err = errors.Join(loadErr, err); err != nil || len(list) > 0 && list[len(list)-1].equals(now) {
		return err
	}
	if len(list) > 0 && bytes.Equal(list[len(list)-1].Lock, now.Lock) {
		list = list[:len(list)-1] // only the last configuration that went with a lock is worth going back to
	}
	return g.save(append(list, now))
}

// Previous returns what a rollback would restore: the latest generation that differs from the files.
func (g Generations) Previous() (Generation, error) {
	list, loadErr := g.load()
	now, err := g.Now()
	if err = errors.Join(loadErr, err); err != nil {
		return Generation{}, err
	}
	for i := len(list) - 1; i >= 0; i-- {
		if !list[i].equals(now) {
			return list[i], nil
		}
	}
	return Generation{}, fmt.Errorf("no earlier state of %s and its lock is known; `mcp-runtime lock` records one each time", g.config)
}

// Restore puts back a generation and forgets the later ones. It returns the folder that has the files which it replaced.
// If it is cut short, a second rollback completes it.
func (g Generations) Restore(to Generation) (replaced string, err error) {
	list, loadErr := g.load()
	now, err := g.Now()
	if err = errors.Join(loadErr, err); err != nil {
		return "", err
	}
	if replaced, err = os.MkdirTemp(filepath.Dir(g.store), "replaced-"); err != nil {
		return "", err
	}
	for len(list) > 0 && !list[len(list)-1].equals(to) {
		list = list[:len(list)-1]
	}
	if err := errors.Join(put(filepath.Join(replaced, filepath.Base(g.config)), now.Config), put(filepath.Join(replaced, "lock.json"), now.Lock)); err != nil {
		return "", err
	} else if err := g.save(list); err != nil {
		return "", err
	}
	// The lock first: in between, what the newer configuration names is only disabled.
	if err := put(Beside(g.config), to.Lock); err != nil {
		return "", err
	} else if err := put(g.config, to.Config); err != nil {
		return "", errors.Join(err, put(Beside(g.config), now.Lock))
	}
	return replaced, nil
}

// put keeps a file's mode, and a link into a dotfiles repository.
func put(path string, data []byte) error {
	if data == nil {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	path = hostfile.Target(path)
	old, statErr := os.Stat(path)
	if err := hostfile.Write(path, data); err != nil || statErr != nil {
		return err
	}
	return os.Chmod(path, old.Mode().Perm())
}
