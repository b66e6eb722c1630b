package session

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"mcp-runtime/internal/call"
	"mcp-runtime/internal/config"
	"mcp-runtime/internal/hostfile"
	"mcp-runtime/internal/xdg"
	"mcp-runtime/policy"
)

// approvalsVersion is the format of a workspace's approvals.json.
const approvalsVersion = 1

// projectApprovals are kept in the user's state, where no command can add to them.
type projectApprovals struct {
	Version int           `json:"version"`
	Rules   []policy.Rule `json:"rules"`
}

// remembered is the session's and the project's approvals, compiled.
type remembered struct {
	set     *policy.RuleSet
	current bool
	project hostfile.Stamp
}

// ApprovalsFile holds the rules that were approved for a whole project.
func ApprovalsFile(dirs xdg.Dirs, workspace string) string {
	return filepath.Join(WorkspaceDir(dirs, workspace), "approvals.json")
}

// ProjectApprovals reads an [ApprovalsFile].
func ProjectApprovals(file string) ([]policy.Rule, error) {
	var approvals projectApprovals
	data, err := os.ReadFile(file)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &approvals)
	}
	if err == nil && approvals.Version > approvalsVersion {
		err = errors.New("it was written by a later release")
	}
	if err != nil {
		return nil, fmt.Errorf("the remembered approvals in %s are ignored: %w", file, err)
	}
	return approvals.Rules, nil
}

// Policy returns the rules in force: loaded's, with what has been approved.
func (s *Session) Policy(loaded *config.Loaded) policy.Policy {
	version := hostfile.StampOf(s.approvalsFile)
	s.mu.Lock()
	var failure error
	if !s.rules.current || s.rules.project != version {
		project, err := ProjectApprovals(s.approvalsFile)
		set, compileErr := policy.Compile(append(project, s.stored.Allowed...))
		s.rules, failure = remembered{set, true, version}, errors.Join(err, compileErr)
	}
	rules := loaded.Policy
	rules.Remembered = s.rules.set
	s.mu.Unlock()
	s.task.restrict(&rules)
	if failure != nil {
		s.Notify("%v", failure) // without them, calls only ask again
	}
	return rules
}

// Remember keeps approved rules for [call.ForSession] or [call.ForProject].
func (s *Session) Remember(rules []policy.Rule, scope string) error {
	if _, err := policy.Compile(rules); err != nil {
		return err
	}
	if scope == call.ForProject {
		return s.rememberForProject(rules)
	}
	s.mu.Lock()
	s.stored.Allowed, s.rules.current = addRules(s.stored.Allowed, rules), false
	s.mu.Unlock()
	return s.save()
}

func (s *Session) rememberForProject(rules []policy.Rule) error {
	// Other sessions, in other processes, add to the same file.
	return hostfile.WithLock(filepath.Dir(s.approvalsFile), func() error {
		earlier, err := ProjectApprovals(s.approvalsFile)
		if err != nil {
			return err
		}
		data, err := json.MarshalIndent(projectApprovals{approvalsVersion, addRules(earlier, rules)}, "", "  ")
		if err != nil {
			return err
		}
		return hostfile.Write(s.approvalsFile, data)
	})
}

func addRules(rules, more []policy.Rule) []policy.Rule {
	for _, rule := range more {
		if !slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.String() == rule.String() }) {
			rules = append(rules, rule)
		}
	}
	return rules
}
