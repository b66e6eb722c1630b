package beneath

import "golang.org/x/sys/unix"

// Probe looks up name without following a symbolic link, and returns nil if it exists.
// It fails with ELOOP if a component is a link; keepLastLink exempts the last component.
// A lookup error is a bare [unix.Errno], so that an expected ENOENT allocates nothing.
func (r *Root) Probe(name string, keepLastLink bool) error {
	flag := unix.O_PATH
	if keepLastLink {
		flag |= unix.O_NOFOLLOW
	}
	fd, err := r.open(name, flag, unix.RESOLVE_NO_SYMLINKS)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
