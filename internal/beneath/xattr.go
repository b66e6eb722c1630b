package beneath

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Xattrs are the extended attributes that a file's owner controls, by name: user.* and access control lists.
type Xattrs map[string][]byte

// Equal reports whether both have the same names and values.
func (x Xattrs) Equal(other Xattrs) bool { return maps.EqualFunc(x, other, bytes.Equal) }

func isOwnerXattr(name string) bool {
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.posix_acl_")
}

// Xattrs reads the node's extended attributes. It returns nil if there are none.
func (n *Node) Xattrs() (xattrs Xattrs, err error) {
	names, err := readSized(func(buffer []byte) (int, error) {
		if n.file != nil {
			return unix.Flistxattr(int(n.file.Fd()), buffer)
		}
		return unix.Llistxattr(n.procPath(), buffer)
	})
	if err == unix.EOPNOTSUPP {
		return nil, nil
	}
	for name := range strings.SplitSeq(string(names), "\x00") {
		if !isOwnerXattr(name) {
			continue
		}
		value, err := readSized(func(buffer []byte) (int, error) { return unix.Lgetxattr(n.procPath(), name, buffer) })
		if err == unix.ENODATA {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("read attribute %q: %w", name, err)
		}
		if xattrs == nil {
			xattrs = Xattrs{}
		}
		xattrs[name] = value
	}
	return xattrs, err
}

// readSized calls read, which returns the required size for an empty buffer, until its result fits.
func readSized(read func(buffer []byte) (int, error)) ([]byte, error) {
	for {
		size, err := read(nil)
		if err != nil || size == 0 {
			return nil, err
		}
		buffer := make([]byte, size)
		if size, err = read(buffer); err != unix.ERANGE {
			return buffer[:max(size, 0)], err
		}
	}
}

// SetXattrs gives the node exactly the extended attributes in xattrs. Setting an access control list changes the mode.
func (n *Node) SetXattrs(xattrs Xattrs) error {
	current, err := n.Xattrs()
	if err != nil {
		return err
	}
	for name := range current {
		if _, required := xattrs[name]; !required {
			err = errors.Join(err, unix.Lremovexattr(n.procPath(), name))
		}
	}
	// user.* comes first: it requires write permission, which an access control list may remove.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(xattrs))) {
		if value, exists := current[name]; isOwnerXattr(name) && (!exists || !bytes.Equal(value, xattrs[name])) {
			err = errors.Join(err, unix.Lsetxattr(n.procPath(), name, xattrs[name], 0))
		}
	}
	return err
}
