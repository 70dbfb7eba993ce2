"""The server against a client that writes its messages by hand, and breaks the rules."""

import json
import subprocess
import sys

import pytest

URI = "untitled:a.py"
DOCUMENT = {"textDocument": {"uri": URI}}


class Wire:
    def __init__(self, server):
        self.server = server

    def send(self, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def receive(self, is_wanted):
        while True:
            headers = {}
            while line := self.server.stdout.readline().strip():
                headers.update([line.split(b":", 1)])
            if is_wanted(message := json.loads(self.server.stdout.read(int(headers[b"Content-Length"])))):
                return message

    def ask(self, method, params):
        self.send(method, params, id=7)
        return self.receive(lambda message: message.get("id") == 7)

    def start(self, editor=None):
        return self.ask("initialize", {"processId": editor, "rootUri": None, "capabilities": {}})


@pytest.fixture
def wire(workspace):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-m", "devtypes", "server"]
    with subprocess.Popen(command, cwd=workspace.root, env=workspace.environment, **pipes) as server:
        yield Wire(server)
        server.kill()


def test_every_request_is_answered_and_a_plain_client_gets_plain_text(wire):
    at = {**DOCUMENT, "position": {"line": 1, "character": 0}}
    assert wire.ask("textDocument/hover", at)["error"]["code"] == -32002
    assert "capabilities" in wire.start()["result"]
    assert wire.start()["error"]["code"] == -32600
    assert wire.ask("textDocument/hover", {"position": "here"})["error"]["code"] == -32602
    assert wire.ask("no/such", {})["error"]["code"] == -32601

    text = "import torch # 😋\r\nx = 1 # 😋"
    wire.send(
        "textDocument/didOpen", {"textDocument": {"uri": URI, "languageId": "python", "version": 1, "text": text}}
    )
    edits = [((0, 12), (0, 999), ""), ((1, 4), (1, 999), "torch.ones(1).cuda("), ((9, 0), (9, 0), ")")]
    changes = [
        {"range": {"start": {"line": a, "character": b}, "end": {"line": c, "character": d}}, "text": new}
        for (a, b), (c, d), new in edits
    ]
    wire.send("textDocument/didChange", {"textDocument": {"uri": URI, "version": 2}, "contentChanges": changes})
    assert wire.receive(lambda message: message.get("params", {}).get("version") == 2)["params"]["diagnostics"] == []
    shown = wire.ask("textDocument/hover", at)["result"]["contents"]
    assert shown["kind"] == "plaintext"
    assert shown["value"].startswith("On ") and "line 2 of a.py" in shown["value"] and "*" not in shown["value"]

    assert wire.ask("shutdown", None)["result"] is None
    assert wire.ask("textDocument/hover", at)["error"]["code"] == -32600
    wire.send("exit", None)
    assert wire.server.wait(60) == 0


def test_the_server_ends_with_the_editor_though_its_input_stays_open(wire):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as editor:
        wire.start(editor.pid)
        editor.kill()
    assert wire.server.wait(60) == 1
