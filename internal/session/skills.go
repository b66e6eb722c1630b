package session

import (
	"os"

	"mcp-runtime/internal/bundle"
	"mcp-runtime/internal/devenv"
)

// SkillsDir has, in a sandbox, a read-only folder for each skill that its session has loaded.
const SkillsDir = "/skills"

// ShowSkill puts a copy of a skill in the sandbox, now and after any restart.
func (s *Session) ShowSkill(name string, skill bundle.Bundle) error {
	kept, err := skill.Keep(s.manager.options.Dirs)
	if err != nil {
		return err
	}
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	s.mu.Lock()
	if s.stored.Skills == nil {
		s.stored.Skills = map[string]string{}
	}
	s.stored.Skills[name] = kept
	s.mu.Unlock()
	if b := s.sandbox; b != nil && !b.Ended() {
		b.envMu.Lock()
		defer b.envMu.Unlock()
		replaced := b.env.ShowCopy(SkillsDir+"/"+name, kept)
		if err := b.Remount(replaced, b.env.TakeMounts()); err != nil {
			b.Close() // the next call makes a new one, which has it from the start
			return err
		}
	}
	return s.save()
}

func (s *Session) showSkills(env *devenv.Env) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, kept := range s.stored.Skills {
		if _, err := os.Stat(kept); err == nil {
			env.ShowCopy(SkillsDir+"/"+name, kept)
		}
	}
}
