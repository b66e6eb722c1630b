package devenv

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/container/egress"
)

// systemFolders hold shells, compilers and libraries.
var systemFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"}

// systemFacts are what programs need of /etc and /sys. The rest holds
// passwords, keys, and the addresses of the user's network.
var systemFacts = []string{
	"/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/alternatives", // find libraries and programs
	"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates", // public certificates only
	"/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf", "/etc/pki/ca-trust", "/etc/crypto-policies",
	"/etc/localtime", "/etc/timezone", "/etc/locale.alias", "/etc/terminfo", "/etc/fonts",
	"/etc/os-release", "/etc/debian_version", "/etc/protocols", "/etc/services", "/etc/mime.types",
	"/etc/maven/m2.conf", "/etc/maven/logging",
	"/sys/devices/system/cpu", // how many threads to start
}

// runtimeSettings start the names of folders in /etc without which a language does not run.
var runtimeSettings = []string{"python3", "java", "perl", "chromium"}

func (e *Env) addSystem() {
	for _, path := range slices.Concat(systemFolders, systemFacts) {
		e.show(path)
	}
	if etc, err := os.Open("/etc"); err == nil {
		names, _ := etc.Readdirnames(0)
		etc.Close()
		for _, name := range names {
			if slices.ContainsFunc(runtimeSettings, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				e.show("/etc/" + name)
			}
		}
	}
	// The host's own hold other programs' sockets and files.
	for _, path := range []string{"/tmp", "/var/tmp", "/dev/shm", e.Home} {
		e.add(container.Mount{Kind: container.Scratch, Path: path})
	}
	uid, gid := container.User()
	e.addFile("/etc/passwd", fmt.Sprintf("root:x:0:0::/root:/bin/false\n%s:x:%d:%d::%s:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n", userName(), uid, gid, e.Home))
	e.addFile("/etc/group", fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", userName(), gid))
	e.addFile("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
	e.addHostFiles()
	e.add(container.Mount{Kind: container.Link, Path: "/etc/mtab", Source: "/proc/self/mounts"})
}

// addHostFiles takes the place of an image's own too.
func (e *Env) addHostFiles() {
	for _, file := range [][2]string{
		{"/etc/hosts", "127.0.0.1 localhost " + container.Hostname + "\n::1 localhost\n"},
		{"/etc/hostname", container.Hostname + "\n"},
		// Never the host's, which may link into a hidden folder. With no gateway, a lookup fails at once.
		{"/etc/resolv.conf", "nameserver " + egress.NameServer + "\n"},
	} {
		e.add(container.Mount{Kind: container.File, Path: file[0], Data: []byte(file[1]), Optional: e.options.Image == nil})
	}
}

func userName() string {
	name := cmp.Or(os.Getenv("USER"), os.Getenv("LOGNAME"))
	if name == "" || name == "root" || strings.ContainsAny(name, ":\n") {
		return "sandbox"
	}
	return name
}
