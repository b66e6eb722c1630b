package hooks

import (
	"context"
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A profile knows the commands of one kind of project. A nil command means that the project has none.
type profile struct {
	name         string
	manifests    string // any of these makes a folder a project
	extensions   string
	coversNested bool // its commands also reach the projects of its kind below it
	check, all   func(w *Workspace, dir string) []string
	changed      func(ctx context.Context, w *Workspace, p project) ([]string, error) // nil means all
}

func profiles() []*profile {
	return []*profile{
		{"go", "go.mod", ".go", false, always("go vet ./..."), always("go test " + goTestFlags + " ./..."), goChanged},
		{"rust", "Cargo.toml", ".rs", true, always("cargo check --all-targets --quiet"), always("cargo test --no-fail-fast"), nil},
		{"node", "package.json", scripts + " .vue .svelte", true, nodeCheck, nodeAll, nodeChanged},
		{"python", "pyproject.toml setup.py setup.cfg pytest.ini tox.ini requirements.txt", ".py .pyi", true, pythonCheck, always(pytest), pythonChanged},
		{"make", "Makefile makefile GNUmakefile", ".c .h .cc .cpp", true, makeTarget("lint", "check"), makeTarget("test", "check"), nil},
	}
}

func always(command string) func(*Workspace, string) []string {
	return func(*Workspace, string) []string { return strings.Fields(command) }
}

func makeTarget(targets ...string) func(*Workspace, string) []string {
	return func(w *Workspace, dir string) []string {
		makefile := "\n" + w.manifest(dir, "GNUmakefile") + "\n" + w.manifest(dir, "makefile") + "\n" + w.manifest(dir, "Makefile")
		for _, target := range targets {
			if pattern(`\n(\S+ +)*`+target+`( +[^\s=]+)* *:($|[^=])`).find(makefile) != nil {
				return []string{"make", target}
			}
		}
		return nil
	}
}

type packageJSON struct {
	Scripts, Dependencies, DevDependencies map[string]string
}

func (w *Workspace) packageJSON(dir string) packageJSON {
	var p packageJSON
	_ = json.Unmarshal([]byte(w.manifest(dir, "package.json")), &p) // a broken manifest offers no commands
	return p
}

func nodeCheck(w *Workspace, dir string) []string {
	scripts := w.packageJSON(dir).Scripts
	for _, name := range []string{"check", "typecheck", "type-check", "lint"} {
		if scripts[name] != "" {
			return []string{"npm", "run", "--silent", name}
		}
	}
	if w.exists(path.Join(dir, "tsconfig.json")) {
		return []string{"tsc", "--noEmit"}
	}
	return nil
}

// nodeRunner returns "vitest", "jest" or "". In a monorepo it may be declared further up.
func (w *Workspace) nodeRunner(dir string) string {
	for at := range upward(dir) {
		p := w.packageJSON(at)
		for _, uses := range []func(string) bool{
			func(runner string) bool { return strings.Contains(p.Scripts["test"], runner) },
			func(runner string) bool { return p.DevDependencies[runner]+p.Dependencies[runner] != "" },
		} {
			for _, runner := range []string{"vitest", "jest"} {
				if uses(runner) {
					return runner
				}
			}
		}
		if p.hasTestScript() {
			break
		}
	}
	return ""
}

func (p packageJSON) hasTestScript() bool {
	return p.Scripts["test"] != "" && !strings.Contains(p.Scripts["test"], "no test specified") // npm init's
}

func nodeAll(w *Workspace, dir string) []string {
	if w.packageJSON(dir).hasTestScript() {
		return []string{"npm", "test", "--silent"}
	}
	switch w.nodeRunner(dir) {
	case "vitest":
		return []string{"vitest", "run", "--passWithNoTests"}
	case "jest":
		return []string{"jest", "--passWithNoTests"}
	}
	return nil
}

func nodeChanged(_ context.Context, w *Workspace, p project) ([]string, error) {
	// The runners follow imports, and cannot follow one to a deleted file or a folder.
	traceable := !slices.ContainsFunc(p.files, func(file string) bool { return !w.exists(file) || path.Ext(file) == "" || file == "." })
	switch runner := w.nodeRunner(p.dir); {
	case traceable && runner == "vitest":
		return append([]string{runner, "related", "--run", "--passWithNoTests"}, operands(p.dir, p.files)...), nil
	case traceable && runner == "jest":
		return append([]string{runner, "--passWithNoTests", "--findRelatedTests"}, operands(p.dir, p.files)...), nil
	}
	return nodeAll(w, p.dir), nil
}

const (
	pytest         = "pytest -q --tb=short -p no:cacheprovider"
	maxPythonDepth = 16
)

func pythonCheck(w *Workspace, dir string) []string {
	for _, checker := range []struct{ configs, command string }{
		{"mypy.ini .mypy.ini pyproject.toml:[tool.mypy] setup.cfg:[mypy]", "mypy ."},
		{"pyrightconfig.json pyproject.toml:[tool.pyright]", "pyright"},
		{"ruff.toml .ruff.toml pyproject.toml:[tool.ruff", "ruff check --no-cache --no-fix --output-format concise"},
		{".flake8 setup.cfg:[flake8] tox.ini:[flake8]", "flake8"},
	} {
		if w.hasAny(dir, checker.configs) {
			return strings.Fields(checker.command)
		}
	}
	return nil
}

func isPythonTest(file string) bool {
	return strings.HasPrefix(path.Base(file), "test_") || strings.HasSuffix(file, "_test.py")
}

// pythonChanged picks the changed tests, and those that import a changed module
// or are named after it. If some file has none, it is used indirectly and all run.
func pythonChanged(_ context.Context, w *Workspace, p project) ([]string, error) {
	sources := make(map[string]string)
	w.walk(p.dir, maxPythonDepth, func(name string, isDir bool) {
		if !isDir && path.Ext(name) == ".py" && isPythonTest(name) {
			sources[name] = w.manifest(".", name)
		}
	})
	var tests []string
	for _, file := range p.files {
		if _, isTest := sources[file]; isTest {
			tests = append(tests, file)
			continue
		}
		module := strings.TrimSuffix(path.Base(file), ".py")
		imports, err := regexp.Compile(`(?m)^\s*(from|import)\s.*\b` + regexp.QuoteMeta(strings.ToValidUTF8(module, "")) + `\b`)
		if err != nil {
			return nil, err
		}
		before := len(tests)
		for test, source := range sources {
			if name := path.Base(test); name == "test_"+module+".py" || name == module+"_test.py" || imports.MatchString(source) {
				tests = append(tests, test)
			}
		}
		if len(tests) == before || module == "conftest" {
			return strings.Fields(pytest), nil
		}
	}
	slices.Sort(tests)
	return append(strings.Fields(pytest), operands(p.dir, slices.Compact(tests))...), nil
}
