package upstream

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/xdg"
)

// lockSection is where lock.json has an entry for each upstream.
const lockSection = "mcpServers"

type pinEntry struct {
	Program programPin   `json:"program,omitzero"`
	Tools   []definition `json:"tools"`
}

// A pinStore spares many upstreams that start together from each reading and writing the whole lock file.
type pinStore struct {
	queueMu sync.Mutex // guards queue
	queue   map[*server][]definition

	mu    sync.Mutex // guards the rest
	files map[string]cachedLock
}

type cachedLock struct {
	lockfile.File
	stamp hostfile.Stamp
	err   error
}

func (p *pinStore) read(path string) cachedLock {
	p.mu.Lock()
	defer p.mu.Unlock()
	cached, known := p.files[path]
	if now := hostfile.StampOf(path); !known || cached.stamp != now {
		cached.stamp = now
		cached.File, cached.err = lockfile.Read(path)
		if p.files == nil {
			p.files = map[string]cachedLock{}
		}
		p.files[path] = cached
	}
	return cached
}

// pinFirst pins what s offers, unless it has pins by now, along with whatever else is waiting.
func (p *pinStore) pinFirst(s *server, tools []definition) error {
	p.queueMu.Lock()
	if p.queue == nil {
		p.queue = map[*server][]definition{}
	}
	p.queue[s] = tools
	p.queueMu.Unlock()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.queueMu.Lock()
	_, waiting := p.queue[s]
	p.queueMu.Unlock()
	if !waiting {
		return nil
	}
	var written []*server
	err := lockfile.Update(s.lockPath(), func(file *lockfile.File) (err error) {
		p.queueMu.Lock()
		defer p.queueMu.Unlock()
		for other, tools := range p.queue {
			if other.lockPath() != s.lockPath() {
				continue
			}
			if written = append(written, other); file.Pins[lockSection][other.name] == nil {
				err = errors.Join(err, file.Set(lockSection, other.name, pinEntry{other.firstProgram(), tools}))
			}
		}
		return err
	})
	if err == nil && !s.isCandidate() {
		_ = lockfile.GenerationsOf(s.hub.options.Dirs, s.entry.File).Remember() // only a rollback would miss it
	}
	p.queueMu.Lock()
	defer p.queueMu.Unlock()
	for _, other := range written {
		if err == nil {
			delete(p.queue, other)
		}
	}
	return err
}

func (s *server) lockPath() string { return lockfile.Beside(s.entry.File) }

// sparePath holds the pins where the configuration's folder cannot be written.
func (s *server) sparePath() string { return filepath.Join(s.dir, "lock.json") }

func (s *server) lockStamp() hostfile.Stamp {
	if spare := hostfile.StampOf(s.sparePath()); spare.Exists() {
		return spare
	}
	return hostfile.StampOf(s.lockPath())
}

// pinned returns the upstream's pins, whether it has any, and the state of the file that they came from.
func (s *server) pinned() (entry pinEntry, found bool, at hostfile.Stamp, err error) {
	at = s.lockStamp()
	for _, path := range []string{s.sparePath(), s.lockPath()} {
		file := s.hub.pins.read(path)
		if file.err != nil {
			return entry, false, at, file.err
		}
		if found, err = file.Get(lockSection, s.name, &entry); found {
			break
		}
	}
	return entry, found, at, err
}

// writePins replaces the pins with what change makes of them.
func (s *server) writePins(change func(*pinEntry)) error {
	update := func(file *lockfile.File) error {
		var entry pinEntry
		if _, err := file.Get(lockSection, s.name, &entry); err != nil {
			return err
		}
		change(&entry)
		return file.Set(lockSection, s.name, entry)
	}
	if !hostfile.StampOf(s.sparePath()).Exists() {
		if err := lockfile.Update(s.lockPath(), update); !errors.Is(err, os.ErrPermission) && !errors.Is(err, syscall.EROFS) {
			return err
		}
	}
	if err := xdg.MakePrivate(s.dir); err != nil {
		return err
	}
	return lockfile.Update(s.sparePath(), update)
}

func unpinned(tools, pins []definition) (known, fresh []definition) {
	hashes := map[string]bool{}
	for _, pin := range pins {
		hashes[pin.Hash] = true
	}
	for _, tool := range tools {
		if hashes[tool.Hash] {
			known = append(known, tool)
		} else {
			fresh = append(fresh, tool)
		}
	}
	return known, fresh
}

// comparePins sorts what is offered into tools and held, pinning it all on first use. It needs s.refreshing.
func (s *server) comparePins() {
	offered := s.currentOffer().offered
	if s.entry.Plugin != nil { // the pin of its folder covers its tools
		s.changeOffer(func(o *offer) { o.live, o.tools = true, offered })
		return
	}
	pins, found, at, err := s.pinned()
	if program := s.firstProgram(); err == nil && (!found || pins.Program.lines() == nil && program.lines() != nil) {
		if found {
			err = s.writePins(func(entry *pinEntry) { entry.Program = program })
		} else if s.hub.pins.pinFirst(s, offered) != nil {
			err = s.writePins(func(entry *pinEntry) { *entry = pinEntry{program, offered} })
		}
		if err == nil {
			pins, _, at, err = s.pinned()
		}
	}
	tools, held := unpinned(offered, pins.Tools)
	s.changeOffer(func(o *offer) {
		o.live, o.tools, o.held, o.lock = true, tools, held, at
		if o.report("pins"); err != nil {
			o.report("pins", err.Error())
		}
	})
	s.recordOffer()
	// A copy that `lock` starts may not show what this one came to offer.
	if len(held) > 0 {
		_ = xdg.WriteJSONUnsynced(s.heldPath(), heldTools{lockfile.Version, held}) // without it they only stay held
	}
}

type heldTools struct {
	Version int          `json:"version"`
	Tools   []definition `json:"tools"`
}

func (s *server) heldPath() string { return filepath.Join(s.dir, "held.json") }

// noticeLock lets in the tools that `lock` has accepted since.
func (s *server) noticeLock() {
	s.followProgramPin()
	if o := s.currentOffer(); len(o.held) > 0 && o.lock != s.lockStamp() && s.refreshing.TryLock() {
		defer s.refreshing.Unlock()
		s.comparePins()
		s.hub.changed(toolsChanged)
	}
}

// offerPinned lists the pinned tools of an upstream that is still starting.
func (s *server) offerPinned() {
	if o := s.currentOffer(); o.live || o.tools != nil {
		return
	}
	if state, _ := s.primary.state(); state != "starting" {
		return
	}
	pins, _, _, _ := s.pinned()
	var texts [][]byte
	for _, pin := range pins.Tools {
		texts = append(texts, pin.JSON)
	}
	tools, _ := checkTools(texts)
	s.changeOffer(func(o *offer) {
		if !o.live {
			o.tools = tools
		}
	})
	s.hub.changed()
}

// withdrawPinned undoes offerPinned when the start has failed.
func (s *server) withdrawPinned() {
	if o := s.currentOffer(); !o.live && o.tools != nil {
		s.changeOffer(func(o *offer) { o.tools = nil })
		s.hub.changed(toolsChanged)
	}
}
