package container

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"mcp-runtime/container/supervisor"
	"mcp-runtime/internal/wire"
)

// A helper is this binary, briefly, as root of namespaces of its own.
const helperVariable = "MCP_RUNTIME_HELPER"

// A helperTask sets one field.
type helperTask struct {
	Detach *Mount // the reply carries the tree
	Start  string // runSupervisor's folder; the task carries its files
	Probe  bool   // try each step that a sandbox needs
}

type helperReply struct {
	Step  step
	PID   int // of the supervisor
	Error string
}

// helperMain does tasks until its socket closes.
func helperMain() {
	conn, err := wire.FromFile(os.NewFile(3, "tasks"))
	if err != nil {
		os.Exit(1)
	}
	for {
		var task helperTask
		given, err := conn.Receive(&task)
		if err != nil {
			os.Exit(0)
		}
		reply, files := task.do(given)
		wire.CloseAll(given) // or the server would not see a supervisor's sockets close
		if conn.Send(reply, files...) != nil {
			os.Exit(1)
		}
	}
}

func (task helperTask) do(given []*os.File) (reply helperReply, files []*os.File) {
	var err error
	switch {
	case task.Probe:
		reply.Step, err = probeSteps()
	case task.Start != "":
		reply.PID, err = runSupervisor(task.Start, true, given)
	default:
		var tree *os.File
		if tree, err = supervisor.CloneHostTree("", *task.Detach); err == nil {
			files = append(files, tree)
		}
	}
	if err != nil {
		reply.Error = err.Error()
	}
	return reply, files
}

type helper struct {
	conn *wire.Conn
	cmd  *exec.Cmd
}

func startHelper(namespaces uintptr) (*helper, error) {
	conn, far, err := wire.Pair()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = []string{helperVariable + "=1", "GOMAXPROCS=1"} // fewer threads to start; libcontainer passes it on
	cmd.ExtraFiles = []*os.File{far}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | namespaces,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	if err := cmd.Start(); err != nil {
		conn.Close()
		return nil, err
	}
	return &helper{conn, cmd}, nil
}

// ask fails only if the helper could not answer; the task's own failure is in the reply.
func (h *helper) ask(task helperTask, given ...*os.File) (reply helperReply, files []*os.File, err error) {
	if err = h.conn.Send(task, given...); err == nil {
		files, err = h.conn.Receive(&reply)
	}
	return reply, files, err
}

func (h *helper) close() error {
	h.conn.Close()
	return h.cmd.Wait()
}

// runHelper starts a helper for one task.
func runHelper(task helperTask, namespaces uintptr) (helperReply, []*os.File, error) {
	h, err := startHelper(namespaces)
	if err != nil {
		return helperReply{}, nil, err
	}
	reply, files, err := h.ask(task)
	return reply, files, errors.Join(err, h.close())
}

// detachHostTree does what neither this process nor a running sandbox may.
func detachHostTree(mount Mount) (*os.File, error) {
	reply, files, err := runHelper(helperTask{Detach: &mount}, syscall.CLONE_NEWNS)
	if err != nil {
		return nil, err
	}
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return files[0], nil
}
