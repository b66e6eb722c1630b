package supervisor

import "syscall"

// The supervisor inherits these descriptors.
const (
	requestsFD = 3 // Request in, Event out
	queriesFD  = 4 // query in, queryResult out
)

// Variable, when set for PID 1, makes the binary a supervisor. nest.go reads it too.
const Variable = "MCP_RUNTIME_SUPERVISOR"

// The folders of the root that libcontainer makes. Both are gone before any command runs.
const (
	HostDir    = "/host" // the host's whole tree
	StagingDir = "/own"  // becomes the supervisor's own root
)

// A Request sets ID and one other field. An [Event] with that ID answers it.
type Request struct {
	ID      uint64
	Setup   *Setup  // the answer carries the root of the commands' tree and the seccomp listener
	Spawn   *Spawn  // carries the descriptors, from 0 up; ID becomes the tree's
	Kill    uint64  // a tree; answered once it is gone
	Settle  uint64  // a tree; the answer counts its processes
	Mount   []Mount // carries a detached tree for each of their HostTrees
	Unmount []Mount // covers; one that is no longer mounted is no error

	Clone         string // a mount's path; the answer carries a detached copy of it alone
	ReadOnly      bool   // goes with Clone
	Pause, Resume bool   // every command

	Socket *Socket // the answer carries it
}

// Setup describes the sandbox. It is the first request.
type Setup struct {
	UID, GID int  // as commands see them
	FakeRoot bool // changing owners and ids reports success, and does nothing
	Umask    uint32
	Mounts   []Mount
	Limits   Limits
	CPUs     []int // the processors that commands may use
	Cgroups  Cgroups
	HostRoot bool // the host knows these processes as root
}

// Limits bound everything that runs in one sandbox together.
type Limits struct {
	Memory  int64   // bytes
	Scratch int64   // bytes in /tmp, /var/tmp, /dev/shm and the home folder
	Pids    int     // processes and threads
	Files   int     // open files per process
	CPUs    float64 // zero means all
}

// Cgroups are the host's folders that hold each limit; empty where none does.
type Cgroups struct {
	Unified           bool // cgroup v2, where the folders are the same
	Memory, Pids, CPU string
}

// A MountKind says what appears at a [Mount]'s path.
type MountKind int

const (
	Bind    MountKind = iota // the host's Source
	Scratch                  // an empty private folder in memory
	Cache                    // the host's Source, with changes going to Layer
	File                     // a file that holds Data
	Link                     // a symbolic link to Source
	Hide                     // what is there already, made unreadable
	Protect                  // what is there already, made read-only
	Pin                      // what is there already, made impossible to rename or remove
	Layered                  // the host's Lower folders, with changes going to Layer; at "/" it must come first
)

// A Mount is one entry of the commands' filesystem. Neither Path nor a host
// path may lead through a symbolic link.
type Mount struct {
	Kind     MountKind
	Path     string
	Source   string
	Writable bool     // for Bind and Layered
	Watched  bool     // for Bind and Layered: each write beneath it waits for the server's BeforeWrite
	Like     Likeness // for Hide
	Lower    []string // for Layered: the topmost first
	Layer    string   // for Cache and Layered: a host folder that no other sandbox is using
	Optional bool     // if it cannot be made, go on without it
	Data     []byte   // for File; executable if it starts with "#!"
}

// A Likeness is what stat says of a hidden file, so that git takes it for unchanged.
type Likeness struct {
	Size, ModSeconds int64
	Executable       bool
}

// HostTrees returns the parts of the host that the mount is made from, as Binds.
func (m Mount) HostTrees() []Mount {
	switch m.Kind {
	case Bind:
		return []Mount{m}
	case Cache:
		return []Mount{{Source: m.Source}, {Source: m.Layer, Writable: true}}
	case Layered:
		var trees []Mount
		for _, dir := range m.Lower {
			trees = append(trees, Mount{Source: dir})
		}
		return append(trees, Mount{Source: m.Layer, Writable: true})
	}
	return nil
}

// Spawn starts a process tree in a session of its own.
type Spawn struct {
	Args     []string // Args[0] is looked up in Env's PATH, inside the sandbox
	Env      []string
	Dir      string
	Terminal bool // descriptor 0 becomes the controlling terminal
}

// An Event answers a request, or tells of the tree that a Spawn started.
type Event struct {
	ID   uint64
	Kind EventKind

	Error     string        // Answer: empty on success
	Errno     syscall.Errno // Answer: the cause, if the kernel gave one
	Processes int           // Answer to Settle, and Exited: how many still live
	Status    syscall.WaitStatus
	Limit     string // HitLimit: a sentence for the user
}

// An EventKind tells [Event]s apart.
type EventKind int

const (
	Answer   EventKind = iota
	HitLimit           // the tree ran into a limit
	Exited             // its first process ended; with no Processes left, the tree is gone
	Gone               // the last of those left ended
)
