#!/usr/bin/python3
"""A language server whose faults are chosen by the word that it is asked about."""
import json
import os
import subprocess
import sys
import time
import uuid
from typing import Any
from urllib.parse import unquote

MODE: str = sys.argv[1]
IDENTITY: str = uuid.uuid4().hex
documents: dict[str, str] = {}
backlog: list[dict[str, Any]] = []


def send(**message: Any) -> None:
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    sys.stdout.flush()


def receive() -> dict[str, Any]:
    header = sys.stdin.buffer.readline()
    if not header:
        time.sleep(600 if MODE == "stubborn" else 0)
        sys.exit()
    sys.stdin.buffer.readline()
    return json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))


def ask(method: str, params: Any) -> dict[str, Any]:
    send(id=method, method=method, params=params)
    while (message := receive()).get("id") != method:
        backlog.append(message)
    return message


def at(line: int) -> dict[str, Any]:
    return {"start": {"line": line, "character": 0}, "end": {"line": line, "character": 1}}


def attempt(path: str, mode: str) -> str:
    try:
        with open(path, mode) as file:
            return file.read() if mode == "r" else "writable"
    except OSError as error:
        return str(error.strerror)


def answer(word: str, argument: str, uri: str) -> Any:
    if word == "hang":
        time.sleep(600)
    elif word == "crash":
        sys.exit("out of cheese")
    elif word == "flood":
        for _ in range(200_000):
            send(method="window/logMessage", params={"type": 4, "message": "noise"})
    elif word == "greedy":
        held = b"x" * (256 << 20)
        time.sleep(len(held))
    elif word == "huge":
        print("Content-Length: 4000000000\r\n\r", flush=True)
    elif word == "garbage":
        print("Content-Length: 5\r\n\r\nhello", end="", flush=True)
    elif word in ("index", "indexed"):
        send(method="$/progress", params={"token": 7, "value": {"kind": "begin" if word == "index" else "end", "title": "Indexing"}})
    elif word == "edit":
        return {"contents": json.dumps(ask("workspace/applyEdit", {"edit": {"changes": {uri: [{"range": at(0), "newText": "!"}]}}})["result"])}
    elif word in ("read", "write"):
        return {"contents": [attempt(argument, "r" if word == "read" else "a")]}
    elif word == "interfaces":
        return {"contents": " ".join(line.split(":")[0].strip() for line in open("/proc/net/dev") if ":" in line)}
    elif word == "point":
        return [{"targetUri": "file://" + os.path.abspath(path), "targetSelectionRange": at(0)} for path in argument.split()]
    elif word == "identity":
        return {"contents": {"kind": "plaintext", "value": IDENTITY}}
    return None


def publish(document: dict[str, Any], text: str) -> None:
    documents[document["uri"]] = text
    if "freeze" in text:
        time.sleep(600)
    problems = [{"range": at(i), "code": 7, "message": "bad word"} for i, line in enumerate(text.split("\n")) if "bad" in line]
    # What it knew before comes first, as it does from a server that was busy.
    send(method="textDocument/publishDiagnostics", params={"uri": document["uri"], "version": document["version"] - 1, "diagnostics": []})
    send(method="textDocument/publishDiagnostics", params={"uri": document["uri"], "version": document["version"], "diagnostics": problems})


if MODE == "broken":
    sys.exit("cannot find my runtime")
if MODE == "stubborn":
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", sys.argv[0]], start_new_session=True)
while True:
    message = backlog.pop(0) if backlog else receive()
    method, params = message.get("method"), message.get("params", {})
    if method == "initialize":
        send(id=message["id"], result={"capabilities": {"renameProvider": {}, "hoverProvider": True}})
    elif method == "initialized":
        assert "error" not in ask("client/registerCapability", {"registrations": []})
        assert len(ask("workspace/configuration", {"items": [{"section": "a"}, {}]})["result"]) == 2
        assert "error" in ask("vendor/unknown", {})
    elif method == "textDocument/didOpen":
        publish(params["textDocument"], params["textDocument"]["text"])
    elif method == "textDocument/didChange":
        publish(params["textDocument"], params["contentChanges"][0]["text"])
    elif "position" in params:
        uri = params["textDocument"]["uri"]
        word, _, argument = documents[uri].split("\n")[params["position"]["line"]].partition(" ")
        send(id=message["id"], result=answer(word, unquote(argument), uri))
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "no"})
