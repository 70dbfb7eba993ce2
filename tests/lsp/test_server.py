import asyncio
import time

import psutil
import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcRequestCancelled

# A form feed ends no line, and the emoji takes two UTF-16 units.
WRONG = "import torch\n\f\ndef shift(x: torch.Tensor):\n    y = '🙂'; return x + torch.ones(3)\n"
CALLER = """\
import torch
from callee import offsets

def shift(x: torch.Tensor):
    made = offsets(x)
    return x + made
"""
CALLEE = "import torch\n\ndef offsets(x):\n    return torch.ones(3, device=x.device)\n"


def codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


def test_an_unsaved_buffer_is_checked_as_it_is_typed_and_can_be_fixed_or_ignored(workspace, editor):
    saved = workspace.write("net.py", "")
    (found,) = editor.start().open("net.py", WRONG)
    assert (found.code, found.range) == ("device-mismatch", editor.span("net.py", "torch.ones(3)"))
    assert 'it meets "x"' in found.related_information[0].message
    fix, ignore = editor.actions("net.py", found)
    assert editor.edited("net.py", fix) == WRONG.replace("ones(3)", "ones(3, device=x.device)")
    assert editor.edited("net.py", ignore) == WRONG.replace("ones(3)", "ones(3)  # devtypes: ignore[device-mismatch]")
    assert editor.replace("net.py", "ones(3)", "ones_like(x)") == []
    assert codes(editor.replace("net.py", "ones_like(x)", "ones_like(x).cuda()")) == ["device-hardcoded"]
    editor.client.text_document_did_close(
        types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(saved.as_uri()))
    )
    assert editor.diagnostics("net.py") == []
    assert codes(editor.open("untitled:Untitled-1", WRONG)) == ["device-mismatch"]
    assert saved.read_text() == ""


def test_ignore_here_works_wherever_the_finding_lies(editor):
    editor.start()
    endings = [" + \\\n        1", "  # why", "  # devtypes: ignore[device-sync]", " + len('''\n''')", " + len([\n1])"]
    for number, ending in enumerate(endings):
        name, text = f"net{number}.py", WRONG.replace("ones(3)\n", f"ones(3){ending}")
        (found,) = editor.open(name, text)
        assert editor.replace(name, text, editor.edited(name, editor.actions(name, found)[-1])) == [], ending


def test_an_edit_or_a_save_elsewhere_updates_the_importers(workspace, editor):
    callee = workspace.write("lib/callee.py", CALLEE.replace("x.device", "'cpu'"))
    workspace.write("pyproject.toml", "[tool.devtypes]\nsearch-path = 'lib'")
    (found,) = editor.start().open("caller.py", CALLER)
    assert callee.as_uri() in [each.location.uri for each in found.related_information]
    editor.open("lib/callee.py", CALLEE)
    assert editor.diagnostics("caller.py") == []
    editor.replace("lib/callee.py", "x.device", "'cpu'")
    assert editor.diagnostics("caller.py") == [found]
    for settings, expected in (("disable = ['device-mismatch', 'device-hardcoded']", []), ("exlude = 1", [None])):
        event = types.FileEvent(
            workspace.write("pyproject.toml", f"[tool.devtypes]\n{settings}").as_uri(), types.FileChangeType.Changed
        )
        editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
        assert codes(said := editor.diagnostics("caller.py")) == expected
    assert 'has no setting "exlude"' in said[0].message


def test_hover_hints_and_origins_follow_a_device(workspace, editor):
    callee = workspace.write("callee.py", CALLEE.replace("x.device", "'cuda:1'"))
    text = CALLER.replace(
        "return x + made", "y = '🙂'; host = made.cpu()\n    size = 3\n    return host * 2, mystery(x)"
    )
    editor.start().open("caller.py", text)
    assert editor.hover("caller.py", "made.cpu") == (
        "On **cuda:1**, decided by `torch.ones(3, device='cuda:1')` on "
        f"[line 4 of `callee.py`](<{callee.as_uri()}#L4>)."
    )
    assert editor.hover("caller.py", "host =").startswith("On **cpu**, decided by `made.cpu()`")
    assert editor.hover("caller.py", "x: torch").startswith("On **the caller's device**")
    assert editor.hover("caller.py", "size") is None
    in_callee = types.Range(types.Position(3, 11), types.Position(3, 41))
    assert editor.origins("caller.py", "made.cpu") == [types.Location(callee.as_uri(), in_callee)]
    move = editor.span("caller.py", "made.cpu()")
    assert editor.origins("caller.py", "host * 2") == [types.Location(editor.uri("caller.py"), move)]
    assert editor.hints("caller.py") == [(move.end, "on cpu")]
    editor.replace("caller.py", "made.cpu()", "made.to('cuda:0')")
    assert editor.hover("caller.py", "host * 2").startswith("On **cuda:0**")


def test_a_notebook_is_checked_across_its_cells(editor):
    texts = ["%pip install torch\nimport torch\na = torch.ones(3).cuda()", "SELECT (", "!ls\n%time a + torch.ones(3)"]
    first, query, last = names = [f"vscode-notebook-cell:/book.ipynb#{number}" for number in range(3)]
    items = [editor.item(*each) for each in zip(names, texts, ["python", "sql", "python"], strict=True)]
    cells = [types.NotebookCell(types.NotebookCellKind.Code, name) for name in names]
    notebook = types.NotebookDocument(editor.uri("book.ipynb"), "jupyter-notebook", 0, cells)
    editor.start().client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))
    assert editor.diagnostics(first) == editor.diagnostics(query) == []
    (found,) = editor.diagnostics(last)
    assert found.range == editor.span(last, "torch.ones(3)")
    assert first in [each.location.uri for each in found.related_information]
    assert editor.origins(last, "a +") == [types.Location(first, editor.span(first, "torch.ones(3).cuda()"))]

    def change(**changes):
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
        named = types.VersionedNotebookDocumentIdentifier(editor.version, notebook.uri)
        editor.client.notebook_document_did_change(types.DidChangeNotebookDocumentParams(named, event))
        return editor.diagnostics(last)

    (said,) = change(text_content=[types.NotebookDocumentCellContentChanges(*editor.change(last, "a +", "a = ="))])
    assert "syntax error" in said.message and said.range.start.line == 1
    assert change(text_content=[types.NotebookDocumentCellContentChanges(*editor.change(last, "a = =", "a +"))]) == [
        found
    ]
    removal = types.NotebookCellArrayChange(0, 1)
    closed = [types.TextDocumentIdentifier(first)]
    assert change(structure=types.NotebookDocumentCellChangeStructure(removal, did_close=closed)) == []


def test_a_syntax_error_a_cancelled_request_and_a_crash_do_not_end_the_server(editor):
    (found,) = editor.start().open("net.py", WRONG)
    (said,) = editor.replace("net.py", "return", "return (")
    assert "cannot check: syntax error" in said.message and said.range.start.line == 3
    assert editor.hover("net.py", "x +") is None
    assert editor.replace("net.py", "return (", "return") == [found]

    # The worker is held still, so that the request is sure to be under way.
    worker = min(psutil.Process(editor.client._server.pid).children(), key=psutil.Process.create_time)
    worker.suspend()
    place = types.HoverParams(types.TextDocumentIdentifier(editor.uri("net.py")), editor.span("net.py", "x +").start)
    answer = editor.client.protocol.send_request(types.TEXT_DOCUMENT_HOVER, place, msg_id=7)
    editor.client.cancel_request(types.CancelParams(7))
    with pytest.raises(JsonRpcRequestCancelled):
        editor.wait(lambda: asyncio.wrap_future(answer))
    worker.resume()
    assert "the caller's device" in editor.hover("net.py", "x +")

    worker.kill()
    while worker.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    assert editor.replace("net.py", "y =", "z =") == [found]


def test_a_file_that_kills_the_analysis_is_named_and_the_others_are_checked(workspace, editor):
    crash = """
        import ast, os
        parse = ast.parse
        ast.parse = lambda text, *more, **named: os._exit(3) if "fatal" in text else parse(text, *more, **named)
    """
    workspace.write(".site/sitecustomize.py", crash)
    workspace.environment["PYTHONPATH"] = str(workspace.root / ".site")
    (said,) = editor.start().open("other.py", "fatal = 1")
    assert "a fault in devtypes" in said.message and "status 3" in said.message
    assert codes(editor.open("net.py", WRONG)) == ["device-mismatch"]


def test_the_baseline_and_exclude_hold_and_no_checked_file_runs(workspace, editor):
    text = workspace.write_faulty().read_text()
    workspace.write("pyproject.toml", "[tool.devtypes]\nbaseline = 'accepted.json'\nexclude = 'vendor'")
    workspace.check("--update-baseline")
    for name in ("pickle.py", "importlib.py", "pygls.py", "devtypes.py"):
        workspace.write(name, "open('ran', 'w')")
    assert editor.start().open("net.py", text) == editor.open("vendor/net.py", text) == []
    assert codes(editor.open("new.py", text + "import pickle")) == ["device-mismatch"]
    assert not (workspace.root / "ran").exists()


def test_callers_that_are_not_open_refute_a_finding_as_they_do_for_the_command(workspace, editor):
    text, caller = (
        workspace.write_faulty().read_text(),
        "import torch\nfrom net import shift\nprint(shift(torch.ones(3){}))\n",
    )
    workspace.write("main.py", caller.format(""))
    assert workspace.findings() == []
    assert codes(editor.start().open("net.py", text)) == ["device-mismatch"]
    assert editor.diagnostics("net.py") == []
    named = types.TextDocumentIdentifier(workspace.write("main.py", caller.format(".cuda()")).as_uri())
    editor.client.text_document_did_save(types.DidSaveTextDocumentParams(named))
    assert codes(editor.diagnostics("net.py")) == ["device-mismatch"]


def test_hints_stand_only_where_a_device_is_a_choice(editor):
    text = "import torch, numpy\nlayer = torch.nn.Linear(2, 2)\nlayer.cuda()\nx = numpy.ones(2)\n"
    text += "layer(torch.ones(2).cuda())"
    editor.start().open("net.py", text)
    hinted = [("layer.cuda()", "on cuda"), ("torch.ones(2)", "on cpu"), ("torch.ones(2).cuda()", "on cuda")]
    assert editor.hints("net.py") == [(editor.span("net.py", code).end, label) for code, label in hinted]
    assert editor.hover("net.py", "layer(").startswith("On **cuda**, decided by `layer.cuda()`")
