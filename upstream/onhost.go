package upstream

import (
	"cmp"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"mcp-runtime/internal/wire"
)

// hostVariables are what a program on the host gets besides its entry's. None is a secret.
var hostVariables = []string{"PATH", "HOME", "USER", "LOGNAME", "LANG", "TMPDIR", "XDG_RUNTIME_DIR", "DOCKER_HOST", "DOCKER_CONTEXT"}

func (i *instance) startOnHost() (program, error) {
	stdin, farIn, err := wire.Pipe(false)
	if err != nil {
		return program{}, err
	}
	defer farIn.Close()
	stdout, farOut, err := wire.Pipe(true)
	if err != nil {
		stdin.Close()
		return program{}, err
	}
	defer farOut.Close()
	cmd := exec.Command(i.entry.Command, i.entry.Args...)
	for _, name := range hostVariables {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	// Not in the workspace, where node and python would find modules that a model wrote.
	cmd.Env, cmd.Dir = append(cmd.Env, i.variables()...), cmp.Or(i.absolute(i.entry.Dir), i.hub.options.Dirs.Home)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = farIn, farOut, i.log, brief/4
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		wire.CloseAll([]*os.File{stdin, stdout})
		return program{}, err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState says how
		close(exited)
	}()
	return program{stdin, stdout, exited, sync.OnceValue(func() string {
		stdin.Close()
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			select {
			case <-exited:
			case <-time.After(brief / 2):
				_ = syscall.Kill(-cmd.Process.Pid, signal) // its own group
			}
		}
		<-exited
		stdout.Close()
		return cmd.ProcessState.String()
	})}, nil
}
