package upstream

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/rawjson"
)

const (
	redacted = "[redacted]"
	// A shorter value would turn up by chance, and hiding it would spoil results.
	shortestSecret = 6
)

// placeholders are the passwords of local databases. They are also words in tools' names and schemas.
var placeholders = []string{"password", "postgres", "secret", "changeme", "example", "default", "administrator", "development", "localhost", "disabled", "enabled"}

// settingWords end the names of variables that are seldom secret, and whose values results are full of.
var settingWords = []string{
	"user", "username", "logname", "email", "name", "lang", "tz", "region", "host", "port", "url", "uri", "endpoint", "domain",
	"env", "mode", "level", "version", "project", "org", "owner", "repo", "profile", "id", "database", "db", "dir", "path",
}

func soundsHarmless(name string) bool {
	name = strings.ToLower(name)
	last := name[strings.LastIndexByte(name, '_')+1:]
	return slices.Contains(settingWords, last) && !strings.Contains(name, "hook") && (last == "url" || !soundsSecret(name))
}

// secrets are the values that must not leave this package. The zero value has none.
type secrets struct {
	mu        sync.Mutex // guards spellings
	spellings []string
	current   atomic.Pointer[redactor]
}

type redactor struct {
	replacer *strings.Replacer
	anchors  [][]byte // a part of each spelling that JSON encoders leave alone
}

func (s *secrets) add(values ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := len(s.spellings)
	for _, value := range values {
		if value = strings.TrimSpace(value); len(value) < shortestSecret || slices.Contains(placeholders, strings.ToLower(value)) {
			continue
		}
		quoted := rawjson.Quote(value)
		escaped, _ := json.Marshal(value)
		// An echo is often inside JSON text, a URL or a header. A log has a key a line at a time.
		for _, spelling := range append(strings.Split(value, "\n"), value, string(quoted[1:len(quoted)-1]), string(escaped[1:len(escaped)-1]),
			url.QueryEscape(value), base64.RawStdEncoding.EncodeToString([]byte(value))) {
			if len(spelling) >= shortestSecret && !slices.Contains(s.spellings, spelling) {
				s.spellings = append(s.spellings, spelling)
			}
		}
	}
	if len(s.spellings) == known {
		return
	}
	slices.SortFunc(s.spellings, func(a, b string) int { return len(b) - len(a) }) // one may contain another
	r, pairs := new(redactor), []string(nil)
	for _, spelling := range s.spellings {
		pairs = append(pairs, spelling, redacted)
		runs := append(strings.FieldsFunc(spelling, func(c rune) bool { return !isAlphanumeric(c) }), "")
		r.anchors = append(r.anchors, []byte(slices.MaxFunc(runs, func(a, b string) int { return len(a) - len(b) })))
	}
	slices.SortFunc(r.anchors, bytes.Compare)
	r.anchors, r.replacer = slices.CompactFunc(r.anchors, bytes.Equal), strings.NewReplacer(pairs...)
	s.current.Store(r)
}

func isAlphanumeric(c rune) bool {
	return c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
}

func (s *secrets) hide(text string) string {
	if r := s.current.Load(); r != nil {
		return r.replacer.Replace(text)
	}
	return text
}

func (s *secrets) hideInError(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(s.hide(err.Error()))
}

// hideInJSON decodes strings only if a secret may be among them.
func (s *secrets) hideInJSON(data []byte) []byte {
	r := s.current.Load()
	if r == nil || !slices.ContainsFunc(r.anchors, func(anchor []byte) bool { return bytes.Contains(data, anchor) }) {
		return data
	}
	return rawjson.ReplaceTexts(data, r.replacer.Replace)
}

func soundsSecret(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return !isAlphanumeric(c) })
	return slices.ContainsFunc(words, func(word string) bool {
		return word == "pat" || word == "sig" || slices.ContainsFunc([]string{"token", "key", "secret", "password", "passwd", "pass", "auth", "authorization", "credential", "credentials", "cookie"},
			func(ending string) bool { return strings.HasSuffix(word, ending) })
	})
}

// An expander fills in an entry's ${VARIABLES}, and notes the secrets that it comes by.
type expander struct {
	secrets         *secrets
	home, workspace string
	err             error
}

// expand knows ${NAME}, ${NAME:-default} and ${env:NAME}. What the host's
// variables put into a value with a key is secret, unless it is a path or sounds like a setting.
func (e *expander) expand(key, text string) string {
	var out strings.Builder
	for {
		before, rest, _ := strings.Cut(text, "${")
		reference, after, closed := strings.Cut(rest, "}")
		if !closed {
			e.note(key, out.String()+text)
			return out.String() + text
		}
		name, fallback, hasFallback := strings.Cut(strings.TrimPrefix(reference, "env:"), ":-")
		value, isSet := os.LookupEnv(name)
		switch {
		case name == "workspaceFolder" || name == "CLAUDE_PROJECT_DIR":
			value = e.workspace
		case name == "userHome":
			value = e.home
		case value == "" && hasFallback:
			value = fallback
		case !isSet:
			e.err = cmp.Or(e.err, fmt.Errorf("its entry uses ${%.80s}, which is not set where the client starts mcp-runtime; set it there, or write the value in the entry", reference))
		case isPath(value):
		case soundsSecret(name) && !soundsHarmless(name), key != "" && (!soundsHarmless(key) || !soundsHarmless(name)):
			e.secrets.add(value)
		}
		out.WriteString(before + value)
		text = after
	}
}

// isPath tells a file's name from a key that happens to start with a slash.
func isPath(value string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(value, "/"), "/")
	_, err := os.Stat("/" + top)
	return strings.HasPrefix(value, "/") && err == nil
}

func (e *expander) note(key, value string) {
	if soundsSecret(key) && !soundsHarmless(key) && !isPath(value) {
		_, credential, _ := strings.Cut(value, " ") // after a scheme such as Bearer
		e.secrets.add(value, credential)
	}
	if address, err := url.Parse(value); err == nil && address.Host != "" {
		password, _ := address.User.Password()
		e.secrets.add(password)
		for name, values := range address.Query() {
			if soundsSecret(name) {
				e.secrets.add(values...)
			}
		}
	}
}

func (e *expander) entry(entry config.Server) (config.Server, error) {
	table := func(in map[string]string) map[string]string {
		out := map[string]string{}
		for key, value := range in {
			out[key] = e.expand(key, value)
		}
		return out
	}
	entry.Command, entry.Dir, entry.URL = e.expand("", entry.Command), e.expand("", entry.Dir), e.expand("", entry.URL)
	entry.Env, entry.Headers = table(entry.Env), table(entry.Headers)
	entry.OAuth.ClientID, entry.OAuth.ClientSecret = e.expand("", entry.OAuth.ClientID), e.expand("secret", entry.OAuth.ClientSecret)
	entry.Args = slices.Clone(entry.Args)
	for i, arg := range entry.Args {
		entry.Args[i] = e.expand("", arg)
		// --token=X, API_KEY=X, "Authorization: X" and --token X
		if at := strings.IndexAny(entry.Args[i], "=:"); at > 0 {
			e.note(entry.Args[i][:at], strings.TrimSpace(entry.Args[i][at+1:]))
		}
		if i > 0 && strings.HasPrefix(entry.Args[i-1], "-") && !strings.Contains(entry.Args[i-1], "=") && !strings.HasPrefix(arg, "-") {
			e.note(entry.Args[i-1], entry.Args[i])
		}
	}
	return entry, e.err
}
