#!/usr/bin/env bash
# Installs the outside programs that the tests drive into one world-readable
# folder, and links them in its bin/. With the argument "bench" or "lint", installs
# the benchmark's peers or the linter instead. A program that cannot be installed,
# for want of micromamba, npm or a network, is left out, unless CI is set.
set -euo pipefail

root=${MCP_RUNTIME_TEST_TOOLS:-/var/tmp/mcp-runtime-test-tools}

# Each row gets a folder of its own, so a new row or version reinstalls nothing else.
tools() {
	# installer  package  version  programs
	tool conda  ruff      0.16.9  ruff
	tool conda  pytest    9.1.1   pytest
	tool conda  rust      1.96.0  cargo cargo-fmt rustc rustdoc rustfmt
	tool npm    prettier  3.10.3  prettier
	tool npm    vitest    5.1.2   vitest
	tool npm    jest      30.5.2  jest
	tool conda  uv        0.12.21 uv
	tool npm    pnpm      12.31.0 pnpm
	tool npm    @anthropic-ai/claude-code 2.1.361 claude
	tool npm    @openai/codex 0.182.0 codex
	tool npm    @modelcontextprotocol/conformance 0.2.0-alpha.12 conformance
	tool npm    @modelcontextprotocol/server-everything 2026.8.31 mcp-server-everything
	tool npm    @modelcontextprotocol/server-filesystem 2026.8.31 mcp-server-filesystem
	tool npm    @modelcontextprotocol/server-memory 2026.8.31 mcp-server-memory
	tool npm    @playwright/mcp 0.0.88 playwright-mcp
	tool go     golang.org/x/tools/gopls v0.25.0 gopls
	tool npm    pyright   1.1.414 pyright-langserver
	tool npm    typescript 7.1.2  tsc
	tool npm    typescript 6.0.3  tsserver # the last release that has it
	tool npm    typescript-language-server 6.1.0 typescript-language-server
	tool debian bookworm  12
	tool npm    @modelcontextprotocol/client 2.6.0
	tool npm    @types/node 26.6.13
	tool npm    lru_map   0.3.3
	tool openapi k8s.io/kubernetes v1.34.3
}

# The peers in internal/bench. The system provides bubblewrap, runc, socat and ripgrep.
bench() {
	tool module mvdan.cc/sh/v3 v3.15.0
	tool module tailscale.com v1.90.6
	tool npm    rxjs 7.8.2
	tool npm    @anthropic-ai/sandbox-runtime 0.0.84 srt
	tool npm    supergateway 4.5.0 supergateway
	tool npm    @openai/codex 0.182.0 codex
}

lint() {
	tool go     github.com/golangci/golangci-lint/v2/cmd/golangci-lint v2.16.0 golangci-lint
}

# install_INSTALLER PREFIX PACKAGE VERSION leaves the package's programs in PREFIX/bin.
install_conda() {
	micromamba create --yes --quiet --root-prefix "$root/cache" --prefix "$1" \
		--override-channels --channel conda-forge "$2=$3"
}

# PREFIX/root.tar gets debootstrap's first stage, which has bash, dpkg and apt.
install_debian() {
	local as_root=()
	((EUID == 0)) || as_root=(fakeroot)
	PATH=$PATH:/usr/sbin "${as_root[@]}" debootstrap --foreign --variant=minbase --exclude=e2fsprogs,tzdata "$2" "$1/root" >/dev/null &&
		rm -r "$1"/root/{debootstrap,dev/*,proc,var/cache/apt/archives/*.deb,var/lib/apt/lists/*,usr/share/{doc,info,locale,man}} &&
		tar -C "$1/root" -cf "$1/root.tar" . && rm -r "$1/root"
}

install_go() {
	GOBIN=$1/bin go install "$2@$3"
}

# A Go module's source goes to PREFIX/source, and what it needs to PREFIX/modules.
install_module() {
	local -x GOMODCACHE=$1/modules GOFLAGS=-modcacherw
	go -C / mod download "$2@$3" && cp -r "$GOMODCACHE/$2@$3" "$1/source" && chmod -R u+w "$1/source" && go -C "$1/source" list -e -deps -test ./... >/dev/null
}

install_npm() {
	npm install --global --prefix "$1" --no-audit --no-fund --loglevel error "$2@$3"
}

# Of Kubernetes, only the description of its API is kept.
install_openapi() {
	local -x GOMODCACHE=$1/modules GOFLAGS=-modcacherw
	go -C / mod download "$2@$3" && cp "$GOMODCACHE/$2@$3/api/openapi-spec/swagger.json" "$1" && rm -rf "$GOMODCACHE"
}

tool() {
	local installer=$1 package=$2 version=$3 program
	local prefix=$root/$installer/${package//\//-}-$version
	shift 3
	if [[ ! -e $prefix/.complete ]]; then
		echo "installing $package $version" >&2
		rm -rf "$prefix"
		if ! "install_$installer" "$prefix" "$package" "$version" >&2; then
			echo "could not install $package $version; what needs it will be skipped" >&2
			[[ -z ${CI-} ]]
			return
		fi
		chmod -R a+rX "$prefix"
		touch "$prefix/.complete"
	fi
	for program; do
		if [[ ! -x $prefix/bin/$program ]]; then
			echo "$package $version has no program $program; correct its row in $0" >&2
			exit 1
		fi
		[[ $root/bin/$program -ef $prefix/bin/$program ]] || ln -sfn "$prefix/bin/$program" "$root/bin/$program"
	done
}

umask 022
mkdir -p "$root/bin"
# Two test runs may start at once.
exec 9<"$root"
flock 9
case ${1-tools} in
tools) tools ;;
bench) bench ;;
lint) lint ;;
*) echo "usage: $0 [bench|lint]" >&2 && exit 2 ;;
esac
rm -rf "$root/cache"
