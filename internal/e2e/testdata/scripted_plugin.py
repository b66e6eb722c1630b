"""A plugin that does what its configuration says, and has tools that show what it can reach."""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

with open(os.environ["PLUGIN_CONFIG"], encoding="utf-8") as file:
    CUES: list[dict[str, Any]] = json.load(file).get("cues", [])
HEARD: list[Any] = []


def tool(name: str, arguments: dict[str, Any]) -> str:
    if name == "write":
        Path(arguments["path"]).write_text("from the plugin\n", encoding="utf-8")
        return "written"
    if name == "read":
        return Path(arguments["path"]).read_text(encoding="utf-8")
    if name == "fetch":
        return str(urllib.request.urlopen(arguments["url"], timeout=20).read().decode())
    return "\n".join(json.dumps(item) for item in HEARD) if name == "heard" else json.dumps(dict(os.environ))


def hook(name: str, arguments: dict[str, Any]) -> Any:
    if "heard" not in json.dumps(arguments):
        HEARD.append([name, arguments])
    for cue in CUES:
        if not name.endswith(cue["on"]) or cue["when"] not in json.dumps(arguments.get("arguments")):
            continue
        if cue.get("do") == "crash":
            os._exit(9)
        if cue.get("do") == "hang":
            time.sleep(3600)
        while "await" in cue and not Path(cue["await"]).exists():
            time.sleep(0.01)
        if "write" in cue:
            try:
                tool("write", {"path": cue["write"]})
            except OSError as error:
                return {"notes": [str(error)]}
        return cue.get("answer", {})
    return {}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}}
    if method == "tools/list":
        names = ["write", "read", "fetch", "env", "heard", "tool.execute.before"]
        return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "method not found"}}
    if "." in params["name"] or params["name"] == "patch":
        return {"result": {"content": [], "structuredContent": hook(params["name"], params["arguments"])}}
    try:
        return {"result": {"content": [{"type": "text", "text": tool(params["name"], params["arguments"])}]}}
    except OSError as error:
        return {"result": {"isError": True, "content": [{"type": "text", "text": str(error)}]}}


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params") or {})}), flush=True)
