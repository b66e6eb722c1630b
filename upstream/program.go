package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"mcp-runtime/container"
	"mcp-runtime/internal/bundle"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/hostfile"
)

// A programPin says what an upstream runs: a file, packages, or both.
type programPin struct {
	Hash     string    `json:"sha256,omitempty"`
	Packages []string  `json:"packages,omitempty"` // sorted
	Fetched  time.Time `json:"fetched,omitzero"`
	Folder   string    `json:"folder,omitempty"` // names the installation, so that an earlier one can stay beside it
}

func (p programPin) lines() []string {
	if p.Hash != "" {
		return append([]string{"sha256 " + p.Hash}, p.Packages...)
	}
	return p.Packages
}

func (p programPin) String() string {
	return strings.TrimPrefix(strings.Join(p.lines(), "\n")+"\n", "\n")
}

func (s *server) describeProgram(p programPin) string {
	switch {
	case p.Packages != nil:
		return fmt.Sprintf(" and %d packages", len(p.Packages))
	case p.Hash != "":
		return fmt.Sprintf(" and a program (sha256 %.12s)", p.Hash)
	case s.entry.Transport == config.TransportStdio:
		return " (its program is not pinned)"
	}
	return ""
}

// admits says how now differs. The zero pin admits everything.
func (p programPin) admits(now programPin) error {
	if p.lines() == nil || slices.Equal(p.lines(), now.lines()) {
		return nil
	}
	only := func(these, others []string) string {
		these = slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(others, line) })
		return fmt.Sprintf("%.200s", cmp.Or(strings.Join(these, ", "), "nothing"))
	}
	return fmt.Errorf("it is disabled, because its program has %s where the lock file has %s; the user can review the change with `mcp-runtime lock`",
		only(now.lines(), p.lines()), only(p.lines(), now.lines()))
}

// A launchPlan is what one start of the program was checked against.
type launchPlan struct {
	pinned, found programPin
	lock          hostfile.Stamp

	// These are for an installer.
	installation string // its cache, on the host
	variables    []string
	mounts       []container.Mount
}

// fetches reports whether what runs is known only once it has started.
func (p *launchPlan) fetches() bool { return p.installation != "" && p.found.Packages == nil }

// interpreters are upgraded with the system, and say nothing about what they run.
var interpreters = []string{"python", "node", "bun", "deno", "java", "dotnet", "ruby", "perl", "php", "sh", "bash", "zsh", "env", "ssh", "docker", "podman", "nerdctl"}

// hashing lets upstreams that share a program, and start together, share its hash.
var hashing sync.Mutex

func (s *server) isCandidate() bool {
	return s.hub.options.Candidate != nil && s.hub.options.Candidate(s.name)
}

// programFile returns the command, or the script that an interpreter is to run. It is empty if neither tells what runs.
func (s *server) programFile() string {
	runner := s.installer() != "" || s.interpreter() != ""
	switch at := s.scriptArgument(); {
	case runner && at >= 0 && isRegular(s.named(s.entry.Args[at])):
		return s.named(s.entry.Args[at])
	case runner:
		return ""
	}
	return s.commandFile()
}

// interpreter returns the command's name, without a version, if it is one.
func (s *server) interpreter() string {
	if name := strings.TrimRight(filepath.Base(s.entry.Command), "0123456789."); slices.Contains(interpreters, name) {
		return name
	}
	return ""
}

func (s *server) commandFile() string {
	if strings.Contains(s.entry.Command, "/") {
		return s.named(s.entry.Command)
	}
	path, _ := exec.LookPath(s.entry.Command) // the start reports a missing one
	return path
}

// planLaunch refuses a program that is not the pinned one.
func (s *server) planLaunch() (*launchPlan, error) {
	plan := new(launchPlan)
	if s.entry.Transport != config.TransportStdio || s.entry.Plugin != nil || s.entry.Unpinned {
		return plan, nil
	}
	entry, _, at, err := s.pinned()
	plan.pinned, plan.lock = entry.Program, at
	if s.isCandidate() {
		plan.pinned = programPin{}
	}
	if s.installer() == "" {
		plan.found.Packages = s.venvPackages()
	}
	switch file, tool := s.programFile(), s.packageTool(); {
	case err != nil:
	case isRegular(file):
		hashing.Lock()
		plan.found.Hash, err = bundle.HashFile(file)
		hashing.Unlock()
	case tool != nil:
		err = s.planInstallation(plan, tool)
	}
	if err == nil && !plan.fetches() {
		err = plan.pinned.admits(plan.found)
	}
	s.plan.Store(plan)
	return plan, err
}

// confirmLaunch checks what an installer has just fetched, or explains why it could not.
func (s *server) confirmLaunch(plan *launchPlan, failure error) error {
	switch {
	case plan.installation == "":
		return failure
	case failure != nil && plan.found.Packages != nil:
		return errors.Join(failure, errors.New("it runs offline, from its pinned packages; if its entry now names others, the user can accept those with `mcp-runtime lock`"))
	case failure != nil:
		return failure
	}
	confirmed := *plan
	confirmed.found.Packages = installed(plan.installation)
	s.plan.Store(&confirmed)
	return plan.pinned.admits(confirmed.found)
}

// foundProgram is what the last start ran, or zero if that cannot be pinned.
func (s *server) foundProgram() programPin {
	if plan := s.plan.Load(); plan != nil && plan.found.lines() != nil {
		return plan.found
	}
	return programPin{}
}

// firstProgram is what first use pins. A candidate's waits for its checks.
func (s *server) firstProgram() programPin {
	if s.isCandidate() {
		return programPin{}
	}
	return s.foundProgram()
}

// followProgramPin starts the upstream anew once `lock` has pinned another program, or the one that was refused.
func (s *server) followProgramPin() {
	plan := s.plan.Load()
	if plan == nil || s.isCandidate() || plan.lock == s.lockStamp() {
		return
	}
	entry, _, at, err := s.pinned()
	seen := *plan
	if seen.lock = at; !s.plan.CompareAndSwap(plan, &seen) || err != nil {
		return
	}
	if _, failure := s.primary.state(); failure != nil || !plan.fetches() && entry.Program.admits(plan.found) != nil {
		s.mu.Lock()
		instances := append(slices.Collect(maps.Values(s.others)), s.primary)
		s.mu.Unlock()
		for _, i := range instances {
			i.restart()
		}
	}
}

func (i *instance) restart() {
	if l := i.running(); l != nil {
		l.end(errors.New("the lock file now pins another version of it"))
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.failures, i.endedAt = 0, time.Time{}
}
