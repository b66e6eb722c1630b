package hooks

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
)

// goTestFlags make go test name each test that passes, and each failure's whole path.
const goTestFlags = "-v -fullpath"

func verboseGoTest(argv []string) []string {
	if len(argv) < 2 || argv[0] != "go" || argv[1] != "test" || slices.Contains(argv, "-C") { // -C must come first
		return argv
	}
	return slices.Concat(argv[:2], strings.Fields(goTestFlags), argv[2:])
}

func goChanged(ctx context.Context, w *Workspace, p project) ([]string, error) {
	dirs, err := w.affectedGoPackages(ctx, p)
	if len(dirs) == 0 {
		return nil, err
	}
	return verboseGoTest(append([]string{"go", "test"}, operands(p.dir, dirs)...)), nil
}

type goPackage struct {
	dir, importPath      string
	imports, testImports []string
}

// affectedGoPackages returns the folders of the packages that hold p's files,
// of all that import those, directly or not, and of those whose tests do.
func (w *Workspace) affectedGoPackages(ctx context.Context, p project) ([]string, error) {
	module, packages, err := w.listGoPackages(ctx, p.dir)
	if err != nil {
		return nil, err
	}
	importers, byDir := make(map[string][]string), make(map[string]string)
	for _, pkg := range packages {
		byDir[pkg.dir] = pkg.importPath
		for _, imported := range pkg.imports {
			importers[imported] = append(importers[imported], pkg.importPath)
		}
	}
	var queue []string
	for _, file := range p.files {
		if name := path.Base(file); name == "go.mod" || name == "go.sum" || file == p.dir {
			return []string{path.Join(p.dir, "...")}, nil
		}
		if path.Ext(file) == ".go" && !strings.Contains("/"+file, "/testdata/") {
			// The package may be gone, which its importers will notice.
			queue = append(queue, path.Join(module, operand(p.dir, path.Dir(file))))
			continue
		}
		for dir := range upward(file) { // test data and embedded files lie below their package
			if importPath, ok := byDir[dir]; ok {
				queue = append(queue, importPath)
				break
			}
		}
	}
	affected := make(map[string]bool)
	for ; len(queue) > 0; queue = queue[1:] {
		if !affected[queue[0]] {
			affected[queue[0]] = true
			queue = append(queue, importers[queue[0]]...)
		}
	}
	var dirs []string
	for _, pkg := range packages {
		if affected[pkg.importPath] || slices.ContainsFunc(pkg.testImports, func(imported string) bool { return affected[imported] }) {
			dirs = append(dirs, pkg.dir)
		}
	}
	return dirs, nil
}

func (w *Workspace) listGoPackages(ctx context.Context, dir string) (module string, packages []goPackage, err error) {
	const format = `{{with .Module}}{{.Path}}{{end}}|{{.ImportPath}}|{{join .Imports " "}}|{{join .TestImports " "}} {{join .XTestImports " "}}`
	out, err := w.Runner.Run(ctx, Command{Argv: []string{"go", "list", "-e", "-f", format, "./..."}, Dir: dir})
	if err != nil {
		return "", nil, fmt.Errorf("go list: %w", err)
	}
	if out.ExitCode != 0 {
		return "", nil, fmt.Errorf("go list cannot tell which packages are affected; fix this first: %s", brief(plain(out.Stderr)))
	}
	for line := range strings.Lines(string(out.Stdout)) {
		if fields := strings.Split(line, "|"); len(fields) == 4 && fields[0] != "" {
			module = fields[0]
			packages = append(packages, goPackage{
				dir: path.Join(dir, strings.TrimPrefix(fields[1], module)), importPath: fields[1],
				imports: strings.Fields(fields[2]), testImports: strings.Fields(fields[3]),
			})
		}
	}
	return module, packages, nil
}
