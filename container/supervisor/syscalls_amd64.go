package supervisor

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_X86_64

var olderIdentityCalls = []uint32{unix.SYS_CHOWN, unix.SYS_LCHOWN}
