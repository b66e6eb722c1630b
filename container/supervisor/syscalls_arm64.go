package supervisor

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_AARCH64

// arm64 has neither chown nor lchown.
var olderIdentityCalls []uint32
