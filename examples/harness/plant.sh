#!/usr/bin/env bash
# Makes a repository of the npm package lru_map in a new folder, with a bug: the cache holds one entry too few.
# A second argument names a copy of the package to use, in place of fetching one.
set -euo pipefail
mkdir "${1:?usage: $0 FOLDER [PACKAGE]}"
if (($# > 1)); then
	cp -r "$2/." "$1"
	cd "$1"
else
	cd "$1"
	archive=$(npm pack --silent lru_map@0.3.3)
	tar --extract --strip-components 1 --file "$archive"
	rm "$archive"
fi
sed -i 's/size > this.limit/size >= this.limit/' lru.js
git init --quiet
git add --all
git -c user.name=Example -c user.email=task@example.com commit --quiet --message 'Add lru_map, with a bug'
