package server

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzFilesPath(f *testing.F) {
	f.Add("task.abc", "a b/ü%2F")
	f.Add("a/files/b", "/tmp/x")
	f.Add("%", "%zz")
	f.Fuzz(func(t *testing.T, name, path string) {
		parseFilesPath("/sessions/" + name + path)
		gotName, gotPath, ok := parseFilesPath("/sessions/" + url.PathEscape(name) + "/files/" + url.PathEscape(path))
		if assert.Equal(t, name != "", ok); ok && path != "" {
			assert.Equal(t, []string{name, path}, []string{gotName, gotPath})
		}
	})
}
