// Package skill finds folders in the Agent Skills format. A skill is text and
// files: of its front matter only the description and version are read, so it can grant nothing.
package skill

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v4"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/bundle"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/printable"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
)

const (
	// MainFile makes a folder a skill.
	MainFile = "SKILL.md"
	// LockSection is where lock.json has the skills.
	LockSection = "skills"
	// MaxSkills is the most that are offered.
	MaxSkills = 500

	maxMainBytes   = 1 << 20
	maxDescription = 1024 // characters, as the format has it
)

// A Skill is a folder as it was when it was read.
type Skill struct {
	bundle.Bundle
	Name        string // its folder's
	Description string
	Body        string     // MainFile without its front matter
	Pin         bundle.Pin // what it is now
	Pinned      bundle.Pin // zero if the lock file has none
	LockFile    string
	InProject   bool

	Unusable error // it cannot be read
	Withheld error // it is not trusted
	Mismatch error // it is not what was pinned
}

// Problem says why the skill is disabled, or is nil.
func (s Skill) Problem() error { return cmp.Or(s.Unusable, s.Withheld, s.Mismatch) }

// Version is the one that it states, or else the start of its hash.
func (s Skill) Version() string { return cmp.Or(s.Pin.Version, s.Pin.Hash[:min(len(s.Pin.Hash), 12)]) }

// A Library is the places where one user's and one project's skills are.
type Library struct {
	Dirs   xdg.Dirs
	Config config.Options
}

type shelf struct {
	dir       string
	inProject bool
}

// shelves are in the order in which they win a name.
func (l Library) shelves() (shelves []shelf) {
	for _, dir := range []string{".mcp-runtime/skills", ".agents/skills", ".claude/skills", ".opencode/skills", ".opencode/skill"} {
		shelves = append(shelves, shelf{filepath.Join(l.Config.Workspace, dir), true})
	}
	opencode := filepath.Join(filepath.Dir(l.Dirs.Config), "opencode")
	for _, dir := range []string{l.Dirs.Config + "/skills", l.Dirs.Home + "/.agents/skills", l.Dirs.Home + "/.claude/skills", opencode + "/skills", opencode + "/skill"} {
		shelves = append(shelves, shelf{dir, false})
	}
	return shelves
}

// MayHaveAny is far cheaper than a list.
func (l Library) MayHaveAny() bool {
	return slices.ContainsFunc(l.shelves(), func(s shelf) bool {
		_, err := os.Stat(s.dir)
		return err == nil
	})
}

// All returns every skill, also those that are disabled.
func (l Library) All() []Skill { return l.find(func(string) bool { return true }) }

// Usable returns the skills that can be loaded, by name.
func (l Library) Usable() []Skill {
	skills := slices.DeleteFunc(l.All(), func(s Skill) bool { return s.Problem() != nil })
	slices.SortStableFunc(skills, func(a, b Skill) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(skills, func(a, b Skill) bool { return a.Name == b.Name })
}

// Find returns a skill that can be loaded, or says why there is none.
func (l Library) Find(name string) (Skill, error) {
	named := l.find(func(other string) bool { return other == name })
	if i := slices.IndexFunc(named, func(s Skill) bool { return s.Problem() == nil }); i >= 0 {
		return named[i], nil
	} else if len(named) > 0 {
		return Skill{}, fmt.Errorf("the skill %s is disabled: %w", name, named[0].Problem())
	}
	var names []string
	for _, s := range l.Usable() {
		names = append(names, s.Name)
	}
	return Skill{}, fmt.Errorf("there is no skill %.80q; there are: %s", name, cmp.Or(strings.Join(names, ", "), "none"))
}

func (l Library) find(wanted func(name string) bool) (skills []Skill) {
	trusted := sync.OnceValue(l.Config.TrustedFolders)
	for _, shelf := range l.shelves() {
		entries, _ := os.ReadDir(shelf.dir) // most do not exist
		count := 0
		lock := sync.OnceValues(func() (lockfile.File, error) {
			return lockfile.Read(lockfile.Beside(l.Config.FileFor(shelf.inProject)))
		})
		for _, entry := range entries {
			dir := filepath.Join(shelf.dir, entry.Name())
			if !wanted(entry.Name()) {
				continue
			} else if _, err := os.Lstat(filepath.Join(dir, MainFile)); err != nil {
				continue
			}
			s := Skill{Name: entry.Name(), InProject: shelf.inProject}
			if count++; count > MaxSkills {
				s.Dir, s.Unusable = dir, fmt.Errorf("%s has more than %d skills; remove some", shelf.dir, MaxSkills)
				skills = append(skills, s)
				break
			}
			if s.Unusable = l.read(&s, dir); s.Unusable == nil {
				s.admit(trusted, lock)
			}
			// Projects link one shelf to another, for several clients.
			if !slices.ContainsFunc(skills, func(other Skill) bool { return other.Dir == s.Dir && other.Name == s.Name }) {
				skills = append(skills, s)
			}
		}
	}
	return skills
}

func (l Library) read(s *Skill, dir string) error {
	s.Dir, s.LockFile = dir, lockfile.Beside(l.Config.FileFor(s.InProject))
	real, err := filepath.EvalSymlinks(dir)
	switch {
	case err != nil:
		return err
	case !config.IsName(s.Name):
		return errors.New("its folder's name " + config.NameRule)
	case s.InProject && !beneath.Contains(l.Config.Workspace, real):
		return errors.New("it is a link that leads out of the project; copy it in, or put it among your own skills")
	}
	if s.Bundle, err = bundle.Read(real, policy.LooksSecret); err != nil {
		return err
	}
	if slices.ContainsFunc(s.Files, func(f bundle.File) bool { return f.Name == MainFile && f.Kind == bundle.Link }) {
		return errors.New(MainFile + " is a link; link the whole folder instead")
	}
	text, err := s.ReadFile(MainFile, maxMainBytes)
	if err != nil {
		return err
	}
	s.Pin.Hash = s.Hash()
	s.Description, s.Pin.Version, s.Body, err = parse(text)
	return err
}

func (s *Skill) admit(trusted func() config.TrustedFolders, lock func() (lockfile.File, error)) {
	if s.InProject && !trusted().Has(s.Dir, s.Pin.Hash) {
		s.Withheld = config.ErrUntrusted
	}
	file, err := lock()
	if err == nil {
		_, err = file.Get(LockSection, s.Name, &s.Pinned)
	}
	s.Unusable, s.Mismatch = err, s.Pinned.Admits(s.Pin, s.LockFile)
}

func parse(text []byte) (description, version, body string, err error) {
	front, body, err := config.SplitFrontMatter(text)
	if err != nil {
		return "", "", "", fmt.Errorf("%s: %w", MainFile, err)
	}
	var fields struct {
		Description, Version string
		Metadata             struct{ Version string }
	}
	if yaml.Unmarshal([]byte(front), &fields) != nil {
		// Clients accept an unquoted ": " in a description, so published skills have them.
		for line := range strings.Lines(front) {
			if value, ok := strings.CutPrefix(line, "description:"); ok {
				fields.Description = cmp.Or(fields.Description, value)
			} else if value, ok := strings.CutPrefix(strings.TrimSpace(line), "version:"); ok {
				fields.Version = cmp.Or(fields.Version, strings.Trim(strings.TrimSpace(value), `"'`))
			}
		}
	}
	if description = oneLine(fields.Description, maxDescription); description == "" {
		return "", "", "", errors.New(MainFile + " needs a `description:` between two --- lines at its start")
	}
	return description, oneLine(cmp.Or(fields.Version, fields.Metadata.Version), 64), body, nil
}

func oneLine(text string, characters int) string {
	return fmt.Sprintf("%.*s", characters, printable.Line(strings.Join(strings.Fields(text), " ")))
}
