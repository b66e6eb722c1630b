#!/bin/bash
# Usage, as root: generate.sh BINARY. Writes the fixture files next to this script.
set -euo pipefail
output_directory=$(dirname "$(realpath "$0")")
binary=$(realpath "$1")
root=$(mktemp -d /var/tmp/undo-v1-XXXXXX)
trap 'rm -rf "$root"' EXIT
cp "$binary" "$root/mcp-runtime"
cat > "$root/sessions.sh" <<'SCRIPT'
describe_tree() { find . -printf '%p %y %m %l\n' | sort; find . -type f -print0 | sort -z | xargs -0r sha256sum; }
create_workspace() {
	mkdir -p "/mnt/$1/src"
	cd "/mnt/$1"
	echo '*.db' > .gitignore
	for name in src/edited src/renamed deleted tool undone ignored.db; do echo "original $name" > $name; done
	describe_tree > "/mnt/$1.tree"
}
mkdir /mnt/home

create_workspace live
mcp-runtime exec --session s -- 'echo command >> src/edited; mv src/renamed src/moved; rm deleted'
mcp-runtime exec --session s -- 'echo overwritten > ignored.db'
mcp-runtime call --session s fs_edit '{"path": "tool", "old_text": "original", "new_text": "edited"}'
mcp-runtime exec --session s -- 'echo mistake > undone'
mcp-runtime undo --session s
mcp-runtime exec --session s -- 'chmod 700 .'

create_workspace killed
mcp-runtime exec --session s -- 'echo command >> src/edited'
mcp-runtime exec --session s -- 'rm deleted; echo interrupted > tool; echo overwritten > ignored.db; echo new > created; sleep 60' &
until [ -s created ]; do sleep 0.1; done
sleep 1
# This shell is PID 1: when it exits, the kernel sends SIGKILL to both sessions' processes.
SCRIPT
chown -R 61000:61000 "$root"
# shellcheck disable=SC2016 # the inner shell expands them
unshare --mount --pid --fork --mount-proc bash -ec 'mount --bind "$0" /mnt; cd /mnt
	exec setpriv --reuid 61000 --regid 61000 --clear-groups env -i HOME=/mnt/home USER=tester PATH=/mnt:/usr/bin:/bin LANG=C.UTF-8 bash -e sessions.sh' "$root"
cp "$root"/{live,killed}.tree "$output_directory"
tar -C "$root" --format=pax --sort=name --numeric-owner -czf "$output_directory/state.tar.gz" live killed home/.local/state/mcp-runtime/workspaces
