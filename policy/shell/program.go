package shell

import (
	"strings"
	"sync"
)

// A program is one row of the table of what is known about programs.
type program struct {
	of    set // the commands whose subcommands these are, with _ for a space
	names set

	// How its options are written.
	valued       set  // take a value
	attached     set  // take a value only in the same word
	final        set  // end its own options
	wholeOptions bool // -abc is one option, not three
	plusOptions  bool // a shell's: +x is an option, and values are never attached
	permutes     bool // it starts something, yet has options after operands

	// What its options mean.
	harmless set // may precede a subcommand without changing what it does
	chdir    set // name the folder to work in
	output   set // name a file to write
	script   set // give a shell script to run
	opaque   set // make it run something that cannot be known

	// What it does to the files that its operands name.
	each, last Access // last is for the final operand of two or more
	skip       int    // leading operands that are not files, or precede the command
	skipUnless set    // options that take their place
	inPlace    set    // options that make it write them
	orHere     bool   // no operand means the current folder

	risks    Risks
	only     set // the risks need one of these options
	unless   set // options that cancel the risks
	remote   remoteKind
	indirect set // options that name other hosts than the operands do

	routine bool // it only reads, or builds or tests the project…
	unsafe  set  // …unless given one of these, which also stop it being transparent
	bare    bool // …or any operand
	exact   bool // its arguments are a program, so an approval holds only for the same ones

	starts      launchKind
	transparent bool // it adds nothing to what it starts
	inShell     bool // what it starts runs in the same shell
	assigns     bool // NAME=value may precede the command
	orShell     bool // with no command, it starts a shell
	inert       set  // options with which it starts nothing
}

// A remoteKind says how a program's operands name hosts.
type remoteKind int

const (
	urls        remoteKind = iota + 1 // each is a URL
	login                             // the first is [user@]host
	repository                        // a URL, host:path, or a local path
	namedRemote                       // the same, but a plain name is a remote
	versions                          // name@version is fetched; anything else is local
)

// A launchKind says how a program's arguments name what it starts.
type launchKind int

const (
	nothing     launchKind = iota
	command                // its operands are a command
	runner                 // the same, as a tool of the project
	module                 // python -m
	interpreter            // a shell
	joined                 // its operands, joined, are a script
	handler                // its first operand is a script
	sourced                // its first operand is a script file
	perInput               // xargs
	perFile                // find
	anything               // it has a command language of its own
)

// The table is indexed on first use, to keep process start cheap.
var (
	indexOnce sync.Once
	byName    map[string]*program
	parents   map[string]bool
	noProgram program
)

func buildIndex() {
	byName, parents = make(map[string]*program, 1024), map[string]bool{}
	for i := range programs {
		p := &programs[i]
		prefixes := []string{""}
		if p.of != "" {
			prefixes = nil
			for parent := range strings.FieldsSeq(string(p.of)) {
				parent = strings.ReplaceAll(parent, "_", " ")
				parents[parent], prefixes = true, append(prefixes, parent+" ")
			}
		}
		for _, prefix := range prefixes {
			for name := range strings.FieldsSeq(string(p.names)) {
				byName[prefix+name] = p
			}
		}
	}
}

func unlisted() *program { return &noProgram }

// lookup finds a program, or a subcommand such as "git push".
func lookup(key string) *program {
	indexOnce.Do(buildIndex)
	if p, ok := byName[key]; ok {
		return p
	}
	return unlisted()
}

func hasSubcommands(key string) bool {
	indexOnce.Do(buildIndex)
	return parents[key]
}

// family drops the version from names such as python3.12.
func family(name string) string {
	if base := strings.TrimRight(name, "0123456789."); base == "python" || base == "pip" || base == "pypy" {
		return base
	}
	return name
}
