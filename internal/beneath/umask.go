package beneath

import (
	"os"
	"strconv"
	"strings"
	"sync"
)

// Umask is this process's. It is read rather than asked for, since asking means setting it.
var Umask = sync.OnceValue(func() uint32 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "Umask:\t")
	mask, err := strconv.ParseUint(rest[:min(4, len(rest))], 8, 32)
	if err != nil {
		return 0o077
	}
	return uint32(mask)
})
