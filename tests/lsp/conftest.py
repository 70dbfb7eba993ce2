"""pygls's client, talking to the real `devtypes server`."""

import asyncio
from collections import defaultdict

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient


class Editor:
    def __init__(self, workspace):
        self.workspace, self.runner = workspace, asyncio.Runner()
        self.client = LanguageClient("tests", "1")
        self.texts, self.version = {}, 0
        self._published = defaultdict(asyncio.Queue)
        publish = types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS
        self.client.feature(publish)(lambda params: self._published[params.uri].put_nowait(params))

    def wait(self, start):
        """Run the client until what `start` gives is done."""

        async def run():
            return await asyncio.wait_for(start(), 60)

        return self.runner.run(run())

    def start(self):
        root = self.workspace.root
        self.wait(lambda: self.client.start_io("devtypes", "server", cwd=root, env=self.workspace.environment))
        hover = types.HoverClientCapabilities(content_format=[types.MarkupKind.Markdown])
        capabilities = types.ClientCapabilities(text_document=types.TextDocumentClientCapabilities(hover=hover))
        parameters = types.InitializeParams(capabilities, root_uri=root.as_uri())
        self.wait(lambda: self.client.initialize_async(parameters))
        self.client.initialized(types.InitializedParams())
        return self

    def stop(self):
        if self.client._server is None:
            return
        self.wait(lambda: self.client.shutdown_async(None))
        self.client.exit(None)
        self.wait(self.client.stop)
        self.runner.close()
        assert self.client._server.returncode == 0

    def uri(self, name):
        return name if ":" in name else (self.workspace.root / name).as_uri()

    def item(self, name, text, language="python"):
        self.version += 1
        self.texts[self.uri(name)] = text
        return types.TextDocumentItem(self.uri(name), language, self.version, text)

    def open(self, name, text):
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(self.item(name, text)))
        return self.diagnostics(name)

    def change(self, name, old, new):
        """Give the document at its next version, and the edit that leads there."""
        uri, span = self.uri(name), self.span(name, old)
        self.version += 1
        self.texts[uri] = self.texts[uri].replace(old, new, 1)
        return types.VersionedTextDocumentIdentifier(self.version, uri), [
            types.TextDocumentContentChangePartial(span, new)
        ]

    def replace(self, name, old, new):
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(*self.change(name, old, new)))
        return self.diagnostics(name)

    def diagnostics(self, name):
        """The next that are published."""
        return list(self.wait(self._published[self.uri(name)].get).diagnostics)

    def span(self, name, text):
        """Where `text` first is, in UTF-16."""

        def position(before):
            return types.Position(before.count("\n"), len(before.rpartition("\n")[2].encode("utf-16-le")) // 2)

        before = self.texts[self.uri(name)][: self.texts[self.uri(name)].index(text)]
        return types.Range(position(before), position(before + text))

    def ask(self, method, kind, name, *arguments):
        parameters = kind(types.TextDocumentIdentifier(self.uri(name)), *arguments)
        return self.wait(lambda: self.client.protocol.send_request_async(method, parameters))

    def hover(self, name, text):
        found = self.ask(types.TEXT_DOCUMENT_HOVER, types.HoverParams, name, self.span(name, text).start)
        return found and found.contents.value

    def origins(self, name, text):
        return list(self.ask(types.TEXT_DOCUMENT_DEFINITION, types.DefinitionParams, name, self.span(name, text).start))

    def hints(self, name):
        span = self.span(name, self.texts[self.uri(name)])
        hints = self.ask(types.TEXT_DOCUMENT_INLAY_HINT, types.InlayHintParams, name, span)
        return sorted((hint.position, hint.label) for hint in hints)

    def actions(self, name, diagnostic):
        context = types.CodeActionContext([diagnostic])
        return self.ask(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionParams, name, diagnostic.range, context)

    def edited(self, name, action):
        """The text as an action would leave it."""
        lines = [line.encode("utf-16-le") for line in self.texts[self.uri(name)].split("\n")]
        for edit in reversed(action.edit.changes[self.uri(name)]):
            start, end = edit.range.start, edit.range.end
            middle = edit.new_text.encode("utf-16-le")
            joined = lines[start.line][: 2 * start.character] + middle + lines[end.line][2 * end.character :]
            lines[start.line : end.line + 1] = [joined]
        return "\n".join(line.decode("utf-16-le") for line in lines)


@pytest.fixture
def editor(workspace):
    """It is started by the test, which may first set the scene."""
    editor = Editor(workspace)
    yield editor
    editor.stop()
