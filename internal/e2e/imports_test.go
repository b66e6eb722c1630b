package e2e

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers go from the top. A package, with its sub-packages, may reach only those in lower layers,
// however many unlisted packages lie between.
var layers = [][]string{
	{"cmd"},
	{"server"},
	{"tools", "internal/plugin"},
	{"internal/session", "upstream"},
	{"lspbridge"},
	{"internal/workspace"},
	{"container"},
	{"internal/call"},
	{"policy", "internal/history"},
}

// layerOf returns the listed package that pkg is part of, and how deep that lies; or -1.
func layerOf(pkg string) (listed string, depth int) {
	for depth, layer := range layers {
		for _, listed := range layer {
			if pkg == listed || strings.HasPrefix(pkg, listed+"/") {
				return listed, depth
			}
		}
	}
	return "", -1
}

// wrongImports describes each chain of imports that does not lead down.
func wrongImports(imports map[string][]string) (wrong []string) {
	for pkg := range imports {
		own, depth := layerOf(pkg)
		if depth < 0 {
			if isExample := strings.HasPrefix(pkg, "examples/") && imports[pkg] == nil; !isExample && !strings.HasPrefix(pkg, "internal/") {
				wrong = append(wrong, pkg+" belongs under internal/")
			}
			continue
		}
		var follow func(chain ...string)
		follow = func(chain ...string) {
			for _, next := range imports[chain[len(chain)-1]] {
				if other, otherDepth := layerOf(next); otherDepth < 0 {
					follow(append(chain, next)...)
				} else if other != own && otherDepth <= depth {
					wrong = append(wrong, strings.Join(append(chain, next), " -> "))
				}
			}
		}
		follow(pkg)
	}
	return wrong
}

func TestImportsPointDown(t *testing.T) {
	imports := map[string][]string{}
	require.NoError(t, fs.WalkDir(os.DirFS("../.."), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "testdata", "node_modules"}, entry.Name()) {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.ImportsOnly)
		require.NoError(t, err)
		own := imports[path.Dir(name)]
		for _, spec := range file.Imports {
			if imported, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "mcp-runtime/"); ok && !slices.Contains(own, imported) {
				own = append(own, imported)
			}
		}
		imports[path.Dir(name)] = own
		return nil
	}))
	require.Contains(t, imports["server"], "tools")
	assert.Empty(t, wrongImports(imports))

	assert.ElementsMatch(t, []string{"container -> internal/between -> lspbridge/pool", "policy -> internal/history", "util belongs under internal/"},
		wrongImports(map[string][]string{
			"container": {"container/supervisor", "internal/between"}, "internal/between": {"lspbridge/pool"},
			"policy": {"internal/history"}, "util": nil,
		}))
}
