package shell

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// assess fills in what the table says of a command: its files, hosts and risks.
func (a *analyzer) assess(c *Command, r *reading) {
	if r.opaque != "" && (r.options.any(r.opaque) || r.hasUnknownOption()) {
		a.unknown(c.Text)
	}
	for _, o := range r.options {
		if c.Program == "git" && o.name == "-c" && strings.HasPrefix(strings.ToLower(o.value.text), "alias.") {
			a.unknown(c.Text)
		}
		if r.output.has(o.name) && o.value.text != "-" && a.spend(len(r.dir)) {
			c.Files = append(c.Files, o.value.file(r.dir, Write))
		}
	}
	c.Routine = r.routine && !r.options.any(r.unsafe) && !r.options.any(r.output) && !c.HasUnknownWords() &&
		(!r.bare || len(r.operands) == 0) && !slices.ContainsFunc(r.options, r.abbreviatesUnsafe)
	if r.options.any("--help --version") && len(r.operands) == 0 {
		return
	}
	if a.spend(len(r.operands) * len(r.dir)) {
		c.addOperands(r)
	}
	if (r.only == "" || r.options.any(r.only)) && !r.options.any(r.unless) {
		c.Risks = r.risks
		c.addRemotes(r)
	}
	if c.Risks&Delete == 0 {
		c.Files = slices.DeleteFunc(c.Files, func(f File) bool { return f.Access == Remove })
	}
}

func (r *reading) abbreviatesUnsafe(o option) bool {
	return strings.HasPrefix(o.name, "--") && r.unsafe.has(r.unsafe.complete(o.name))
}

// hasUnknownOption reports whether an option could turn out to be any option.
func (r *reading) hasUnknownOption() bool {
	return slices.ContainsFunc(r.options, func(o option) bool { return strings.Contains(o.name, Unknown) }) ||
		len(r.operands) > 0 && strings.HasPrefix(r.operands[0].text, Unknown)
}

func (c *Command) addOperands(r *reading) {
	if r.each == 0 && r.last == 0 {
		return
	}
	operands := r.operands
	if r.skip > 0 && !r.options.any(r.skipUnless) {
		operands = operands[min(r.skip, len(operands)):]
	}
	if len(operands) == 0 && r.orHere {
		operands = []word{literal("./")}
	}
	each, last := r.each, cmp.Or(r.last, r.each)
	if r.options.any(r.inPlace) {
		each, last = Write, Write
	} else if r.options.any(r.output) {
		last = each
	}
	for i, operand := range operands {
		access := each
		if i == len(operands)-1 && (i > 0 || r.last == 0) {
			access = last
		}
		if access != 0 && operand.text != "-" && operand.text != "" {
			c.Files = append(c.Files, operand.file(r.dir, access))
		}
	}
}

// addRemotes finds the hosts that a command names, and drops the risk of a
// download where all of them are the sandbox itself.
func (c *Command) addRemotes(r *reading) {
	operands := r.operands
	switch r.remote {
	case versions:
		if !slices.ContainsFunc(operands, func(w word) bool { return strings.LastIndexByte(w.text, '@') > 0 }) {
			c.Risks = 0
		}
	case urls:
		if url, ok := r.options.find("--url"); ok {
			operands = append(slices.Clip(operands), url)
		}
		if !r.options.any(r.indirect) {
			c.Risks &^= Download
		}
		for _, operand := range operands {
			if host := urlHost(operand.guess, "80"); !isLocal(host) && !strings.HasPrefix(operand.guess, "file://") {
				c.reach(host)
			}
		}
	case login:
		if len(operands) == 0 || isLocal(urlHost(operands[0].guess, "22")) {
			c.Risks &^= Download
		} else if c.Program == "ssh" && !r.options.any("-p") {
			c.reach(urlHost(operands[0].guess, "22"))
		}
	case repository, namedRemote:
		c.addRepositories(r)
	}
}

func (c *Command) addRepositories(r *reading) {
	local := len(r.operands) > 0
	for i, operand := range r.operands {
		if i > 0 && c.Program == "git" {
			break
		}
		text := operand.guess
		before, _, hasColon := strings.Cut(text, ":")
		switch {
		case strings.HasPrefix(text, "file://") || strings.HasPrefix(text, "/") || strings.HasPrefix(text, "."):
		case hasColon && !strings.Contains(before, "/"):
			host := urlHost(before, "22")
			if strings.Contains(text, "://") {
				host = urlHost(text, "22")
			}
			if !isLocal(host) {
				c.reach(host)
				local = false
			}
		case r.remote == namedRemote || strings.Contains(before, Unknown) && c.Program == "git":
			local = false
		}
	}
	if local {
		c.Risks &^= Download
	}
}

func (c *Command) reach(hostPort string) {
	if c.Risks&GitPush == 0 {
		c.Risks |= Download
	}
	if !strings.Contains(hostPort, Unknown) && !strings.HasPrefix(hostPort, ":") {
		c.Hosts = append(c.Hosts, hostPort)
	}
}

// urlHost returns the host:port of a URL whose scheme may be missing and whose
// parts may be unknown, which net/url would refuse.
func urlHost(url, port string) string {
	if scheme, rest, ok := strings.Cut(url, "://"); ok && !strings.ContainsAny(scheme, "/?#") {
		url = rest
		switch strings.ToLower(scheme) {
		case "https", "wss":
			port = "443"
		case "http", "ws":
			port = "80"
		case "ftp":
			port = "21"
		case "git":
			port = "9418"
		}
	}
	if end := strings.IndexAny(url, "/?#"); end >= 0 {
		url = url[:end]
	}
	url = url[strings.LastIndexByte(url, '@')+1:]
	if _, _, err := net.SplitHostPort(url); err == nil {
		return url
	}
	return net.JoinHostPort(strings.Trim(url, "[]"), port)
}

// socketHost recognises bash's /dev/tcp/HOST/PORT.
func socketHost(name string) (string, bool) {
	if !strings.HasPrefix(name, "/dev/tcp/") && !strings.HasPrefix(name, "/dev/udp/") {
		return "", false
	}
	host, port, _ := strings.Cut(name[len("/dev/tcp/"):], "/")
	return net.JoinHostPort(host, port), true
}

func isLocal(hostPort string) bool {
	host, _, _ := net.SplitHostPort(hostPort)
	if address, err := netip.ParseAddr(host); err == nil {
		return address.IsLoopback() || address.IsUnspecified()
	}
	host = strings.ToLower(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}
