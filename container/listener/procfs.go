package listener

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func formatProcPath(tid uint32, name string) string {
	return "/proc/" + strconv.Itoa(int(tid)) + "/" + name
}

// readStatusField returns the last value on the line of /proc/TID/status that has the given key.
// For NSpid that is the ID in the thread's innermost PID namespace.
func readStatusField(tid uint32, key string) (string, error) {
	status, err := os.ReadFile(formatProcPath(tid, "status"))
	if err != nil {
		return "", err
	}
	_, rest, found := strings.Cut(string(status), "\n"+key+":")
	if !found {
		return "", unix.ENODATA
	}
	line, _, _ := strings.Cut(rest, "\n")
	return line[strings.LastIndexByte(line, '\t')+1:], nil
}
