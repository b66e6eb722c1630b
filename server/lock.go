package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/internal/bundle"
	"mcp-runtime/internal/call"
	projecthooks "mcp-runtime/internal/hooks"
	"mcp-runtime/internal/image"
	"mcp-runtime/internal/lockfile"
	"mcp-runtime/internal/plugin"
	"mcp-runtime/internal/session"
	"mcp-runtime/internal/skill"
)

// A PinReview compares one extension with its pin. Its texts are not safe to print as they are.
type PinReview struct {
	Kind, Name string
	Source     string // where it comes from
	Config     string // the file beside which it is pinned
	State      string // what it is now
	Diff       string // empty if it is as pinned
	Err        error  // why it cannot be pinned

	Accept func() error // pins exactly what was shown
}

// ReviewPins compares the extensions that wanted holds for with their pins. It starts the upstreams among them.
func (r *Runtime) ReviewPins(ctx context.Context, wanted func(name string) bool) (reviews []PinReview) {
	loaded, _ := r.config.Current() // New has just read it
	var servers []string
	for name := range loaded.Servers {
		if wanted(name) {
			servers = append(servers, name)
		}
	}
	if servers != nil {
		all, _ := r.upstreams.Review(ctx, servers) // fails only on an unknown name
		for _, u := range all {
			reviews = append(reviews, PinReview{"upstream", u.Name, u.Source, loaded.Servers[u.Name].File, u.State, u.Diff, u.Err, u.Accept})
		}
	}
	if set := r.plugins.For(loaded); set != nil {
		for _, p := range set.Plugins {
			if review := (PinReview{Kind: "plugin", Name: p.Name, Config: p.Entry.File, Err: cmp.Or(p.Unusable, p.Withheld)}); wanted(p.Name) {
				reviews = append(reviews, r.reviewFolder(plugin.LockSection, review, p.Bundle, p.Pinned, p.Pin))
			}
		}
	}
	for _, s := range r.options.Skills().All() {
		review := PinReview{Kind: "skill", Name: s.Name, Config: r.options.ConfigOptions().FileFor(s.InProject), Err: s.Unusable}
		shadowed := slices.ContainsFunc(reviews, func(other PinReview) bool {
			return other.Kind == review.Kind && other.Name == s.Name && other.Config == review.Config
		})
		// A repository's untrusted or broken skills are no fault of the user's.
		if wanted(s.Name) && !shadowed && s.Withheld == nil && (s.Unusable == nil || !s.InProject) {
			reviews = append(reviews, r.reviewFolder(skill.LockSection, review, s.Bundle, s.Pinned, s.Pin))
		}
	}
	if name := loaded.Sandbox.Image; name != "" && !strings.Contains(name, "@") && wanted(name) {
		reviews = append(reviews, r.reviewImage(ctx, name, loaded.Sandbox.ImageFile))
	}
	return reviews
}

func (r *Runtime) reviewImage(ctx context.Context, name, configFile string) PinReview {
	var found image.Review
	store, err := image.Open(r.options.Dirs.State)
	if err == nil {
		found, err = store.Review(ctx, name, lockfile.Beside(configFile))
	}
	review := PinReview{Kind: "image", Name: name, Source: found.Now.Pinned(), Config: configFile, State: found.Now.Digest, Err: err, Accept: found.Accept}
	if found.Pinned != found.Now.Digest {
		review.Diff = "it was " + cmp.Or(found.Pinned, "not pinned")
	}
	return review
}

func (r *Runtime) reviewFolder(section string, review PinReview, folder bundle.Bundle, pinned, now bundle.Pin) PinReview {
	review.Source, review.State = folder.Dir, now.String()
	if now.Source != "" {
		review.Source += ", published at " + now.Source
	}
	if review.Err != nil {
		review.Err = fmt.Errorf("the %s %s: %w", review.Kind, review.Name, review.Err)
	} else if pinned.Hash == "" {
		review.Diff = fmt.Sprintf("it is not pinned yet, and has %d files\n", len(folder.Files))
	} else if pinned != now {
		old, _ := bundle.Read(bundle.Kept(r.options.Dirs, pinned.Hash), nil) // without a copy, all of it shows as new
		review.Diff = fmt.Sprintf("it was %v\n%s", pinned, folder.Diff(old))
	}
	review.Accept = func() error {
		_, err := folder.Keep(r.options.Dirs) // for the next difference, and for a rollback
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(review.Config), 0o755)); err != nil {
			return err
		}
		return lockfile.Update(lockfile.Beside(review.Config), func(file *lockfile.File) error { return file.Set(section, review.Name, now) })
	}
	return review
}

// TryOut runs the project's checks and tests through the gate, in a session that leaves no trace.
func (r *Runtime) TryOut(ctx context.Context, report func(step, outcome string)) error {
	// The first and the last only pass the plugins, which tell at a call what has gone wrong since the one before.
	steps := []call.Request{{Tool: "session_status"}, {Tool: "hooks_check"}, {Tool: "hooks_test", Arguments: []byte(`{"scope":"all"}`)}, {Tool: "session_status"}}
	return r.sessions.Temporary(session.Profile{Mode: session.Staged}, func(s *session.Session) error {
		for _, step := range steps {
			result := r.callIn(ctx, s, step)
			switch failed := slices.ContainsFunc(result.Tests, func(run call.TestRun) bool { return run.ExitCode != 0 }); {
			case errors.Is(result.Cause(), projecthooks.ErrNoCommand):
				report(step.Tool, "the project has none")
			case failed || result.IsError:
				return fmt.Errorf("%s failed:\n%s", step.Tool, result.FullText())
			case result.Tests != nil:
				report(step.Tool, "passed")
			}
		}
		return nil
	})
}
