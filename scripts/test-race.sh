#!/usr/bin/env bash
# Runs the unit tests, and the end-to-end tests with the most concurrency, under the race detector.
set -euo pipefail
cd "$(dirname "$0")/.."

# The binary runs as another user, and a detached owner has no stderr, so reports go to files.
output_directory=$(mktemp -d /var/tmp/mcp-runtime-race-XXXXXX)
trap 'rm -rf "$output_directory"' EXIT
chmod 1777 "$output_directory"

mapfile -t unit_packages < <(go list ./... | grep -v /internal/e2e)
go test -race -count=1 -timeout 15m "${unit_packages[@]}"

go build -race -o "$output_directory/mcp-runtime" ./cmd/mcp-runtime
selection='^Test(UndoModel|SavesDuringLargeUndoSurvive|JobWritesToOpenFilesAfterDiff|TwoServersShareOneWorkspace|ManySandboxesAnswerAtOnce'
selection+='|HarnessCallsThatCrossStayWhole|ApprovalByElicitation|UndoOfUpstreamWritesBetweenCalls|UpstreamSeesOnlyWhatItIsGranted)$'
status=0
GORACE="log_path=$output_directory/report atexit_sleep_ms=0" MCP_RUNTIME_TEST_BINARY=$output_directory/mcp-runtime \
	go test -count=1 -timeout 15m ./internal/e2e -run "$selection" -undo-scripts 30 || status=$?
if compgen -G "$output_directory/report.*" >/dev/null; then
	cat "$output_directory"/report.* >&2
	exit 1
fi
exit "$status"
