package e2e

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The names are few, so that operations collide. The workspace's .gitignore matches *.db and build/.
var (
	modelFileNames = []string{"a", "b", "c", "x.db", "y.db"}
	modelDirNames  = []string{"d", "e", "a", "d", "e", "node_modules", "build"}
)

const sparseFileBytes = 64 << 10

func isInGeneratedDir(name string) bool {
	return strings.Contains(name, "node_modules") || strings.Contains(name, "build")
}

func isIgnoredByGit(name string) bool { return isInGeneratedDir(name) || strings.Contains(name, ".db") }

// pickExisting returns a path of one of kinds, or a new path if the tree has none.
func (s *undoScript) pickExisting(kinds ...string) string {
	names := slices.DeleteFunc(listPaths(s.tree), func(name string) bool { return name == "." || !slices.Contains(kinds, s.tree[name].kind) })
	if len(names) == 0 {
		return s.pickChild(modelFileNames)
	}
	return pickRandom(s.random, names...)
}

// pickChild returns a path in an existing directory. The path itself may exist.
func (s *undoScript) pickChild(baseNames []string) string {
	dirs := slices.DeleteFunc(listPaths(s.tree), func(name string) bool { return s.tree[name].kind != "dir" })
	return path.Join(pickRandom(s.random, append(dirs, ".")...), pickRandom(s.random, baseNames...))
}

func (s *undoScript) createInitialTree() {
	require.NoError(s.t, s.env.runAsUser(func() error { return os.Mkdir(s.resolvePath(""), 0o755) }))
	s.tree = treeSnapshot{}
	for index := range 5 + s.random.IntN(6) {
		require.NoError(s.t, s.env.runAsUser(func() error { return s.createInitialEntry(index < 2) }))
	}
	if s.drawChance(25) {
		name := s.pickExisting("file", "dir")
		if err := os.Chmod(s.resolvePath(name), pickRandom[os.FileMode](s.random, 0o555, 0o700, 0o500)); !os.IsNotExist(err) {
			require.NoError(s.t, err)
		}
	}
	s.tree = treeSnapshot{}
	s.recordHostChanges()
}

// createInitialEntry adds only the entry's kind to s.tree.
func (s *undoScript) createInitialEntry(isDir bool) error {
	name, source := s.pickChild(modelFileNames), s.pickExisting("file")
	if isDir = isDir || s.drawChance(10); isDir {
		name = s.pickChild(modelDirNames)
	}
	if s.tree[name].kind != "" {
		return nil
	}
	location, entry := s.resolvePath(name), treeEntry{}
	defer func() { s.tree[name] = entry }()
	var err error
	switch entry.kind = "file"; {
	case isDir:
		entry.kind, err = "dir", os.Mkdir(location, 0o755)
	case s.drawChance(10):
		entry.kind = "link"
		return os.Symlink(pickRandom(s.random, "a", "b", "d"), location)
	case s.drawChance(15) && s.tree[source].kind == "file" && !isInGeneratedDir(name+source):
		return os.Link(s.resolvePath(source), location)
	default:
		prefix := userMarkerPrefix
		if isInGeneratedDir(name) {
			prefix = generatedMarkerPrefix
		}
		err = os.WriteFile(location, []byte(s.newMarker(prefix)+"\n1\n2\n3\n"+s.newMarker(prefix)+"\n"), 0o644)
		if s.drawChance(10) {
			err = errors.Join(err, os.Truncate(location, sparseFileBytes))
		}
	}
	if s.drawChance(15) {
		err = errors.Join(err, unix.Setxattr(location, "user.one", []byte("initial"), 0))
	}
	return err
}

// generateShellLine returns one or more operations. They may fail, since the model uses only their observed effect.
func (s *undoScript) generateShellLine() string {
	file, dir, entry := s.pickExisting("file"), s.pickExisting("dir"), s.pickExisting("file", "dir", "link")
	newFile, newDir, marker := s.pickChild(modelFileNames), s.pickChild(modelDirNames), "'"+s.newMarker(sessionMarkerPrefix)+"'"
	lines := []string{
		fmt.Sprintf("echo %s >%s", marker, file),
		fmt.Sprintf("echo %s >%s", marker, newFile),
		fmt.Sprintf("echo %s >>%s", marker, file),
		fmt.Sprintf("echo %s >>%s", marker, entry),
		fmt.Sprintf("echo %s 1<>%s", marker, file),
		fmt.Sprintf(": >>%s", file),
		fmt.Sprintf("echo %s >%s.tmp && mv -fT %[2]s.tmp %[2]s", marker, file),
		fmt.Sprintf("sed -i 1i%s %s", marker, file),
		fmt.Sprintf("rm -f %s", file),
		fmt.Sprintf("rm -rf %s", entry),
		fmt.Sprintf("rm -rf %s; echo %s >%[1]s", dir, marker),
		fmt.Sprintf("rm -f %s; mkdir %[1]s; echo %s >%[1]s/a", file, marker),
		fmt.Sprintf("mkdir -p %s && echo %s >%[1]s/b", newDir, marker),
		fmt.Sprintf("mv -fT %s %s", file, newFile),
		fmt.Sprintf("mv -fT %s %s", file, s.pickExisting("file", "link")),
		fmt.Sprintf("mv -fT %s %s && echo %s >>%[2]s", file, newFile, marker),
		fmt.Sprintf("mv -fT %s %s", dir, newDir),
		fmt.Sprintf("mv -fT %s %s && echo %s >>%[2]s/a", dir, newDir, marker),
		fmt.Sprintf("mv -fT %s swap && mv -fT %s %[1]s && mv -fT swap %[2]s", entry, pickRandom(s.random, file, dir)),
		fmt.Sprintf(`perl -e 'syscall(%d, %d, $ARGV[0], %[2]d, $ARGV[1], %d)' %s %s`, unix.SYS_RENAMEAT2, unix.AT_FDCWD, unix.RENAME_EXCHANGE, entry, pickRandom(s.random, file, dir)),
		fmt.Sprintf("ln -sfT %s %s", pickRandom(s.random, "a", "b", "d"), newFile),
		fmt.Sprintf("chmod %s %s", pickRandom(s.random, "755", "600", "444", "000"), file),
		fmt.Sprintf("chmod %s %s", pickRandom(s.random, "755", "700", "555", "300", "000"), dir),
		fmt.Sprintf("chmod -R %s %s", pickRandom(s.random, "a-w", "u+rwX"), pickRandom(s.random, dir, ".")),
		fmt.Sprintf(`perl -e 'syscall(%d, @ARGV, 4, 0)' %s user.%s %s`, unix.SYS_SETXATTR, entry, pickRandom(s.random, "one", "two"), fmt.Sprintf("v%03d", s.markerCount)),
		fmt.Sprintf(`perl -e 'syscall(%d, @ARGV)' %s user.one`, unix.SYS_REMOVEXATTR, entry),
		fmt.Sprintf("truncate -s +%d %s && echo %s >>%[2]s", sparseFileBytes, pickRandom(s.random, file, newFile), marker),
		fmt.Sprintf("exec 3>>%s", pickRandom(s.random, file, newFile)),
		fmt.Sprintf("echo %s >&3", marker),
	}
	if !isInGeneratedDir(file + newFile) {
		lines = append(lines, fmt.Sprintf("ln -fT %s %s", file, newFile))
	}
	return pickRandom(s.random, lines...)
}

// generateEdit returns a call of a tool that changes files.
func (s *undoScript) generateEdit() (tool string, arguments args) {
	name, marker := s.pickExisting("file"), s.newMarker(sessionMarkerPrefix)
	file, newFile := s.dir+"/"+name, s.dir+"/"+path.Join(s.pickChild(append(modelDirNames, ".", ".", ".")), pickRandom(s.random, modelFileNames...))
	firstLine, _, _ := strings.Cut(s.tree[name].text, "\n")
	update := fmt.Sprintf("@@\n-%s\n+%s\n", firstLine, marker)
	addition := fmt.Sprintf("*** Add File: %s\n+%s\n", newFile, s.newMarker(sessionMarkerPrefix))
	switch s.random.IntN(4) {
	case 0:
		return "fs_write", args{"path": pickRandom(s.random, file, newFile), "content": marker + "\n"}
	case 1:
		return "fs_edit", args{"path": file, "old_text": firstLine, "new_text": marker}
	}
	patch := pickRandom(s.random,
		"*** Delete File: "+file+"\n"+addition,
		"*** Update File: "+file+"\n"+update+addition,
		"*** Update File: "+file+"\n*** Move to: "+newFile+"\n"+update,
	)
	if strings.Contains(patch, "Move to") { // it deletes the file and creates a copy, which undo may remove by itself
		for _, marker := range s.tree[name].listMarkers() {
			s.supersededMarkers[marker] = true
		}
	}
	return "fs_patch", args{"patch": "*** Begin Patch\n" + patch + "*** End Patch\n"}
}
