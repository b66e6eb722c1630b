package hooks

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

type files = map[string]string

// hostRunner runs real tools on a test's own fixture.
type hostRunner struct{ root string }

func (hostRunner) LookPath(name string) (string, bool) {
	path, err := exec.LookPath(name)
	return path, err == nil
}

func (r hostRunner) Run(ctx context.Context, c Command) (Output, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = filepath.Join(r.root, c.Dir), bytes.NewReader(c.Stdin), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		err = nil
	}
	return Output{stdout.Bytes(), stderr.Bytes(), cmd.ProcessState.ExitCode()}, err
}

func workspace(t *testing.T, tree files, needs ...string) *Workspace {
	for _, program := range needs {
		testtools.Path(t, program)
	}
	t.Setenv("PATH", testtools.Bin()+":"+os.Getenv("PATH"))
	root := t.TempDir()
	for name, content := range tree {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o755))
	}
	return &Workspace{FS: os.DirFS(root), Root: root, Runner: hostRunner{root}}
}
