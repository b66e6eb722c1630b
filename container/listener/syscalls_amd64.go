package listener

import (
	"maps"

	"golang.org/x/sys/unix"
)

// arm64 has only the variants of these calls that take a directory descriptor.
func init() {
	maps.Copy(writeCalls, map[uint32]writeCall{
		unix.SYS_OPEN:    {op: Open, path: pathArgs{0, 1}, follow: true, openFlags: 2},
		unix.SYS_CREAT:   {op: Open, path: pathArgs{0, 1}, follow: true},
		unix.SYS_CHMOD:   {op: Chmod, path: pathArgs{0, 1}, follow: true},
		unix.SYS_MKDIR:   {op: Mkdir, path: pathArgs{0, 1}},
		unix.SYS_MKNOD:   {op: Make, path: pathArgs{0, 1}},
		unix.SYS_SYMLINK: {op: Make, path: pathArgs{0, 2}},
		unix.SYS_UNLINK:  {op: Remove, path: pathArgs{0, 1}},
		unix.SYS_RMDIR:   {op: Remove, path: pathArgs{0, 1}},
		unix.SYS_LINK:    {op: HardLink, from: pathArgs{0, 1}, path: pathArgs{0, 2}},
		unix.SYS_RENAME:  {op: Rename, from: pathArgs{0, 1}, path: pathArgs{0, 2}},
	})
}
