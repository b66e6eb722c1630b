package network

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mcp-runtime/container"
	"mcp-runtime/internal/devenv"
	"mcp-runtime/internal/xdg"
)

// settings are what the user's own package tools are told, by variables and by
// files outside any workspace. A project's files never choose what gets opened.
type settings struct {
	npm         map[string]string // as in .npmrc
	values      map[string]string // by the variable that holds each
	cargo       []string          // URLs
	authorities []string          // files of certificates
}

// indexVariables list the URLs of Python's indexes.
var indexVariables = []string{"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"}

func readSettings(home string) *settings {
	config := xdg.Base("XDG_CONFIG_HOME", home, ".config")
	s := &settings{npm: map[string]string{}, values: map[string]string{}}
	for _, line := range append(readLines("/etc/npmrc"), readLines(cmp.Or(npmVariable("userconfig"), home+"/.npmrc"))...) {
		s.npm[line.key] = os.ExpandEnv(line.value)
	}
	for _, file := range []string{"/etc/pip.conf", home + "/.pip/pip.conf", config + "/pip/pip.conf", os.Getenv("PIP_CONFIG_FILE")} {
		for _, line := range readLines(file) {
			if line.section == "global" || line.section == "install" {
				s.values["PIP_"+strings.ToUpper(strings.ReplaceAll(line.key, "-", "_"))] = line.value
			}
		}
	}
	s.readUV(readLines(config + "/uv/uv.toml"))
	for _, line := range readLines(config + "/go/env") {
		s.values[line.key] = line.value
	}
	for _, line := range readLines(cmp.Or(os.Getenv("CARGO_HOME"), home+"/.cargo") + "/config.toml") {
		if line.key == "registry" || line.key == "index" {
			s.cargo = append(s.cargo, strings.TrimPrefix(line.value, "sparse+"))
		}
	}
	s.authorities = []string{cmp.Or(npmVariable("cafile"), s.npm["cafile"]), s.values["PIP_CERT"]}
	for _, line := range readLines(home + "/.gitconfig") {
		if strings.EqualFold(line.key, "sslCAInfo") {
			s.authorities = append(s.authorities, strings.Replace(line.value, "~/", home+"/", 1))
		}
	}
	s.authorities = slices.DeleteFunc(s.authorities, func(file string) bool { return !filepath.IsAbs(file) })
	return s
}

func (s *settings) readUV(lines []line) {
	urls, defaults := map[int]string{}, map[int]bool{}
	for _, line := range lines {
		switch {
		case line.key == "index-url":
			s.values["UV_INDEX_URL"] = line.value
		case line.section == "index" && line.key == "url":
			urls[line.table] = line.value
		case line.section == "index" && line.key == "default":
			defaults[line.table] = line.value == "true"
		}
	}
	for _, line := range lines {
		if address := urls[line.table]; line.key == "url" && defaults[line.table] {
			s.values["UV_DEFAULT_INDEX"] = address
		} else if line.key == "url" && address != "" {
			s.values["UV_INDEX"] = strings.TrimSpace(s.values["UV_INDEX"] + " " + address)
		}
	}
}

func (s *settings) get(variable string) string {
	return cmp.Or(os.Getenv(variable), s.values[variable])
}

func npmVariable(key string) string {
	return cmp.Or(os.Getenv("npm_config_"+key), os.Getenv("NPM_CONFIG_"+strings.ToUpper(key)))
}

// variables point the sandbox's tools at the same registries, without their passwords.
func (s *settings) variables() map[string]string {
	variables := map[string]string{}
	for _, name := range indexVariables {
		if value := os.Getenv(name); value != "" {
			variables[name] = withoutPasswords(value)
		}
	}
	for _, name := range []string{"PIP_TRUSTED_HOST", "GOPROXY", "GOSUMDB", "GONOPROXY"} {
		if value := s.get(name); value != "" {
			variables[name] = withoutPasswords(value)
		}
	}
	if registry := npmVariable("registry"); registry != "" {
		variables["npm_config_registry"] = withoutPasswords(registry)
	}
	return variables
}

// pythonIndex is the user's own default index. One tool's mirror serves the other too.
func (s *settings) pythonIndex() string {
	return cmp.Or(s.get("UV_DEFAULT_INDEX"), s.get("UV_INDEX_URL"), s.get("PIP_INDEX_URL"))
}

// files repeat what the user's files say, where a project's own settings outrank
// it. A variable would silently put a public package in the place of a private one.
func (s *settings) files() (mounts []container.Mount) {
	line := func(key, value string) string {
		if value == "" {
			return ""
		}
		return key + " = " + withoutPasswords(value) + "\n"
	}
	add := func(path, header, text string) {
		if text != "" {
			mounts = append(mounts, container.Mount{Kind: container.File, Path: path, Data: []byte(header + text), Optional: true})
		}
	}
	add("/etc/npmrc", "", line("registry", s.npm["registry"]))
	add("/etc/pip.conf", "[global]\n", line("index-url", cmp.Or(s.values["PIP_INDEX_URL"], s.pythonIndex()))+line("extra-index-url", s.values["PIP_EXTRA_INDEX_URL"]))
	var uv string
	for _, index := range urlsIn(s.values["UV_INDEX"]) {
		uv += fmt.Sprintf("[[index]]\nurl = %q\n", withoutPasswords(index.String()))
	}
	if index := s.pythonIndex(); index != "" {
		uv += fmt.Sprintf("[[index]]\nurl = %q\ndefault = true\n", withoutPasswords(index))
	}
	add("/etc/uv/uv.toml", "", uv)
	return mounts
}

func isSeparator(c rune) bool { return strings.ContainsRune(" \t\n,|", c) }

// urlsIn returns the HTTP URLs in a list, where uv may give each a name.
func urlsIn(list string) (urls []*url.URL) {
	for _, word := range strings.FieldsFunc(list, isSeparator) {
		if name, rest, ok := strings.Cut(word, "="); ok && !strings.Contains(name, "/") {
			word = rest
		}
		if u, err := url.Parse(word); err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" {
			urls = append(urls, u)
		}
	}
	return urls
}

// withoutPasswords drops the user and the query from each URL in a list, well-formed or not.
func withoutPasswords(list string) string {
	parts := strings.Split(list, "://")
	for i, part := range parts[1:] {
		// A path may hold an @, but so may what follows a slash in a careless password.
		host, _, _ := strings.Cut(part, "/")
		if _, port, hasColon := strings.Cut(host, ":"); strings.Contains(host, "@") {
			part = part[strings.LastIndexByte(host, '@')+1:]
		} else if hasColon && strings.Trim(port, "0123456789") != "" {
			part = part[strings.LastIndexByte(part, '@')+1:]
		}
		if before, query, ok := strings.Cut(part, "?"); ok {
			if part = before; strings.ContainsFunc(query, isSeparator) {
				part += query[strings.IndexFunc(query, isSeparator):]
			}
		}
		parts[i+1] = part
	}
	return strings.Join(parts, "://")
}

// A line is a setting of an INI file, or a simple one of a TOML file.
type line struct {
	section    string
	table      int // counts the headers before it
	key, value string
}

func readLines(file string) []line { return parseLines(string(devenv.ReadSettings(file))) }

func parseLines(text string) (lines []line) {
	var current line
	for raw := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		trimmed := strings.TrimSpace(raw)
		key, value, assigns := strings.Cut(trimmed, "=")
		switch {
		case trimmed == "" || trimmed[0] == '#' || trimmed[0] == ';':
		case trimmed[0] == '[':
			name, _, _ := strings.Cut(strings.TrimLeft(trimmed, "["), "]")
			current.section, current.table = strings.TrimSpace(name), current.table+1
		case raw[0] != trimmed[0] && !assigns && len(lines) > 0:
			last := &lines[len(lines)-1] // pip's lists go on in indented lines
			last.value = strings.TrimSpace(last.value + " " + trimmed)
		case assigns:
			current.key, current.value = strings.TrimSpace(key), strings.TrimSpace(value)
			if quote := current.value[:min(1, len(current.value))]; quote == `"` || quote == "'" {
				current.value, _, _ = strings.Cut(current.value[1:], quote)
			}
			lines = append(lines, current)
		}
	}
	return lines
}
