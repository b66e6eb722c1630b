package network

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"mcp-runtime/container/egress"
	"mcp-runtime/internal/capped"
	"mcp-runtime/policy"
)

// The user's ssh runs on the host, with their keys, agent and known hosts, and
// only for an approved repository. In the sandbox git runs sshScript instead.
// bash cannot half-close a socket, so each direction has a connection of its own.
const (
	sshPath   = "/run/mcp-runtime/git-ssh"
	sshScript = `#!/bin/bash
port=22
while (($# > 2)); do [[ $1 == -p ]] && port=$2; shift; done
exec 3<>/dev/tcp/SERVICE/22 || exit 255
printf '%s\0' run "$1" "$port" "$2" "${GIT_PROTOCOL-}" >&3
read -r verdict ticket <&3
[[ $verdict == ok ]] || { echo "mcp-runtime: $verdict $ticket" >&2; exit 255; }
{ printf '%s\0' input "$ticket" '' '' ''; exec cat; } <&0 >/dev/tcp/SERVICE/22 3<&- 2>&- &
exec cat <&3
`
	maxSSHRequest = 8 << 10
	maxSSHErrors  = 2 << 10
)

var sshService = egress.Endpoint{Host: egress.Service, Port: 22}

// A login is a repository that is reached by SSH.
type login struct {
	user, host, port, path string // port is empty if the URL has none
	push                   bool
	program                string // a shell command of the user's
}

// parseLogin reads ssh://user@host:port/path and user@host:path. It refuses
// whatever ssh, a ProxyCommand or the far shell could take for more than a name.
func parseLogin(address string) (l login, ok bool) {
	if scheme, _, isURL := strings.Cut(address, "://"); isURL {
		u, err := url.Parse(address)
		if err != nil || !slices.Contains([]string{"ssh", "git+ssh", "ssh+git"}, scheme) {
			return l, false
		}
		l = login{user: u.User.Username(), host: u.Hostname(), port: u.Port(), path: u.Path}
		if strings.HasPrefix(l.path, "/~") {
			l.path = l.path[1:]
		}
	} else if l.host, l.path, _ = strings.Cut(address, ":"); strings.Contains(l.host, "@") {
		l.user, l.host, _ = strings.Cut(l.host, "@")
	}
	plain := func(text, more string) bool {
		return !strings.HasPrefix(text, "-") && strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789._-"+more) == ""
	}
	return l, l.host != "" && l.path != "" && plain(l.user, "") && plain(l.host, ":") && plain(l.path, "/~+@ ")
}

func (l login) destination() string { return strings.TrimPrefix(l.user+"@"+l.host, "@") }

func (l login) endpoint() egress.Endpoint {
	port, _ := strconv.ParseUint(cmp.Or(l.port, "22"), 10, 16)
	return egress.NewEndpoint(l.host, uint16(port))
}

// serves reports whether git's request of ssh is for this login.
func (l login) serves(destination, port, command string) bool {
	return destination == l.destination() && port == cmp.Or(l.port, "22") &&
		(command == "git-upload-pack '"+l.path+"'" || l.push && command == "git-receive-pack '"+l.path+"'")
}

func sshProgram(users gitSettings) string {
	program := cmp.Or(os.Getenv("GIT_SSH_COMMAND"), users.last("core.sshcommand"))
	if program == "" && os.Getenv("GIT_SSH") != "" {
		return `"$GIT_SSH"`
	}
	return program
}

// A stream is the input of an ssh that has started.
type stream struct{ input io.WriteCloser }

func (r *Run) serveSSH(ctx context.Context, conn net.Conn) {
	limited := &io.LimitedReader{R: conn, N: maxSSHRequest}
	reader := bufio.NewReader(limited)
	var request [5]string
	for i := range request {
		text, err := reader.ReadString(0)
		if err != nil {
			return
		}
		request[i] = strings.TrimSuffix(text, "\x00")
	}
	if request[0] == "run" {
		if err := r.runSSH(ctx, conn, request[1], request[2], request[3], request[4]); err != nil {
			fmt.Fprintln(conn, err)
		}
		return
	}
	r.network.mu.Lock()
	s := r.streams[request[1]]
	delete(r.streams, request[1])
	r.network.mu.Unlock()
	if s != nil {
		defer s.input.Close()
		_, _ = io.Copy(s.input, io.MultiReader(io.LimitReader(reader, int64(reader.Buffered())), conn)) // ssh reports a short stream
	}
}

// runSSH returns an error if ssh did not start.
func (r *Run) runSSH(ctx context.Context, conn net.Conn, destination, port, command, protocol string) error {
	n := r.network
	i := slices.IndexFunc(r.grant.logins, func(l login) bool { return l.serves(destination, port, command) })
	if i < 0 {
		err := errors.New("this is not the repository, or the direction, that was approved")
		to, _ := egress.ParseEndpoint(net.JoinHostPort(destination[strings.IndexByte(destination, '@')+1:], port))
		_, _ = r.record(to, policy.Decision{Action: policy.Deny, Rule: "the git remote", Source: policy.Approval, Reason: err.Error()}) // refused either way
		return err
	}
	l := r.grant.logins[i]
	if decision := n.decide(l.endpoint()); r.grant.overriddenBy(decision) {
		r.block(l.endpoint(), decision, "")
		return errors.New("a rule blocks this host")
	}
	if _, err := r.record(l.endpoint(), policy.Decision{Action: policy.Allow, Rule: "the git remote", Source: policy.Approval}); err != nil {
		return fmt.Errorf("the connection cannot be recorded, so it was not made: %w", err)
	}

	args := []string{"-T", "-o", "BatchMode=yes", "-o", "ForwardAgent=no", "-o", "ForwardX11=no", "-o", "ClearAllForwardings=yes", "-o", "SendEnv=GIT_PROTOCOL"}
	if l.port != "" {
		args = append(args, "-p", l.port)
	}
	cmd := n.hostCommand(ctx, l.program+` "$@"`, append(args, "--", l.destination(), command)...)
	if protocol == "version=2" {
		cmd.Env = append(cmd.Env, "GIT_PROTOCOL="+protocol)
	}
	complaints := &capped.Buffer{Limit: maxSSHErrors}
	cmd.Stdout, cmd.Stderr = conn, complaints
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	ticket := rand.Text()
	n.mu.Lock()
	if r.streams == nil {
		r.streams = map[string]*stream{}
	}
	r.streams[ticket] = &stream{input}
	n.mu.Unlock()
	fmt.Fprintln(conn, "ok", ticket)
	if err := cmd.Run(); err != nil && ctx.Err() == nil {
		said, _ := complaints.Take()
		r.fail(l.endpoint(), fmt.Errorf("ssh on the host: %s", cmp.Or(strings.Join(strings.Fields(string(said)), " "), err.Error())))
	}
	return nil
}
