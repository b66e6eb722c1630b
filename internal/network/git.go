package network

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"mcp-runtime/container/egress"
	"mcp-runtime/internal/printable"
	"mcp-runtime/policy"
	"mcp-runtime/policy/shell"
)

// gitSettings are the output of `git config --list -z`, in order.
type gitSettings [][2]string

func parseGitSettings(text string) (settings gitSettings) {
	for entry := range strings.SplitSeq(text, "\x00") {
		if key, value, ok := strings.Cut(entry, "\n"); ok {
			settings = append(settings, [2]string{key, value})
		}
	}
	return settings
}

// all returns the values of the keys that start and end so, or of the one key prefix if suffix is empty.
func (s gitSettings) all(prefix, suffix string) (values []string) {
	for _, entry := range s {
		if entry[0] == prefix || suffix != "" && strings.HasPrefix(entry[0], prefix) && strings.HasSuffix(entry[0], suffix) {
			values = append(values, entry[1])
		}
	}
	return values
}

func (s gitSettings) last(key string) string {
	values := append([]string{""}, s.all(key, "")...)
	return values[len(values)-1]
}

// rewrite applies the longest url.BASE.insteadOf, or for a push first pushInsteadOf.
func (s gitSettings) rewrite(address string, push bool) string {
	for _, suffix := range []string{".pushinsteadof", ".insteadof"} {
		longest, rewritten := -1, ""
		for _, entry := range s {
			base, isRule := strings.CutSuffix(entry[0], suffix)
			base, isURL := strings.CutPrefix(base, "url.")
			if rest, fits := strings.CutPrefix(address, entry[1]); isRule && isURL && fits && len(entry[1]) > longest {
				longest, rewritten = len(entry[1]), base+rest
			}
		}
		if longest >= 0 && (push || suffix == ".insteadof") {
			return rewritten
		}
	}
	return address
}

// grantRemotes lets a git command reach the repositories that it means, and no others on their hosts.
func (n *Network) grantRemotes(g *Grant, c policy.Outgoing, workspace string, git func(dir string, args ...string) string) {
	push := c.Risks&shell.GitPush != 0
	// The sandbox's git has none of the user's settings for remotes.
	users := parseGitSettings(n.ask("git", "config", "--list", "-z"))
	local := parseGitSettings(git(c.Cwd, "config", "--list", "-z"))
	for _, address := range meantRemotes(c.Command, push, local, git) {
		given := address
		address = local.rewrite(address, push)
		rewritten := users.rewrite(address, push)
		to, httpURL, sshLogin := parseRemote(rewritten)
		// A command can write any URL, also into a new repository. It cannot change the workspace's own.
		if to.Host == "" || !c.Covers(to.Host) && !n.decide(to).Named &&
			(given != address || !slices.Contains(parseGitSettings(git(workspace, "config", "--list", "-z", "--local")).all("remote.", "url"), given)) {
			continue
		}
		// A rewrite is also how people add a token, which stays outside.
		if inside := withoutPasswordsInHTTP(rewritten); inside != withoutPasswordsInHTTP(address) {
			g.setGit("url."+inside+".insteadOf", address)
		}
		verb := "fetch from "
		if push {
			verb = "push to "
		}
		words := printable.Line(verb + withoutPasswordsInHTTP(rewritten) + ", with your credentials")
		if httpURL != nil {
			n.grantHTTPRemote(g, httpURL, push, words)
		} else {
			sshLogin.push, sshLogin.program = push, cmp.Or(sshProgram(users), "ssh")
			g.logins = append(g.logins, sshLogin)
			g.Env["GIT_SSH_COMMAND"], g.Env["GIT_SSH_VARIANT"] = sshPath, "ssh"
			g.say(words)
		}
	}
}

// parseRemote returns a zero endpoint for what is neither HTTP nor SSH.
func parseRemote(address string) (egress.Endpoint, *url.URL, login) {
	if u, err := url.Parse(address); err == nil && egress.EndpointOf(u).Host != "" {
		return egress.EndpointOf(u), u, login{}
	} else if l, ok := parseLogin(address); ok {
		return l.endpoint(), nil, l
	}
	return egress.Endpoint{}, nil, login{}
}

func withoutPasswordsInHTTP(address string) string {
	if strings.HasPrefix(address, "http") {
		return withoutPasswords(address)
	}
	return address
}

func (g *Grant) setGit(key, value string) {
	count, _ := strconv.Atoi(g.Env["GIT_CONFIG_COUNT"])
	g.Env[fmt.Sprint("GIT_CONFIG_KEY_", count)], g.Env[fmt.Sprint("GIT_CONFIG_VALUE_", count)] = key, value
	g.Env["GIT_CONFIG_COUNT"] = strconv.Itoa(count + 1)
}

// meantRemotes returns the URLs that a command will use, as far as can be told before it runs.
func meantRemotes(c *shell.Command, push bool, local gitSettings, git func(dir string, args ...string) string) []string {
	urlsOf := func(name string) []string {
		if urls := local.all("remote."+name+".pushurl", ""); push && urls != nil {
			return urls
		}
		return local.all("remote."+name+".url", "")
	}
	for _, arg := range c.Args {
		before, _, hasColon := strings.Cut(arg, ":")
		switch {
		case urlsOf(arg) != nil:
			return urlsOf(arg)
		case hasColon && !strings.ContainsAny(before, "/=") && !strings.HasPrefix(arg, "-") && (len(c.Hosts) > 0 || strings.Contains(arg, "://")):
			return []string{arg}
		}
	}
	switch {
	case slices.Contains(c.Args, "submodule"):
		modules := parseGitSettings(git(c.Cwd, "config", "--list", "-z", "--file", ".gitmodules"))
		return append(local.all("submodule.", ".url"), modules.all("submodule.", ".url")...)
	case !push && (slices.Contains(c.Args, "--all") || slices.Contains(c.Args, "update")):
		return local.all("remote.", ".url")
	case slices.Contains(c.Args, "clone"):
		return nil
	}
	branch := "branch." + strings.TrimSpace(git(c.Cwd, "branch", "--show-current"))
	name := cmp.Or(local.last(branch+".remote"), "origin")
	if push {
		name = cmp.Or(local.last(branch+".pushremote"), local.last("remote.pushdefault"), name)
	}
	return urlsOf(name)
}

func (n *Network) grantHTTPRemote(g *Grant, remote *url.URL, push bool, words string) {
	opened := g.open(egress.EndpointOf(remote), "the git remote", words)
	repository := strings.TrimSuffix(strings.TrimSuffix(remote.Path, "/"), ".git")
	site := &egress.Site{
		URL:     &url.URL{Scheme: remote.Scheme, Host: remote.Host},
		Private: true,
		Permits: func(r *http.Request) bool { return isGitRequest(r, repository, push) },
		Login:   func(ctx context.Context) egress.Secret { return n.gitSecret(ctx, remote) },
	}
	opened.sites = append([]*egress.Site{site}, opened.sites...)
}

// isGitRequest knows the requests of gitprotocol-http(5). The user's token would do much more.
func isGitRequest(r *http.Request, repository string, push bool) bool {
	rest, ok := strings.CutPrefix(r.URL.Path, repository)
	request := r.Method + " " + strings.TrimPrefix(rest, ".git")
	if r.URL.RawQuery != "" {
		request += "?" + r.URL.RawQuery
	}
	uses := func(service string) bool {
		return request == "GET /info/refs?service="+service || request == "POST /"+service
	}
	return ok && (uses("git-upload-pack") || push && uses("git-receive-pack"))
}

// gitSecret asks the user's credential helpers, as their own git would.
func (n *Network) gitSecret(ctx context.Context, remote *url.URL) egress.Secret {
	if _, has := remote.User.Password(); has {
		return egress.BasicAuth(remote.User)
	} else if secret := n.netrcSecret(remote.Hostname()); secret.Header != "" {
		return secret
	}
	ctx, cancel := context.WithTimeout(ctx, toolPatience)
	defer cancel()
	cmd := n.hostCommand(ctx, "exec git credential fill")
	cmd.Stdin = strings.NewReader("url=" + remote.String() + "\n\n") // escaped, so one line
	out, err := cmd.Output()
	answer := map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		answer[key] = value
	}
	if err != nil || answer["password"] == "" {
		n.options.Notify("network: " + egress.EndpointOf(remote).String() + " wants a login, and the user's git credential helpers have none for it; they can store one by using this remote once on the host")
		return egress.Secret{}
	}
	return egress.BasicAuth(url.UserPassword(answer["username"], answer["password"]))
}
