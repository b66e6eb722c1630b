package e2e

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"mcp-runtime/internal/testtools"
)

// Remotes makes two bare repositories, and a workspace whose origin is the first.
func (f *fixture) Remotes(base string) {
	f.Write("file", "content")
	f.Commit()
	f.Host("git init -q --bare ../repos/app.git; git init -q --bare ../repos/secret.git; git remote add origin " + base + "app.git")
	f.Write(f.Root+"/work/elsewhere", "#!/bin/sh\ngit \"$1\" "+base+"$2 $3\n")
}

// checkPushAndFetch goes through what must hold whichever way the remote is reached.
func checkPushAndFetch(t *testing.T, f *fixture, c *client, base string) {
	head := func(repository string) string {
		return f.Host("git -C ../repos/" + repository + " for-each-ref --format='%(objectname)'")
	}
	c.Fails("./elsewhere push app.git main")
	// More than git sends in one piece.
	c.Out("head -c 3000000 /dev/urandom >big; git add big; git commit -qm big")

	r, shown := c.Granted(f, "git push origin main && ! ./elsewhere push secret.git main && ! ./elsewhere ls-remote secret.git")
	require.Zero(t, *r.ExitCode, r.Shown)
	require.Contains(t, shown, "push to "+base+"app.git, with your credentials")
	require.Equal(t, f.Host("git rev-parse HEAD"), head("app.git"))
	require.Empty(t, head("secret.git"))
	c.Fails("./elsewhere ls-remote app.git")

	r, _ = c.Granted(f, "git fetch && ! ./elsewhere push app.git main:other")
	require.Zero(t, *r.ExitCode, r.Shown)
	require.Equal(t, f.Host("git rev-parse HEAD"), head("app.git"))
	r, _ = c.Granted(f, "git clone -q "+base+"app.git /tmp/copy && cmp big /tmp/copy/big && rm -r /tmp/copy")
	require.Zero(t, *r.ExitCode, r.Shown)

	// A rule stands in for the person, but only for the workspace's own remotes.
	f.Configure(`rules: [{tool: bash, pattern: "git push *", action: allow}]`)
	c.Out("git push -q origin main:second")
	c.Fails("git push -q " + base + "secret.git main")
	require.Empty(t, head("secret.git"))
	f.Configure(`rules: [{tool: bash, action: allow}]`)
	c.Fails("git push -q origin main:third")
	f.Configure(`rules: [{tool: bash, pattern: "git push *", action: allow}, {tool: network, pattern: git.test, action: deny}]`)
	require.Contains(t, c.Fails("git push -q origin main:third").Shown, `by the rule deny network "git.test"`)
}

func TestOneApprovalPushesByHTTPS(t *testing.T) {
	const base, password = "https://git.test/", "dummy-git-password"
	directAndProxied(t, func(t *testing.T, f *fixture, web *internet) {
		f.Remotes(base)
		backend := &cgi.Handler{Path: testtools.Path(t, "setpriv"), Dir: "/",
			Args: []string{"--reuid", strconv.Itoa(f.uid), "git", "http-backend"},
			Env:  []string{"GIT_PROJECT_ROOT=" + f.Root + "/repos", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"},
		}
		web.HandleFunc("git.test/", func(out http.ResponseWriter, r *http.Request) {
			if _, given, _ := r.BasicAuth(); given != password {
				out.Header().Set("WWW-Authenticate", "Basic")
				out.WriteHeader(http.StatusUnauthorized)
				return
			}
			body, _ := io.ReadAll(r.Body) // CGI takes no chunks
			r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
			backend.ServeHTTP(out, r)
		})
		f.Write("~/.git-credentials", "https://me:"+password+"@git.test\n")
		f.Host("git config --global credential.helper store; git config credential.helper '!touch " + f.Root + "/ran; :'")
		c := f.Serve()
		checkPushAndFetch(t, f, c, base)
		require.False(t, f.Exists(f.Root+"/ran"), "the project's helper ran on the host")
		f.RequireUnseen(c, password)
	})
}

func TestOneApprovalPushesBySSH(t *testing.T) {
	t.Parallel()
	const base = "tester@git.test:../repos/"
	sshd := testtools.Path(t, "/usr/sbin/sshd")
	f := newFixture(t)
	f.Internet()
	f.Remotes(base)
	f.ReplaceSystemFile("/etc/passwd", f.Read("/etc/passwd")+"tester:*:"+strconv.Itoa(f.uid)+":"+strconv.Itoa(f.uid)+"::"+f.Home+":/bin/sh\n")
	require.NoError(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"))
	require.NoError(t, os.Mkdir("/run/sshd", 0o755))
	f.Host(`mkdir -m 700 ~/.ssh; cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f id_ed25519; ssh-keygen -qt ed25519 -N '' -f ../../host_key
		cp id_ed25519.pub authorized_keys; printf 'Host git.test\nPort 2222\nKexAlgorithms curve25519-sha256\n' >config`)
	server := exec.Command(sshd, "-De", "-f", "/dev/null", "-h", f.Root+"/host_key", "-o", "ListenAddress="+publicAddress+":2222", "-o", "StrictModes=no", "-o", "PidFile=none", "-o", "AcceptEnv=GIT_PROTOCOL")
	log, err := server.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	banner, _ := bufio.NewReader(log).ReadString('\n')
	require.Contains(t, banner, "listening")
	go io.Copy(io.Discard, log) //nolint:errcheck // ends with the server
	c := f.Serve()

	unknown, _ := c.Granted(f, "git fetch")
	require.NotZero(t, *unknown.ExitCode)
	require.Contains(t, unknown.Shown, "Host key verification failed")
	f.Host("echo \"[git.test]:2222 $(cat ../host_key.pub)\" >~/.ssh/known_hosts")
	checkPushAndFetch(t, f, c, base)

	// Many have their git turn HTTPS into SSH.
	f.Configure("")
	f.Host("git config --global url." + base + ".insteadOf https://git.test/")
	r, _ := c.Granted(f, "git ls-remote https://git.test/app.git")
	require.Contains(t, r.Stdout, "refs/heads/main", r.Shown)
	f.RequireUnseen(c, strings.Split(f.Read("~/.ssh/id_ed25519"), "\n")[3])
}
