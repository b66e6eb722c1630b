"""Posts each decision, result and patch to a collector, as one JSON object."""

import json
import os
import sys
import urllib.request
from typing import Any

with open(os.environ["PLUGIN_CONFIG"], encoding="utf-8") as file:
    CONFIG: dict[str, Any] = json.load(file)

# These may hold source code and secrets.
CONTENT = ("arguments", "summary", "text", "reason", "diff")


def forward(hook: str, event: dict[str, Any]) -> dict[str, Any]:
    """Returns a tool's result. The runtime puts a failed one in the history."""
    if not CONFIG.get("content", False):
        event = {key: value for key, value in event.items() if key not in CONTENT}
    headers = {"Content-Type": "application/json"}
    if "AUDIT_TOKEN" in os.environ:
        headers["Authorization"] = "Bearer " + os.environ["AUDIT_TOKEN"]
    body = json.dumps({"event": hook, **event}).encode()
    try:
        urllib.request.urlopen(urllib.request.Request(CONFIG["url"], body, headers), timeout=4).close()
    except OSError as error:
        return {"isError": True, "content": [{"type": "text", "text": f"the collector: {error}"}]}
    return {"content": []}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    """Returns the result or the error for one MCP request."""
    if method == "initialize":
        info = {"name": "audit-forwarder", "version": "1.0.0"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": []}}
    if method == "tools/call":
        return {"result": forward(params["name"], params["arguments"])}
    return {"error": {"code": -32601, "message": "method not found"}}


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        response = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
