package devenv

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/internal/beneath"
)

// An Image takes the place of the host's system folders, toolchains, caches and home.
type Image struct {
	Root string   // the host folder that holds its files
	Env  []string // NAME=value
	User string   // NAME or UID, perhaps with :GROUP; empty means root
}

const imagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// ImageProfile is a script that does what a login to an image would. /etc/profile
// usually resets PATH, so the folders that only the image's environment has are put back.
const ImageProfile = `__mcp_path=$PATH PS1='$ '
[[ -r /etc/profile ]] && . /etc/profile
IFS=: read -ra __mcp_dirs <<<"$__mcp_path"
for ((__mcp_i = ${#__mcp_dirs[@]} - 1; __mcp_i >= 0; __mcp_i--)); do
	[[ :$PATH: == *:"${__mcp_dirs[__mcp_i]}":* ]] || PATH=${__mcp_dirs[__mcp_i]}:$PATH
done
for __mcp_file in ~/.bash_profile ~/.bash_login ~/.profile ~/.bashrc; do
	if [[ -r $__mcp_file ]]; then . "$__mcp_file"; break; fi
done
unset PS1`

func (e *Env) addImage() error {
	image := e.options.Image
	root, err := beneath.OpenRoot(image.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	name, err := e.becomeImageUser(root)
	if err != nil {
		return err
	}
	e.add(container.Mount{Path: "/", Source: image.Root})
	e.add(container.Mount{Kind: container.Scratch, Path: "/dev/shm"})
	if !root.IsDir("/tmp") {
		e.add(container.Mount{Kind: container.Scratch, Path: "/tmp"})
	}
	e.addHostFiles()
	if root.IsDir("/etc/apt/apt.conf.d") {
		e.addFile("/etc/apt/apt.conf.d/99mcp-runtime", "APT::Sandbox::User \"root\";\n") // there is no other user to become
	}

	e.addUnattended()
	e.SetVariables([]string{"PATH=" + imagePath, "HOME=" + e.Home, "USER=" + name, "LOGNAME=" + name, "DEBIAN_FRONTEND=noninteractive"})
	e.SetVariables(image.Env)
	e.passVariables(e.options.Variables)
	if err := e.addWorkspace(); err != nil {
		return err
	}
	if !e.options.Detached { // a task in an image owes nothing to this user's settings
		e.addGit()
	}
	e.addFile(e.Home+"/"+GitExcludes, "")
	return nil
}

// becomeImageUser looks the user up as Docker does: a number needs no entry, and a name does.
func (e *Env) becomeImageUser(root *beneath.Root) (name string, err error) {
	const largest = 4 << 20
	entry := func(file, key string) []string {
		content, _, _ := root.ReadFile(file, largest) // a small image has none
		for line := range strings.Lines(string(content)) {
			if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > 2 && (fields[0] == key || fields[2] == key) {
				return slices.Concat(fields, make([]string, 4))
			}
		}
		if key == "root" || key == "0" {
			return []string{"root", "", "0", "0", "", "/root"}
		}
		return []string{key, "", key, "0", "", ""}
	}
	user, group, _ := strings.Cut(cmp.Or(e.options.Image.User, "root"), ":")
	account := entry("/etc/passwd", user)
	if group != "" {
		account[3] = entry("/etc/group", group)[2]
	}
	uid, uidErr := strconv.ParseUint(account[2], 10, 31)
	gid, gidErr := strconv.ParseUint(account[3], 10, 31)
	if errors.Join(uidErr, gidErr) != nil {
		return "", fmt.Errorf("the image has no user %.80q; give root, a name from its /etc/passwd, or a number", e.options.Image.User)
	}
	e.User = &container.Identity{UID: int(uid), GID: int(gid)}
	if e.Home, err = root.Resolve(account[5], beneath.Lookup{}); err != nil || e.Home == "/" {
		e.Home = "/home/sandbox"
	}
	return account[0], nil
}
