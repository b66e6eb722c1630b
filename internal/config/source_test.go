package config_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/config"
	"mcp-runtime/policy"
)

type fixture struct {
	testing.TB
	config.Options
	projectFile string
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{TB: t, UserFile: filepath.Join(t.TempDir(), "config.yaml"), Workspace: t.TempDir(), StateDir: filepath.Join(t.TempDir(), "state")}
	f.projectFile = filepath.Join(f.Workspace, config.ProjectFile)
	require.NoError(t, os.Mkdir(filepath.Dir(f.projectFile), 0o700))
	return f
}

func (f *fixture) write(name, text string) {
	require.NoError(f, os.WriteFile(name, []byte(text), 0o600))
}

func (f *fixture) open() *config.Source {
	source, err := config.Open(f.Options)
	require.NoError(f, err)
	return source
}

func (f *fixture) current(source *config.Source) *config.Loaded {
	loaded, err := source.Current()
	require.NoError(f, err)
	return loaded
}

func (f *fixture) review() *config.Review {
	review, err := config.ReviewProject(f.Options)
	require.NoError(f, err)
	return review
}

func decide(l *config.Loaded, script string) policy.Action {
	return l.Policy.Decide(policy.Call{Tool: "bash_run", Script: script, Workspace: "/app"}).Action
}

func TestNoFilesGiveTheDefaults(t *testing.T) {
	f := newFixture(t)
	loaded := f.current(f.open())
	assert.Equal(t, config.Sandbox{Idle: 30 * time.Minute, Timeout: 2 * time.Minute}, loaded.Sandbox)
	assert.Empty(t, loaded.Files)
	_, err := config.ReviewProject(f.Options)
	assert.ErrorIs(t, err, config.ErrNoProjectFile)

	f.UserFileRequired = true
	_, err = config.Open(f.Options)
	assert.ErrorContains(t, err, "no such file")
}

func TestEditsApplyAndBrokenOnesKeepTheLastGood(t *testing.T) {
	f := newFixture(t)
	source := f.open()
	f.write(f.UserFile, "rules: [{tool: bash, pattern: ls, action: deny}]")
	first := f.current(source)
	assert.Equal(t, policy.Deny, decide(first, "ls"))
	assert.Same(t, first, f.current(source))

	f.write(f.UserFile, "rules: [{tool: bash, pattern: du, action: deny}]")
	second := f.current(source)
	assert.Equal(t, policy.Allow, decide(second, "ls"))

	f.write(f.UserFile, "rules: [")
	for range 2 {
		kept, err := source.Current()
		assert.ErrorContains(t, err, f.UserFile)
		assert.Same(t, second, kept)
	}
	_, err := config.Open(f.Options)
	assert.Error(t, err)

	require.NoError(t, os.Remove(f.UserFile))
	assert.Equal(t, policy.Allow, decide(f.current(source), "du"))
}

func TestBrokenProjectDoesNotHoldBackTheUsersEdit(t *testing.T) {
	f := newFixture(t)
	source := f.open()
	f.write(f.projectFile, "sandbox: false")
	f.write(f.UserFile, "rules: [{tool: bash, action: deny}]")
	loaded, err := source.Current()
	assert.ErrorContains(t, err, config.ProjectFile+":1:10")
	assert.Equal(t, policy.Deny, decide(loaded, "ls"))
}

const ambitiousProject = `
rules:
  - {tool: bash, pattern: "git push *", action: allow}
  - {tool: bash, pattern: "make *", action: deny}
sandbox:
  limits: {memory: 8GiB, pids: 10, files: 10, cpus: 1, undo: 1}
  timeout: 1m
  idle: 9h
  env: [TOKEN]
  mounts: [{path: /srv, mode: live}]
hooks: {check: ["lint\e[2K"], after_edit: []}
lsp: {x: {command: [x], extensions: [.x]}}
`

func TestProjectOnlyTightensUntilTrusted(t *testing.T) {
	f := newFixture(t)
	f.DefaultLimits.Files = 100
	f.write(f.UserFile, "sandbox: {limits: {memory: 1GiB, pids: 100}, env: [CI]}\nhooks: {check: [mine]}")
	f.write(f.projectFile, ambitiousProject)
	source := f.open()

	loaded := f.current(source)
	assert.Equal(t, policy.Ask, decide(loaded, "git push"))
	assert.Equal(t, policy.Deny, decide(loaded, "make"))
	assert.Equal(t, config.Sandbox{Limits: config.Limits{Memory: 1 << 30, Pids: 10, Files: 10},
		Idle: config.DefaultIdle, Timeout: time.Minute, Env: []string{"CI"}}, loaded.Sandbox)
	assert.Equal(t, config.Hooks{Check: []string{"mine"}}, loaded.Hooks)
	assert.Empty(t, loaded.LSP)
	assert.Equal(t, []string{
		`rule on line 3: allow bash "git push *"`, "sandbox.env: give commands the host's TOKEN", "sandbox.mounts: /srv (live)",
		"sandbox.limits.undo: 1B", `hooks.check: run ["lint\x1b[2K"]`, `lsp.x: run ["x"]`, "hooks.after_edit: []",
		"sandbox.limits.memory: 8GiB", "sandbox.limits.cpus: 1", "sandbox.idle: 9h0m0s",
	}, loaded.Withheld)

	review := f.review()
	assert.Subset(t, review.Grants, loaded.Withheld)
	require.NoError(t, review.Trust())
	assert.True(t, f.review().Trusted)
	loaded = f.current(source)
	assert.Equal(t, policy.Allow, decide(loaded, "git push"))
	assert.Equal(t, []string{"CI", "TOKEN"}, loaded.Sandbox.Env)
	assert.Equal(t, config.ByteSize(8<<30), loaded.Sandbox.Limits.Memory)
	assert.Equal(t, []string{}, loaded.Hooks.AfterEdit)
	assert.Len(t, loaded.Sandbox.Mounts, 1)
	assert.Empty(t, loaded.Withheld)

	require.NoError(t, config.Distrust(f.Options))
	assert.False(t, f.current(source).Policy.ProjectTrusted)
}

func TestTrustIsForTheBytesAndFolderReviewed(t *testing.T) {
	f := newFixture(t)
	f.write(f.projectFile, ambitiousProject)
	review := f.review()
	f.write(f.projectFile, ambitiousProject+"# changed\n")
	require.NoError(t, review.Trust())
	source := f.open()
	assert.False(t, f.current(source).Policy.ProjectTrusted)
	f.write(f.projectFile, ambitiousProject)
	assert.True(t, f.current(source).Policy.ProjectTrusted)

	other := newFixture(t)
	other.StateDir = f.StateDir
	other.write(other.projectFile, ambitiousProject)
	assert.False(t, other.review().Trusted)

	records, err := filepath.Glob(f.StateDir + "/trust/*")
	require.NoError(t, err)
	require.Len(t, records, 1)
	for name, want := range map[string]os.FileMode{records[0]: 0o600, filepath.Dir(records[0]): 0o700} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode().Perm())
	}
	f.write(records[0], `{"version": 2, "config_sha256": "`+review.Hash+`"}`)
	assert.False(t, f.current(source).Policy.ProjectTrusted)
}

func TestProjectFileMustBeAPlainFileInTheProject(t *testing.T) {
	outside := t.TempDir()
	require.NoError(t, os.WriteFile(outside+"/config.yaml", []byte("private-words: 1"), 0o600))
	for name, create := range map[string]func(file string) error{
		"FIFO":   func(file string) error { return syscall.Mkfifo(file, 0o600) },
		"folder": func(file string) error { return os.Mkdir(file, 0o700) },
		"device": func(file string) error { return os.Symlink("/dev/zero", file) },
		"link":   func(file string) error { return os.Symlink(outside+"/config.yaml", file) },
		"linked folder": func(file string) error {
			require.NoError(t, os.Remove(filepath.Dir(file)))
			return os.Symlink(outside, filepath.Dir(file))
		},
	} {
		f := newFixture(t)
		require.NoError(t, create(f.projectFile))
		_, err := config.Open(f.Options)
		require.ErrorContains(t, err, config.ProjectFile, name)
		assert.NotContains(t, err.Error(), "private-words", name)
	}
}

func BenchmarkCurrentUnchanged(b *testing.B) {
	f := newFixture(b)
	source := f.open()
	f.write(f.UserFile, string(sample(b)))
	f.write(f.projectFile, ambitiousProject)
	f.current(source)
	for b.Loop() {
		if _, err := source.Current(); err != nil {
			b.Fatal(err)
		}
	}
}

func TestOpenWithoutWorkspace(t *testing.T) {
	userFile := t.TempDir() + "/config.yaml"
	require.NoError(t, os.WriteFile(userFile, []byte("sandbox: {env: [CI]}"), 0o600))
	source, err := config.Open(config.Options{UserFile: userFile})
	require.NoError(t, err)
	assert.Equal(t, []string{"CI"}, source.Last().Sandbox.Env)
}
