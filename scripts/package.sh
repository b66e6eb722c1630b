#!/usr/bin/env bash
# Builds a static binary, a tarball and a .deb for this machine's architecture,
# into dist/ or the folder that is given. Needs Go, a C compiler with a static
# libc, and dpkg-deb. The same commit and toolchain give the same bytes.
set -euo pipefail
umask 022
shopt -s nocaseglob # License.txt
dist=$(realpath -m "${1:-$(dirname "$0")/../dist}")
cd "$(dirname "$0")/.."

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/root
binary=$root/usr/bin/mcp-runtime
share=$root/usr/share
docs=$share/doc/mcp-runtime
# Go's own resolver and user database, since a static libc cannot load the host's.
tags=netgo,osusergo
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH CGO_ENABLED=1

# notices prints the licence of everything that is linked in.
notices() {
	local module dir file found
	{
		echo "Go $(go env GOROOT)"
		go list -deps -tags "$tags" -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/mcp-runtime | LC_ALL=C sort -u
	} | while read -r module dir; do
		found=
		for file in "$dir"/{LICEN[CS]E,COPYING,NOTICE}*; do
			if [[ -f $file ]]; then
				printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
				cat "$file"
				found=1
			fi
		done
		[[ -n $found ]] || { echo "$module has no licence file in $dir" >&2 && exit 1; }
	done
	printf '\n==== %s\n\n' "$(getconf GNU_LIBC_VERSION)"
	echo "The GNU C Library is linked statically, under the LGPL 2.1 or later. To use another, build"
	echo "mcp-runtime from its source with scripts/package.sh."
	cat /usr/share/doc/libc6/copyright /usr/share/common-licenses/LGPL-2.1
}

# put PATH writes its input there.
put() { install -D -m 644 /dev/stdin "$1"; }

echo "building the binary" >&2
go build -buildvcs=auto -trimpath -tags "$tags" -ldflags '-s -w -linkmode external -extldflags -static' -o "$binary" ./cmd/mcp-runtime
version=$("$binary" --version)
version=${version##* }
version=${version/#devel/v0.0.0-devel} # outside a clone
version=${version#v}
arch=$(go env GOARCH)

"$binary" completion bash | put "$share/bash-completion/completions/mcp-runtime"
"$binary" completion zsh | put "$share/zsh/vendor-completions/_mcp-runtime"
"$binary" completion fish | put "$share/fish/vendor_completions.d/mcp-runtime.fish"
"$binary" schema | put "$share/mcp-runtime/config.schema.json"
sed 's|/usr/local/bin/|/usr/bin/|' deploy/apparmor | put "$share/mcp-runtime/apparmor"
notices | put "$docs/NOTICES"
put "$docs/copyright" <LICENSE
cp -r README.md CHANGELOG.md LICENSE docs "$docs"
chmod -R u=rwX,go=rX "$root"
mkdir -p "$dist"
cp "$binary" "$dist/mcp-runtime"

# The tarball unpacks over a prefix such as /usr/local or ~/.local.
name=mcp-runtime-$version-linux-$arch
tar --create --gzip --file "$dist/$name.tar.gz" --directory "$root/usr" --transform "s|^|$name/|" \
	--sort name --owner 0 --group 0 --numeric-owner --mtime "@$SOURCE_DATE_EPOCH" bin share

# To dpkg, a tilde marks what comes before a release.
deb=mcp-runtime_${version//-/\~}_$arch.deb
size=$(du -sk --apparent-size "$root" | cut -f1)
install -D -t "$root/DEBIAN" deploy/debian/{postinst,postrm}
printf 'Version: %s\nArchitecture: %s\nInstalled-Size: %s\n' "${version//-/\~}" "$arch" "$size" |
	cat deploy/debian/control - | put "$root/DEBIAN/control"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$dist/$deb" >/dev/null

cd "$dist"
sha256sum mcp-runtime "$name.tar.gz" "$deb" | tee SHA256SUMS
