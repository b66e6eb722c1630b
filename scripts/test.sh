#!/usr/bin/env bash
# Runs every test. Needs Go, Node.js 26 and a C compiler. A test whose outside program
# cannot be installed is skipped and says why; with CI set, a skip is a failure.
# Arguments go to `go test`, as in: scripts/test.sh -run Approval
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/test-tools.sh

log=$(mktemp)
trap 'rm -f "$log"' EXIT
status=0
go test -count=1 -timeout 30m -v "$@" ./... >"$log" 2>&1 || status=$?

# Of all that -v prints, keep each package's verdict, and what failed or was skipped with its messages.
awk '
	/^=== (RUN|CONT|NAME|PAUSE) / { test = $3; next }
	/^ *--- (FAIL|SKIP): / { printf "%s\n%s", $0, said[$3]; delete said[$3]; next }
	/^ *--- PASS: / { delete said[$3]; next }
	/^(PASS$|\? )/ { next }
	/^    / && test != "" { said[test] = said[test] $0 "\n"; next }
	{ print }
' "$log"

if [[ -n ${CI-} ]] && grep -q -- '^ *--- SKIP: ' "$log"; then
	echo "tests were skipped, and CI is set" >&2
	exit 1
fi
exit "$status"
