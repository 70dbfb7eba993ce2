"""Exits with 0 only if the installed pytest plugin, probe and server each report the fault in positions.py."""

import json
import subprocess
import sys
from pathlib import Path

FAULTY = Path("positions.py").absolute()

for command in (["pytest", "--devtypes-on", "cuda", "check_positions.py"], ["devtypes", "probe", FAULTY.name]):
    # pytest would leave its own bytecode among a plugin's files, where pip does not look.
    done = subprocess.run([sys.executable, "-B", "-m", *command], capture_output=True, text=True)
    assert done.returncode == 1 and "positions.py:7: error" in done.stdout + done.stderr, done

with subprocess.Popen(
    [sys.executable, "-m", "devtypes", "server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
) as server:

    def send(**message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        server.stdin.flush()

    def receive():
        head = dict(line.decode().split(": ") for line in iter(lambda: server.stdout.readline().strip(), b""))
        return json.loads(server.stdout.read(int(head["Content-Length"])))

    send(id=1, method="initialize", params={"capabilities": {}, "rootUri": FAULTY.parent.as_uri()})
    receive()
    send(method="initialized", params={})
    document = {"uri": FAULTY.as_uri(), "languageId": "python", "version": 1, "text": FAULTY.read_text()}
    send(method="textDocument/didOpen", params={"textDocument": document})
    answer = next(each for each in iter(receive, None) if each.get("method") == "textDocument/publishDiagnostics")
    server.kill()
assert [each["code"] for each in answer["params"]["diagnostics"]] == ["device-mismatch"], answer
