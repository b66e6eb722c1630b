package hooks

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// MaxFormatBytes is the size of the largest file that is formatted.
const MaxFormatBytes = 4 << 20

// A Formatter formats one file. After an edit, hand its Format method to text.FormatEdit.
type Formatter struct {
	Name string

	runner  Runner
	command Command
}

// Formatter returns the formatter for file, or nil if there is none. It fails
// if the project or the configuration asks for one that is not installed.
func (w *Workspace) Formatter(file string) (*Formatter, error) {
	ext := path.Ext(file)
	for _, name := range slices.Sorted(maps.Keys(w.Config.Format)) {
		config := w.Config.Format[name]
		if i := slices.IndexFunc(formatters, func(f formatter) bool { return f.name == name }); i >= 0 && len(config.Extensions) == 0 {
			config.Extensions = strings.Fields(formatters[i].extensions)
		}
		if len(config.Command) > 0 && slices.Contains(config.Extensions, ext) {
			return w.bind(name, config.Command, ".", file)
		}
	}
	var candidates []formatter
	for _, f := range formatters {
		if _, overridden := w.Config.Format[f.name]; !overridden && slices.Contains(strings.Fields(f.extensions), ext) {
			candidates = append(candidates, f)
		}
	}
	var missing error
	for dir := range upward(path.Dir(file)) {
		if i := slices.IndexFunc(candidates, func(f formatter) bool { return w.hasAny(dir, f.configs) }); i >= 0 {
			f := candidates[i]
			if !strings.Contains(f.command, "{file}") {
				dir = path.Dir(file) // it can find its settings only from where it runs
			}
			found, err := w.bind(f.name, strings.Fields(f.command), dir, file)
			if err == nil {
				return found, nil
			}
			missing = err
			break
		}
	}
	for _, f := range candidates {
		if f.configs == "" {
			if found, err := w.bind(f.name, strings.Fields(f.command), path.Dir(file), file); err == nil {
				return found, nil
			}
		}
	}
	return nil, missing
}

// InstalledFormatters returns the names of the built-in formatters that can be run from the root.
func (w *Workspace) InstalledFormatters() []string {
	var names []string
	for _, f := range formatters {
		if _, ok := w.program(".", strings.Fields(f.command)[0]); ok {
			names = append(names, f.name)
		}
	}
	return names
}

// hasAny reports whether dir holds one of configs, which are written as in a [formatter].
func (w *Workspace) hasAny(dir, configs string) bool {
	for config := range strings.FieldsSeq(configs) {
		name, mention, mustMention := strings.Cut(config, ":")
		switch {
		case mustMention:
			if strings.Contains(w.manifest(dir, name), mention) {
				return true
			}
		case strings.Contains(name, "*"):
			entries, _ := fs.ReadDir(w.FS, dir) // what cannot be read configures nothing
			if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), strings.TrimSuffix(name, "*")) }) {
				return true
			}
		case w.exists(path.Join(dir, name)):
			return true
		}
	}
	return false
}

func (w *Workspace) bind(name string, command []string, dir, file string) (*Formatter, error) {
	from := path.Dir(file)
	program, ok := w.program(from, command[0])
	if !ok {
		return nil, fmt.Errorf("%s is configured but %s is not installed; install the project's dependencies", name, command[0])
	}
	edition := ""
	if slices.Contains(command, "{edition}") {
		edition = w.rustEdition(from)
	}
	fill := strings.NewReplacer("{file}", operand(dir, file), "{ext}", strings.TrimPrefix(path.Ext(file), "."), "{edition}", edition)
	argv := []string{program}
	for _, arg := range command[1:] {
		argv = append(argv, fill.Replace(arg))
	}
	return &Formatter{name, w.Runner, Command{Argv: argv, Dir: dir}}, nil
}

const editionLine pattern = `(?m)^\s*edition\s*=\s*["'](\d{4})`

// rustEdition does what cargo fmt does: alone, rustfmt assumes 2015 and rejects async.
func (w *Workspace) rustEdition(dir string) string {
	for at := range upward(dir) {
		manifest := w.manifest(at, "Cargo.toml")
		if m := editionLine.find(manifest); m != nil {
			return m[1]
		}
		if manifest != "" && !strings.Contains(manifest, "edition") {
			return "2015"
		}
	}
	return "2021" // a file outside any crate
}

// Format returns src in the project's style. It writes no files.
func (f *Formatter) Format(ctx context.Context, src []byte) ([]byte, error) {
	if len(src) > MaxFormatBytes {
		return nil, fmt.Errorf("the file is over %d MiB; run %s yourself", MaxFormatBytes>>20, f.Name)
	}
	command := f.command
	command.Stdin = src
	out, err := f.runner.Run(ctx, command)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	case out.ExitCode != 0:
		return nil, fmt.Errorf("%s failed with exit code %d: %s", f.Name, out.ExitCode, brief(cmp.Or(plain(out.Stderr), plain(out.Stdout))))
	case len(out.Stdout) == 0 && len(bytes.TrimSpace(src)) > 0:
		return nil, fmt.Errorf("%s printed nothing; a formatter must read stdin and write stdout", f.Name)
	}
	return out.Stdout, nil
}
