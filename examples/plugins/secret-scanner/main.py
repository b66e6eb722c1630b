"""Keeps credentials out of files, commands and upstream calls, and out of what the model reads."""

import json
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

with open(os.environ["PLUGIN_CONFIG"], encoding="utf-8") as file:
    CONFIG: dict[str, Any] = json.load(file)

KNOWN = {
    "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{36,255}|github_pat_\w{60,255})",
    "a GitLab token": r"\bglpat-[\w-]{20,255}",
    "a Slack token": r"\bxox[abprs]-[A-Za-z0-9-]{20,255}",
    "a Stripe key": r"\b[sr]k_live_[A-Za-z0-9]{20,255}",
    "an Anthropic or OpenAI key": r"\bsk-(?:ant|proj)-[\w-]{32,255}",
    "a Google API key": r"\bAIza[\w-]{35}",
    "an npm token": r"\bnpm_[A-Za-z0-9]{36}\b",
    # With or without line numbers and its last line, since a page may cut it.
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s[\sA-Za-z0-9+/=]{40,20000}",
}
PATTERNS = {name: re.compile(text) for name, text in {**KNOWN, **CONFIG.get("patterns", {})}.items()}
ALLOWED = set(CONFIG.get("allow", []))


def texts(value: Any) -> Iterator[str]:
    """Yields every string in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def secrets(value: Any) -> dict[str, str]:
    """Maps each credential in a JSON value to what it is."""
    return {
        match.group(): name
        for text in texts(value)
        for name, pattern in PATTERNS.items()
        for match in pattern.finditer(text)
        if match.group() not in ALLOWED and len(match.group()) >= 4
    }


def before(call: dict[str, Any]) -> dict[str, Any]:
    # Taking a credential out of a file has to name it.
    arguments = {key: value for key, value in call["arguments"].items() if key != "old_text"}
    if call["tool"] in ("fs_patch", "client_edit") and "patch" in arguments:
        arguments["patch"] = "\n".join(line[1:] for line in arguments["patch"].splitlines() if line.startswith("+"))
    kinds = sorted(set(secrets(arguments).values()))
    if not kinds:
        return {}
    return {"refuse": f"the call holds {' and '.join(kinds)}; read it from a variable or an ignored file instead"}


def after(call: dict[str, Any]) -> dict[str, Any]:
    found = secrets([call["result"], call.get("upstream_result"), call.get("upstream_error")])
    if not found:
        return {}
    return {"redact": list(found), "notes": [f"redacted {' and '.join(sorted(set(found.values())))}"]}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    """Returns the result or the error for one MCP request."""
    if method == "initialize":
        info = {"name": "secret-scanner", "version": "1.0.0"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": []}}
    if method == "tools/call":
        hook = {"tool.execute.before": before, "tool.execute.after": after}[params["name"]]
        return {"result": {"content": [], "structuredContent": hook(params["arguments"])}}
    return {"error": {"code": -32601, "message": "method not found"}}


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        response = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
