package listener

import (
	"bytes"
	"encoding/binary"
	"errors"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
)

// shortPathBytes is the size of the first read of a path argument. Reading
// PATH_MAX bytes would nearly always pin and copy a second page.
const shortPathBytes = 256

// A decoder converts notifications to [Write]s. It is not safe for concurrent use.
type decoder struct {
	root       *beneath.Root
	supervisor Supervisor
	buffer     [unix.PathMax]byte
}

// decodeWrite returns a Write with an empty Path if the call modifies no named file.
func (d *decoder) decodeWrite(call *notification) (Write, error) {
	spec := writeCalls[call.number]
	openFlags := call.argument(spec.openFlags)
	if spec.openHow != 0 {
		how, err := d.readMemory(call.tid, call.argument(spec.openHow), unix.SizeofOpenHow)
		if err != nil || len(how) < unix.SizeofOpenHow {
			return Write{}, unix.EFAULT
		}
		if openFlags = binary.NativeEndian.Uint64(how); openFlags&WriteFlags == 0 {
			return Write{}, nil
		}
		if binary.NativeEndian.Uint64(how[16:])&unix.RESOLVE_IN_ROOT != 0 {
			return Write{}, unix.ENOSYS // paths would resolve differently; callers fall back to openat
		}
	}
	if openFlags&unix.O_TMPFILE == unix.O_TMPFILE {
		return Write{}, nil // has no name until linkat gives it one
	}

	write := Write{Op: spec.op}
	followPath, followFrom := spec.follow, false
	switch atFlags := call.argument(spec.atFlags); spec.op {
	case Open:
		write.Exclusive = openFlags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL
		followPath = !write.Exclusive && openFlags&unix.O_NOFOLLOW == 0
	case Chmod:
		followPath = atFlags&unix.AT_SYMLINK_NOFOLLOW == 0
	case Make, Mkdir:
		write.Exclusive = true
	case HardLink:
		write.Exclusive = true
		followFrom = atFlags&unix.AT_SYMLINK_FOLLOW != 0
	case Rename:
		write.Exclusive = atFlags&unix.RENAME_NOREPLACE != 0
		if atFlags&unix.RENAME_EXCHANGE != 0 {
			write.Op = Exchange
		}
	}

	target, err := d.readOperand(call, spec.path)
	if err != nil {
		return Write{}, err
	}
	if target.name == "" && d.isUnlinked(call, spec.path, target.dir) {
		return Write{}, nil
	}
	if spec.op == Remove && !strings.Contains(target.name, "/") && target.dir != "" {
		// The kernel's dir contains no symbolic link and name is not followed, so `rm -r` needs no lookup.
		write.Path = path.Join(target.dir, target.name)
		return write, nil
	}
	write.Path, write.Missing, err = d.resolveOperand(call.tid, target, followPath)
	if err != nil || spec.from == (pathArgs{}) {
		return write, err
	}
	source, err := d.readOperand(call, spec.from)
	if err != nil {
		return Write{}, err
	}
	write.From, _, err = d.resolveOperand(call.tid, source, followFrom)
	return write, err
}

// An operand is an unresolved path argument. It is zero for a pipe or a socket.
type operand struct {
	dir  string // path of the descriptor or working directory; empty if name is absolute
	name string // empty if the call operates on the descriptor itself
}

func (d *decoder) readOperand(call *notification, args pathArgs) (result operand, err error) {
	if args.name != 0 {
		result.name, err = d.readString(call.tid, call.argument(args.name))
		if err != nil || path.IsAbs(result.name) {
			return result, err
		}
	}
	length, err := unix.Readlink(formatDescriptorPath(call, args), d.buffer[:])
	switch {
	case errors.Is(err, unix.ENOENT):
		return operand{}, unix.EBADF
	case err != nil:
		return operand{}, err
	case d.buffer[0] != '/':
		return operand{}, nil
	}
	result.dir = string(d.buffer[:length])
	return result, nil
}

// formatDescriptorPath returns the procfs link for the descriptor in args, or for the working directory.
func formatDescriptorPath(call *notification, args pathArgs) string {
	if fd := int32(call.argument(args.dir)); args.dir != 0 && fd != unix.AT_FDCWD {
		return formatProcPath(call.tid, "fd/"+strconv.Itoa(int(fd)))
	}
	return formatProcPath(call.tid, "cwd")
}

// isUnlinked reports whether the descriptor in args, which procfs shows as
// linkTarget, is of an unlinked or O_TMPFILE file. The suffix alone does not
// prove that, because a file name can end with it.
func (d *decoder) isUnlinked(call *notification, args pathArgs, linkTarget string) bool {
	if !strings.HasSuffix(linkTarget, " (deleted)") {
		return false
	}
	var opened unix.Stat_t
	if unix.Stat(formatDescriptorPath(call, args), &opened) != nil {
		return false
	}
	if opened.Nlink == 0 {
		return true
	}
	named, err := d.root.Lstat(linkTarget)
	return beneath.Missing(err) || err == nil && (named.Dev != opened.Dev || named.Ino != opened.Ino)
}

// resolveOperand returns the absolute path, free of symbolic links, that the kernel will reach.
func (d *decoder) resolveOperand(tid uint32, target operand, follow bool) (resolved string, missing bool, err error) {
	if target.name == "" {
		return target.dir, false, nil
	}
	name := target.name
	if target.dir != "" {
		name = target.dir + "/" + name
	}
	// Most paths contain no symbolic link, which one lookup proves.
	err = d.root.Probe(name, !follow)
	missing = errors.Is(err, unix.ENOENT)
	if err == nil || missing && !strings.Contains(name, "..") {
		return path.Clean(name), missing, nil
	}

	// The sandbox's /proc numbers threads in its own PID namespace.
	procSelf, statusErr := readStatusField(tid, "NSpid")
	if statusErr != nil {
		return "", false, statusErr
	}
	if !errors.Is(err, unix.EACCES) {
		resolved, err = d.root.Resolve(name, beneath.Lookup{KeepLastLink: !follow, ProcSelf: procSelf})
		if err != nil {
			return "", false, err
		}
		if err = d.root.Probe(resolved, true); !errors.Is(err, unix.EACCES) {
			return resolved, errors.Is(err, unix.ENOENT), nil
		}
	}
	// A command reaches files under an unsearchable directory through its working
	// directory or a descriptor, and a symbolic link there can lead to a watched mount.
	resolved, err = d.supervisor.ResolvePath(name, !follow, procSelf)
	return resolved, false, err
}

// readString reads a NUL-terminated path from the memory of thread tid.
func (d *decoder) readString(tid uint32, address uint64) (string, error) {
	for _, size := range [...]int{shortPathBytes, unix.PathMax} {
		data, err := d.readMemory(tid, address, size)
		if err != nil {
			return "", err
		}
		if end := bytes.IndexByte(data, 0); end >= 0 {
			return string(data[:end]), nil
		}
		if len(data) < size {
			return "", unix.EFAULT
		}
	}
	return "", unix.ENAMETOOLONG
}

// readMemory returns up to size bytes of the memory of thread tid, stopping at
// an unmapped page. The result is valid until the decoder is next used.
func (d *decoder) readMemory(tid uint32, address uint64, size int) ([]byte, error) {
	local := [1]unix.Iovec{{Base: &d.buffer[0], Len: uint64(size)}}
	remote := [1]unix.RemoteIovec{{Base: uintptr(address), Len: size}}
	length, err := unix.ProcessVMReadv(int(tid), local[:], remote[:], 0)
	return d.buffer[:max(length, 0)], err
}
