package e2e

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
)

func TestImageIsTriedOutBeforeItsPinMoves(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	host, push := f.Registry()
	var system []string
	for _, path := range append(strings.Fields(f.Host("ldd /bin/cat | grep -o '/[^ ]*'")), "/bin/cat") {
		system = append(system, path+"="+f.Read(path))
	}
	release := func(file string) {
		push("tiny:1", imageOf(t, v1.Config{}, tarOf(t, system...), tarOf(t, file)))
		f.Done("image", "pull", host+"/tiny:1")
	}
	version := func() string {
		return f.Serve().Must("bash_exec", args{"program": "cat", "args": []string{"/version"}}).Stdout
	}
	f.Configure("sandbox: {image: '" + host + "/tiny:1'}\nhooks: {check: [cat, /version]}")
	release("version=one")
	assert.Contains(t, f.Lock(), "it was not pinned")

	release("other=two")
	assert.Contains(t, f.CLI("lock").Stderr, "hooks_check failed")
	assert.Equal(t, "one", version())
	release("version=three")
	assert.Equal(t, 1, f.CLI("lock", "--check").Code)
	assert.Contains(t, f.Lock(), "it was sha256:")
	assert.Equal(t, "three", version())
	f.Lock("--rollback")
	assert.Equal(t, "one", version())
}
