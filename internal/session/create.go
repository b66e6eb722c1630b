package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/history"
	"mcp-runtime/internal/image"
	"mcp-runtime/internal/xdg"
)

// An Order is a harness's request for a sandbox.
type Order struct {
	Task
	Workspace string // on the host; empty means a folder of the task's image, or without one the server's
	Workdir   string // that folder; empty means the image's working folder
	Agent     string
	Snapshot  string // to start from, in place of the workspace and the image
}

// Created is a new session, whose sandbox runs.
type Created struct {
	*Session
	Token string
}

// Create makes a session for a harness, and starts its sandbox.
func (m *Manager) Create(ctx context.Context, key call.SessionKey, order Order) (Created, error) {
	return m.create(key, order.Snapshot != "", func(fresh *stored) (err error) {
		loaded, _ := m.options.Config.Current() // the call path reports the error
		if order.Snapshot != "" {
			err = m.thaw(order.Snapshot, fresh)
		} else {
			err = m.plan(ctx, order, loaded, fresh)
		}
		if err != nil {
			return err
		}
		task := fresh.Task
		task.User, task.Env = cmp.Or(order.User, task.User), append(task.Env, order.Env...)
		task.Limits, task.Network = cmp.Or(order.Limits, task.Limits), cmp.Or(order.Network, task.Network)
		if order.Rules != nil {
			task.Rules = order.Rules
		}
		if task.User != "" && task.Image == "" {
			return errors.New("user goes with an image")
		}
		if fresh.Profile, err = m.profileFor(cmp.Or(order.Agent, fresh.Agent), loaded.Policy.Agents); err != nil {
			return err
		}
		return task.checkWithin(loaded, fresh.Agent)
	})
}

// plan fills in what a new session starts from.
func (m *Manager) plan(ctx context.Context, order Order, loaded *config.Loaded, fresh *stored) (err error) {
	task := &Task{Ref: order.Ref, Image: cmp.Or(order.Image, loaded.Sandbox.Image), InImage: order.Workspace == "" && (order.Image != "" || order.Workdir != "")}
	if fresh.Task = task; order.Image == "" {
		task.User = loaded.Sandbox.User
	}
	switch {
	case order.Workdir != "" && (order.Workspace != "" || task.Image == ""), task.InImage && order.Ref != "":
		return errors.New("give workspace and perhaps ref, for a folder of the host; or image and workdir, for a folder of the image")
	case !task.InImage:
		if fresh.Workspace, err = m.taskWorkspace(order.Workspace, loaded); err != nil || order.Image == "" {
			return err
		}
	}
	images, err := image.Open(m.options.Dirs.State)
	if err != nil {
		return err
	}
	pinned, err := m.useImage(ctx, images, fresh.Dir, task.Image, loaded.Sandbox)
	if err != nil {
		return err
	}
	fresh.Disk.ImageName, fresh.Disk.Image, fresh.Disk.Bases = task.Image, pinned.Pinned(), map[string]string{"/": pinned.Layer()}
	if task.InImage {
		fresh.Workspace, err = workdirIn(images, pinned, order.Workdir)
	}
	return err
}

func (m *Manager) taskWorkspace(dir string, loaded *config.Loaded) (string, error) {
	if dir == "" || dir == m.options.Workspace {
		return m.options.Workspace, nil
	}
	real, err := m.HostPath(dir, loaded)
	if err != nil {
		return "", err
	}
	return devenv.CheckWorkspace(real, m.options.Dirs)
}

// HostPath returns the real path of a file or folder that a harness names, if that lies under sandbox.workspaces.
func (m *Manager) HostPath(name string, loaded *config.Loaded) (string, error) {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = m.options.Dirs.Home + "/" + rest
	} else if !path.IsAbs(name) {
		name = m.options.Workspace + "/" + name
	}
	real, err := beneath.Host().Resolve(name, beneath.Lookup{})
	if err != nil {
		return "", err
	}
	for _, allowed := range loaded.Sandbox.Workspaces {
		if top, err := beneath.Host().Resolve(allowed, beneath.Lookup{}); err == nil && beneath.Contains(top, real) {
			return real, devenv.CheckTransfer(real, m.options.Dirs)
		}
	}
	return "", fmt.Errorf("%.500s is not under sandbox.workspaces; list its folder there in the server's configuration", real)
}

func workdirIn(images image.Store, pinned image.Image, wanted string) (string, error) {
	settings, err := images.Settings(pinned)
	if err != nil {
		return "", err
	}
	root, err := beneath.OpenRoot(images.Files(pinned))
	if err != nil {
		return "", err
	}
	defer root.Close()
	dir := cmp.Or(wanted, strings.TrimSuffix(settings.WorkingDir, "/"), "/workspace")
	real, err := root.Resolve(dir, beneath.Lookup{})
	if err == nil && (!path.IsAbs(dir) || !canBeWorkdir(real)) {
		err = fmt.Errorf("%.200q cannot be the workspace; give a project's folder in the image as workdir, such as /testbed", dir)
	}
	return real, err
}

func canBeWorkdir(dir string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(dir, "/"), "/")
	return dir == path.Clean("/"+dir) && dir != "/etc" && top != "" && top != "proc" && top != "dev" && top != "output"
}

// create stores the session that fill describes, and starts it. If that fails, nothing is left.
func (m *Manager) create(key call.SessionKey, continues bool, fill func(*stored) error) (Created, error) {
	m.mu.Lock()
	err := m.checkRoom(key, continues) // before any work, and again when it opens
	m.mu.Unlock()
	if err != nil {
		return Created{}, err
	}
	m.Prestart()
	place := Locate(m.options.Dirs, m.options.Workspace, key)
	fresh := stored{ID: place.ID, Name: key.Name, Caller: key.Caller, Created: time.Now().UTC(), Dir: place.Dir}
	created, release := Created{Token: fresh.newToken()}, func() {}
	if err = xdg.MakePrivate(place.Dir); err == nil {
		err = fill(&fresh)
	}
	if err == nil {
		err = fresh.write()
	}
	if err == nil {
		created.Session, release, err = m.Reach(key)
	}
	if err != nil {
		return Created{}, errors.Join(err, m.discard(place.Dir, fresh.Disk))
	}
	defer release()
	sandbox, err := created.Sandbox()
	if err != nil {
		return Created{}, errors.Join(err, m.dissolve(created.Session, false))
	}
	go sandbox.Shell.Warm()
	return created, nil
}

// Destroy ends a session and removes all that is stored of it. Its history stays if
// keepHistory says so, or the first time if it has the files of $OUTPUT_DIR, which are returned.
func (m *Manager) Destroy(key call.SessionKey, keepHistory bool) (outputs []history.Artifact, kept bool, err error) {
	if !isStored(Locate(m.options.Dirs, m.options.Workspace, key).Dir) || !m.isSandbox(key.Name) {
		return nil, false, noSandbox(key.Name)
	}
	s, release, err := m.reach(key, false) // even a full server has room for this
	if err != nil {
		return nil, false, err
	}
	defer release()
	if !s.storedDisk().Destroyed {
		s.lifecycle.Lock()
		s.endSandbox("it was destroyed")
		s.lifecycle.Unlock()
		if outputs, err = s.outputs(); err != nil {
			return nil, false, err
		}
	}
	kept = keepHistory || len(outputs) > 0
	return outputs, kept, m.dissolve(s, kept)
}

// outputs returns the last artifact of each file in $OUTPUT_DIR.
func (s *Session) outputs() (artifacts []history.Artifact, err error) {
	if isEmptyDir(s.outputDir()) {
		return nil, nil
	}
	if late, _ := s.CollectOutputs(true); len(late) > 0 { // its server was killed
		if err := s.Record(history.Record{Kind: history.Sandbox, Text: "destroyed", Artifacts: late}); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	wanted := make(map[string]bool, len(s.stored.Outputs))
	for name := range s.stored.Outputs {
		wanted[name] = true
	}
	s.mu.Unlock()
	for record, err := range history.ReadBackward(s.Dir) {
		if err != nil || len(wanted) == 0 {
			return artifacts, err
		}
		for _, artifact := range record.Artifacts {
			if wanted[artifact.Name] {
				artifacts = append(artifacts, artifact)
				delete(wanted, artifact.Name)
			}
		}
	}
	return artifacts, nil
}

// dissolve gives a session up, and leaves its history or nothing.
func (m *Manager) dissolve(s *Session, keepHistory bool) error {
	s.lifecycle.Lock()
	s.endSandbox("it was destroyed")
	s.mu.Lock()
	layered := s.stored.Disk
	s.stored.Disk, s.stored.Token, s.stored.Shell = storedDisk{Image: layered.Image, Commit: layered.Commit, Destroyed: true}, "", nil
	if s.discarded = !keepHistory; s.discarded {
		os.Remove(storedFile(s.Dir)) // while the lock is held, so that no call opens it again
	}
	s.mu.Unlock()
	s.lifecycle.Unlock()
	m.End(s, "") // which saves what is kept
	if keepHistory {
		return m.dropLayers(s.Dir, layered)
	}
	return m.discard(s.Dir, layered)
}

func (m *Manager) discard(dir string, layered storedDisk) error {
	os.Remove(storedFile(dir)) // first, so that no call finds half a session
	if len(layered.Bases) == 0 {
		return archive.RemoveAll(dir)
	}
	return errors.Join(m.dropLayers(dir, layered), archive.RemoveAll(dir))
}
