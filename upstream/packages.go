package upstream

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/archive"
	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/xdg"
)

const (
	// packagesDir is where a sandbox has the one installation that it runs from.
	packagesDir = "/packages"
	// keptInstallations are there for a rollback. An older one is fetched again.
	keptInstallations = 3
	maxPackageLock    = 32 << 20
	// sitePackages matches a folder for each package in a virtualenv.
	sitePackages = "lib/*/site-packages/*.dist-info"
)

// A packageTool is an installer whose result can be pinned, by the variables that steer it.
type packageTool struct{ cache, offline, asOf string }

func (s *server) packageTool() *packageTool {
	switch installer := s.installer(); {
	case s.entry.OnHost:
	case s.usesNpm():
		return &packageTool{"npm_config_cache", "npm_config_offline", "npm_config_before"}
	case installer == "uvx" || installer == "uv":
		return &packageTool{cache: "UV_CACHE_DIR", offline: "UV_OFFLINE"} // UV_EXCLUDE_NEWER drops all that an index gives no date for
	}
	return nil
}

func (s *server) usesNpm() bool { return s.installer() == "npx" || s.installer() == "npm" }

// installation is on the host. A lock file chooses folder, so that is hashed.
func (s *server) installation(folder string) string {
	return filepath.Join(s.dir, "packages", xdg.Key(folder))
}

func (s *server) newFolder() string { return strconv.FormatInt(s.created.UnixNano(), 36) }

// planInstallation keeps an installation as it is, and has a new one of pinned packages resolve as it did then.
func (s *server) planInstallation(plan *launchPlan, tool *packageTool) (err error) {
	plan.found.Folder, plan.found.Fetched = cmp.Or(plan.pinned.Folder, s.newFolder()), cmp.Or(plan.pinned.Fetched, time.Now().UTC().Truncate(time.Second))
	dir := s.installation(plan.found.Folder)
	if err := xdg.MakePrivate(dir); err != nil {
		return err
	} else if plan.installation, err = filepath.EvalSymlinks(dir); err != nil {
		return err
	}
	plan.mounts = []container.Mount{{Path: packagesDir, Source: plan.installation, Writable: true}}
	plan.variables = []string{tool.cache + "=" + packagesDir}
	if plan.found.Packages = installed(dir); plan.found.Packages != nil {
		plan.variables = append(plan.variables, tool.offline+"=true")
	} else if plan.pinned.Packages != nil && tool.asOf != "" {
		plan.variables = append(plan.variables, tool.asOf+"="+plan.pinned.Fetched.Format(time.RFC3339))
	}
	return nil
}

// installed lists what npm or uv has put in its cache: names and versions, and from npm also hashes.
func installed(dir string) (packages []string) {
	root, err := beneath.OpenRoot(dir) // the program may have left links in it
	if err != nil {
		return nil
	}
	defer root.Close()
	locks, _ := fs.Glob(root.FS("/"), "_npx/*/package-lock.json") // fails only on a wrong pattern
	for _, name := range locks {
		var lock struct {
			Packages map[string]struct{ Version, Integrity string }
		}
		if data, _, err := root.ReadFile("/"+name, maxPackageLock); err != nil || json.Unmarshal(data, &lock) != nil {
			continue // and so it matches no pin
		}
		for place, entry := range lock.Packages {
			if _, name, ok := strings.CutLast(place, "node_modules/"); ok {
				packages = append(packages, strings.TrimSpace(name+"@"+entry.Version+" "+entry.Integrity))
			}
		}
	}
	wheels, _ := fs.Glob(root.FS("/"), "archive-v*/*/"+sitePackages)
	for _, name := range wheels {
		packages = append(packages, wheelPin(name))
	}
	slices.Sort(packages)
	return slices.Compact(packages)
}

func wheelPin(distInfo string) string {
	return strings.Replace(strings.TrimSuffix(path.Base(distInfo), ".dist-info"), "-", "==", 1)
}

// pruneInstallations removes a candidate's packages unless they were pinned, and the oldest of the others.
func (s *server) pruneInstallations() {
	entry, _, _, err := s.pinned()
	if err != nil {
		return
	}
	pinned, fetched := s.installation(entry.Program.Folder), s.installation(s.newFolder())
	if pinned != fetched && s.isCandidate() {
		_ = archive.RemoveAll(fetched) // what stays only takes room
	}
	var others []fs.FileInfo
	entries, _ := os.ReadDir(filepath.Dir(pinned)) // none, unless an installer runs it
	for _, other := range entries {
		if info, err := other.Info(); err == nil && other.Name() != filepath.Base(pinned) {
			others = append(others, info)
		}
	}
	slices.SortFunc(others, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range others[min(len(others), keptInstallations):] {
		_ = archive.RemoveAll(filepath.Join(filepath.Dir(pinned), info.Name()))
	}
}
