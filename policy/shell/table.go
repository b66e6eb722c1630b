package shell

const (
	offline   = "--offline --no-index --dry-run"
	gitUnsafe = "--output --ext-diff --textconv --open-files-in-pager -O"
)

// programs is all that is known about particular programs. One that is missing
// has no risks, names no files and starts nothing that rules can see; the
// sandbox confines it all the same.
var programs = []program{
	// Wrappers that add nothing to the command they start.
	{names: "command", starts: command, transparent: true, inShell: true, inert: "-v -V"},
	{names: "builtin", starts: command, transparent: true, inShell: true},
	{names: "exec", starts: command, transparent: true, valued: "-a", unsafe: "-a"},
	{names: "env", starts: command, transparent: true, assigns: true, valued: "-u --unset -C --chdir -S --split-string -a --argv0",
		chdir: "-C --chdir", opaque: "-S --split-string", unsafe: "-S --split-string -a --argv0"},
	{names: "nohup setsid", starts: command, transparent: true},
	{names: "nice", starts: command, transparent: true, valued: "-n --adjustment"},
	{names: "ionice", starts: command, transparent: true, valued: "-c --class -n --classdata", inert: "-p -P -u"},
	{names: "stdbuf", starts: command, transparent: true, valued: "-i -o -e --input --output --error"},
	{names: "timeout", starts: command, transparent: true, skip: 1, valued: "-s --signal -k --kill-after"},
	{names: "time", starts: command, transparent: true, valued: "-f --format -o --output", output: "-o --output", unsafe: "-o --output"},
	{names: "bash sh dash", starts: interpreter, transparent: true, plusOptions: true,
		valued: "-o -O --rcfile --init-file", unsafe: "--rcfile --init-file -i"},
	{names: "eval", starts: joined, transparent: true, inShell: true, wholeOptions: true},

	// Programs that start others, and are judged in their own right too.
	{names: "zsh ksh ash mksh rbash fish", starts: interpreter, plusOptions: true, valued: "-o -O"},
	{names: "source .", starts: sourced, inShell: true},
	{names: "trap", starts: handler},
	{names: "xargs", starts: perInput, attached: "-i -e -l --replace --eof --max-lines",
		valued: "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars --process-slot-var"},
	{names: "find", starts: perFile, permutes: true, wholeOptions: true, routine: true,
		unsafe: "-delete -exec -execdir -ok -okdir -fprint -fprint0 -fprintf -fls"},
	{names: "fd fdfind", routine: true, opaque: "-x -X --exec --exec-batch", unsafe: "-x -X --exec --exec-batch"},
	{names: "parallel", starts: anything},
	{names: "watch", starts: joined, valued: "-n --interval -q --equexit"},
	{names: "flock", starts: command, skip: 1, valued: "-w --timeout --wait -E --conflict-exit-code -c --command", script: "-c --command"},
	{names: "taskset chrt", starts: command, skip: 1, inert: "-p"},
	{names: "busybox toybox setarch valgrind xvfb-run prlimit catchsegv", starts: command},
	{names: "strace ltrace", starts: command, valued: "-a -b -e -E -I -o -O -p -P -s -S -u -X", output: "-o"},
	{names: "script", starts: handler, permutes: true, valued: "-c --command", script: "-c --command"},
	{names: "hash", opaque: "-p"},
	{names: "enable", opaque: "-f"},
	{names: "mapfile readarray complete compgen", opaque: "-C -W -F"},
	{names: "bind jobs", opaque: "-x"},
	{names: "fc", starts: anything},
	{names: "--", starts: anything}, // what the parser makes of `time -- COMMAND`
	{names: "python pypy", starts: module, valued: "-m -c -W -X", final: "-m -c"},
	{names: "node deno perl ruby php lua awk gawk mawk", exact: true},

	// Raising privilege.
	{names: "sudo doas pkexec", risks: Privilege, starts: command, assigns: true, orShell: true, chdir: "-D --chdir",
		valued: "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir --chroot --role --type"},
	{names: "su runuser", risks: Privilege, starts: command, permutes: true, orShell: true, skip: 1,
		valued: "-c --command -s --shell -g --group -G -u --user", script: "-c --command", opaque: "-u --user"},
	{names: "chroot", risks: Privilege, starts: command, orShell: true, skip: 1, valued: "--userspec --groups"},
	{names: "unshare nsenter setpriv fakeroot", risks: Privilege, starts: command, orShell: true,
		valued: "-t --target -S --setuid -G --setgid --reuid --regid --groups"},
	{names: "mount umount setcap", risks: Privilege},

	// Reading.
	{names: "true false : echo pwd whoami id uname nproc seq sleep basename dirname which type tr expr", routine: true},
	{names: "test [ printf", routine: true, unsafe: "-v"},
	{names: "date", routine: true, unsafe: "-s --set"},
	{names: "cd pushd"},
	{names: "ls stat du df readlink realpath", routine: true, each: Look, valued: "-I --ignore --format --printf --exclude --relative-to"},
	{names: "tree", routine: true, each: Look, valued: "-L -I -P -o", output: "-o", unsafe: "-R"},
	{names: "file", routine: true, each: Look, unsafe: "-C --compile"},
	{names: "cat tac nl wc cmp comm od hexdump strings base64 md5sum sha1sum sha256sum sha512sum rev", routine: true, each: Read},
	{names: "head tail", routine: true, each: Read, valued: "-n -c --lines --bytes"},
	{names: "cut paste", routine: true, each: Read, valued: "-d -f -c -b --delimiter --fields"},
	{names: "diff", routine: true, each: Read, valued: "-x --exclude -I -U -L --label"},
	{names: "sort", routine: true, each: Read, valued: "-k -t -o -T -S --output", output: "-o --output", unsafe: "--compress-program --output"},
	{names: "uniq xxd", each: Read, last: Write, valued: "-f -s -w -l -c -g"},
	{names: "less more", each: Read},
	{names: "grep egrep fgrep", routine: true, each: Read, skip: 1, skipUnless: "-e -f --regexp --file",
		valued: "-e -f -m -A -B -C -d --regexp --file --include --exclude --exclude-dir --max-count --context"},
	{names: "rg", routine: true, each: Read, skip: 1, skipUnless: "-e -f --regexp --file --files", unsafe: "--pre --hostname-bin",
		valued: "-e -f -m -A -B -C -g -t -T -r -j -M --regexp --file --glob --iglob --type --replace --max-count --context " +
			"--max-depth --sort --sortr --color --colors --type-not --type-add --max-columns --max-filesize --encoding --threads"},
	{names: "jq", routine: true},

	// Writing and deleting.
	{names: "sed", exact: true, each: Read, skip: 1, skipUnless: "-e -f --expression --file", valued: "-e -f --expression --file",
		attached: "-i", inPlace: "-i --in-place"},
	{names: "tee", each: Write},
	{names: "touch mkdir truncate", each: Write, valued: "-d -t -r -m -s --date --reference --mode --size"},
	{names: "chmod chown chgrp", each: Write, skip: 1},
	{names: "cp install", each: Read, last: Write, valued: "-t --target-directory -m -o -g -S", output: "-t --target-directory"},
	{names: "mv", each: Write, valued: "-t --target-directory -S", output: "-t --target-directory"},
	{names: "ln", last: Write},
	{names: "rm unlink rmdir rimraf", risks: Delete, each: Remove},
	{names: "shred", risks: Delete, each: Remove, valued: "-n -s --iterations --size"},

	// The network.
	{names: "curl", risks: Download, remote: urls, indirect: "-K --config -x --proxy --resolve --connect-to", output: "-o --output",
		valued: "-A -b -c -C -d -D -e -E -F -H -K -m -o -r -T -u -U -w -x -X -y -Y -z --url --output --output-dir --header --request " +
			"--data --data-raw --data-binary --data-urlencode --json --form --user --user-agent --referer --cookie --cookie-jar " +
			"--max-time --connect-timeout --retry --retry-delay --retry-max-time --max-redirs --write-out --upload-file --range " +
			"--dump-header --config --proxy --noproxy --resolve --connect-to --cacert --cert --key --proto --limit-rate --unix-socket"},
	{names: "wget", risks: Download, remote: urls, indirect: "-i --input-file", output: "-O --output-document -P --directory-prefix",
		valued: "-O -o -P -i -t -T -U -e --output-document --directory-prefix --input-file --header --post-data --tries --timeout"},
	{names: "ssh sftp", risks: Download, remote: login, valued: "-b -c -D -E -F -i -J -l -L -o -p -R -S -W"},
	{names: "nc ncat netcat telnet ftp", risks: Download, remote: login, unless: "-l -U", valued: "-w -p -s -q -i"},
	{names: "scp rsync", risks: Download, remote: repository, valued: "-e -i -o --exclude --include --filter"},
	{names: "aria2c yt-dlp", risks: Download},

	// Git.
	{names: "git", valued: "-C -c --git-dir --work-tree --namespace --config-env --attr-source", chdir: "-C",
		harmless: "--no-pager -P --no-optional-locks --literal-pathspecs --no-replace-objects --no-advice"},
	{of: "git", names: "status log show diff blame grep shortlog describe rev-parse rev-list ls-files ls-tree cat-file merge-base show-ref",
		routine: true, unsafe: gitUnsafe},
	{of: "git", names: "push", risks: GitPush, remote: namedRemote, valued: "-o --push-option --repo", opaque: "--receive-pack --exec"},
	{of: "git", names: "send-pack", risks: GitPush},
	{of: "git", names: "fetch pull ls-remote", risks: Download, remote: namedRemote, valued: "--depth -j --jobs -X -s"},
	{of: "git", names: "clone", risks: Download, remote: repository, valued: "-b --branch --depth -o --origin -c --config --filter -j --reference"},
	{of: "git", names: "clean", risks: Delete, unless: "-n --dry-run", each: Remove, orHere: true, valued: "-e --exclude"},
	{of: "git", names: "rebase", valued: "-x --exec", script: "-x --exec"},
	{of: "git_submodule", names: "update add", risks: Download},
	{of: "git_submodule", names: "foreach", starts: joined},
	{of: "git_bisect", names: "run", starts: command},
	{of: "git_lfs git_subtree", names: "push", risks: GitPush},
	{of: "git_lfs git_subtree git_remote", names: "fetch pull update", risks: Download},
	{of: "gh_repo", names: "clone", risks: Download},
	{of: "gh", names: "api", risks: Download},
	{of: "gh_pr gh_issue gh_release gh_run", names: "list view create download", risks: Download},

	// JavaScript.
	{names: "npm pnpm bun", valued: "--prefix -C --dir --cwd -w --workspace --filter -F --registry --loglevel",
		chdir: "--prefix -C --dir --cwd", harmless: "-s --silent --loglevel -w --workspace --filter -F -r --offline"},
	{names: "yarn", risks: Install, unless: offline + " -v", valued: "--cwd", chdir: "--cwd", harmless: "-s --silent --offline"},
	{of: "npm pnpm yarn bun", names: "install i ci add update up upgrade install-test", risks: Install, unless: offline},
	{of: "npm pnpm yarn bun", names: "test t build lint typecheck", routine: true, unsafe: "--script-shell --node-options"},
	{of: "npm_run pnpm_run yarn_run bun_run", names: "test build lint check typecheck", routine: true, unsafe: "--script-shell --node-options"},
	{names: "npx bunx", starts: runner, risks: Install, only: "-y --yes -p --package", unless: offline,
		valued: "-p --package -c --call", script: "-c --call"},
	{of: "npm pnpm yarn bun", names: "exec x", starts: runner, risks: Install, only: "-y --yes -p --package", unless: offline,
		valued: "-p --package -c --call", script: "-c --call"},
	{of: "pnpm yarn", names: "dlx", starts: runner, risks: Install, valued: "-p --package"},
	{names: "tsc jest vitest mocha eslint", routine: true, unsafe: "--fix"},

	// Python.
	{names: "pip", valued: "--python --proxy --log --cache-dir", harmless: "-q --quiet -v --verbose --no-input"},
	{names: "uv", valued: "--directory --project --cache-dir", chdir: "--directory --project", harmless: "-q --quiet --offline"},
	{of: "pip uv_pip uv_tool uv_python pipx pipenv poetry pdm conda mamba micromamba", names: "install add sync update upgrade create",
		risks: Install, unless: offline},
	{of: "pip", names: "download", risks: Download, unless: offline},
	{of: "uv", names: "sync add lock", risks: Install, unless: offline},
	{of: "uv poetry pdm pipenv hatch conda mamba micromamba", names: "run", starts: runner, risks: Install, only: "--with", unless: offline,
		valued: "--with --python -p --extra --group --package --project --directory --env-file -n --name"},
	{names: "uvx", starts: runner, risks: Install, unless: offline, valued: "--from --with --python -p"},
	{of: "pipx uv_tool", names: "run", starts: runner, risks: Install, unless: offline, valued: "--from --with --spec --python"},
	{names: "pytest unittest mypy pyright", routine: true},
	{of: "ruff", names: "check", routine: true, unsafe: "--fix --fix-only --add-noqa"},

	// Go, Rust and other build tools.
	{names: "go", wholeOptions: true, valued: "-C", chdir: "-C"},
	{of: "go", names: "build test vet list version doc", routine: true, wholeOptions: true,
		unsafe: "-exec -toolexec -vettool -ldflags -o --exec --toolexec --vettool --ldflags --o"},
	{of: "go", names: "get", risks: Install},
	{of: "go", names: "install run", risks: Install, remote: versions, wholeOptions: true},
	{of: "go_mod", names: "download", risks: Download},
	{names: "cargo", plusOptions: true, valued: "--config -Z -C --color", chdir: "-C", harmless: "-q --quiet -v --verbose --offline --locked --frozen --color"},
	{of: "cargo", names: "build check test clippy bench doc tree", routine: true, unsafe: "--config --fix"},
	{of: "cargo", names: "install add update", risks: Install, unless: offline + " --frozen"},
	{of: "cargo", names: "fetch", risks: Download, unless: offline + " --frozen"},
	{names: "make", routine: true, valued: "-C --directory -f --file", chdir: "-C --directory", attached: "-j", harmless: "-j --jobs -s -k",
		unsafe: "-f --file --makefile --eval -E"},
	{of: "make", names: "all build test check lint", routine: true, bare: true, unsafe: "-f --file --makefile --eval -E"},
	{of: "mvn gradle dotnet swift mix zig", names: "build test compile check", routine: true, bare: true},

	// Other package managers.
	{names: "apt apt-get aptitude dnf yum apk zypper", valued: "-o -c -t", harmless: "-y -q --yes --quiet"},
	{of: "apt apt-get aptitude dnf yum apk zypper brew snap rustup", names: "install add update upgrade dist-upgrade full-upgrade build-dep",
		risks: Install, unless: "--no-download -s --simulate"},
	{names: "pacman", risks: Install, only: "-S --sync -U --upgrade"},
	{of: "gem bundle composer cpanm mise asdf nvm pyenv playwright rustup_toolchain rustup_target rustup_component",
		names: "install add update require", risks: Install, unless: "--local"},
	{of: "bundle", names: "exec", starts: runner},
	{of: "docker podman", names: "pull", risks: Download},
	{of: "kubectl helm terraform", names: "version", routine: true},
}
