package network

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/container/egress"
)

// An ecosystem is a family of installers that share registries.
type ecosystem string

const (
	javascript ecosystem = "npm"
	python     ecosystem = "Python"
	golang     ecosystem = "Go"
	rust       ecosystem = "Cargo"
)

// builtInRegistries are those of tools that have no way to be asked for their default: yarn, pip, uv and cargo.
var builtInRegistries = map[ecosystem]string{
	javascript: "https://registry.yarnpkg.com",
	python:     "https://pypi.org https://files.pythonhosted.org",
	rust:       "https://index.crates.io https://static.crates.io",
}

func ecosystemOf(program string) ecosystem {
	switch strings.TrimRight(filepath.Base(program), "0123456789.") {
	case "npm", "npx", "pnpm", "pnpx", "yarn", "bun", "bunx":
		return javascript
	case "pip", "pipx", "uv", "uvx", "poetry", "pdm", "pipenv", "hatch":
		return python
	case "go":
		return golang
	case "cargo":
		return rust
	}
	return ""
}

// grantRegistries lets a command read an ecosystem's registries, as the user.
func (n *Network) grantRegistries(g *Grant, kind ecosystem) {
	s := n.settings
	var list []string
	switch kind {
	case javascript:
		registry := cmp.Or(npmVariable("registry"), s.npm["registry"])
		if registry == "" {
			registry = n.ask("npm", "config", "get", "registry", "--logs-max=0", "--no-update-notifier")
			list = append(list, builtInRegistries[kind])
		}
		list = append(list, registry)
		for _, key := range slices.Sorted(maps.Keys(s.npm)) {
			if strings.HasSuffix(key, ":registry") {
				list = append(list, s.npm[key])
			}
		}
		// The sandbox's .npmrc is for working offline.
		g.Env["npm_config_prefer_offline"], g.Env["npm_config_fetch_retries"] = "false", "2"
	case python:
		for _, name := range indexVariables {
			list = append(list, s.get(name))
		}
		if s.pythonIndex() == "" {
			list = append(list, builtInRegistries[kind])
		}
	case golang:
		proxies, sums, _ := strings.Cut(n.ask("go", "env", "GOPROXY", "GOSUMDB"), "\n")
		if name, _, _ := strings.Cut(sums, "+"); name != "off" && name != "" && !strings.Contains(sums, " ") {
			sums = "https://" + name
		}
		list = append(list, proxies, sums)
	case rust:
		list = append(slices.Clone(s.cargo), builtInRegistries[kind])
	}
	for _, registry := range urlsIn(strings.Join(list, " ")) {
		n.grantRegistry(g, kind, registry)
	}
}

func (n *Network) grantRegistry(g *Grant, kind ecosystem, registry *url.URL) {
	to := egress.EndpointOf(registry)
	site := func(folder string, secret egress.Secret) *egress.Site {
		return &egress.Site{
			URL: &url.URL{Scheme: registry.Scheme, Host: registry.Host, Path: folder}, Secret: secret, Permits: onlyReads, Private: true,
			// Registries keep large files in stores whose whole host must not be opened.
			Redirects: func(to egress.Endpoint) bool { return to.Host != "" && !g.overriddenBy(n.decide(to)) },
		}
	}
	opened := g.open(to, "read the "+string(kind)+" registry", "read the "+string(kind)+" registry at "+to.String())
	// Files often lie beside the index. The secret is not for the rest of the host, which may be a whole forge.
	folder := strings.TrimSuffix(strings.TrimSuffix(registry.Path, "/"), "/simple")
	if secret := n.registrySecret(kind, registry); secret.Header != "" {
		opened.sites = append([]*egress.Site{site(folder, secret)}, opened.sites...)
	}
	opened.sites = append(opened.sites, site("", egress.Secret{}))
}

// onlyReads keeps an install script from publishing. npm's audit posts its question.
func onlyReads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead ||
		r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/-/npm/v1/security/advisories/bulk")
}

func (n *Network) registrySecret(kind ecosystem, registry *url.URL) egress.Secret {
	if registry.User != nil {
		return egress.BasicAuth(registry.User)
	}
	// npm keys each secret by a URL without its scheme, and takes the longest that fits.
	prefix := "//" + registry.Host + strings.TrimSuffix(registry.Path, "/")
	for ; kind == javascript && len(prefix) > len("//"); prefix = prefix[:strings.LastIndexByte(prefix, '/')] {
		get := func(key string) string {
			return cmp.Or(n.settings.npm[prefix+"/:"+key], n.settings.npm[prefix+":"+key])
		}
		for _, scheme := range [][2]string{{"Bearer ", get("_authToken")}, {"Basic ", get("_auth")}} {
			if scheme[1] != "" {
				return egress.Secret{Header: "Authorization", Value: scheme[0] + scheme[1], Parts: []string{scheme[1]}}
			}
		}
		if password, err := base64.StdEncoding.DecodeString(get("_password")); err == nil && len(password) > 0 {
			return egress.BasicAuth(url.UserPassword(get("username"), string(password)))
		}
	}
	return n.netrcSecret(registry.Hostname())
}

// ask returns what one of the user's tools prints, or nothing if they do not have it.
func (n *Network) ask(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), toolPatience)
	defer cancel()
	out, _ := n.hostCommand(ctx, `exec "$@"`, append([]string{program}, args...)...).Output()
	return strings.TrimSpace(string(out))
}
