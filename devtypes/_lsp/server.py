"""Starts the language server, and routes the editor's requests and notifications to their handlers."""

import os
import threading
import time
from importlib.metadata import version

import psutil
from lsprotocol import types
from pygls.lsp.server import LanguageServer

from devtypes._lsp.actions import actions
from devtypes._lsp.checks import Checks
from devtypes._lsp.devices import Devices
from devtypes._lsp.diagnostics import of_finding
from devtypes._lsp.protocol import Protocol, correct_positions

_CHANGES = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_CLOSE,
    types.NOTEBOOK_DOCUMENT_DID_OPEN,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE,
)
_SAVES = (
    types.TEXT_DOCUMENT_DID_SAVE,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
    types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS,
)
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithCells(cells=[types.NotebookCellLanguage("python")])]
)
_PARENT_CHECK_SECONDS = 1
_WATCHED = "**/*.{py,pyi,toml,json}"
"""Modules, stubs, settings and baselines."""


def _exit_with(editor: int, checks: Checks) -> None:
    """End this process once the editor's has ended, even if another process keeps the pipes open."""
    try:
        process = psutil.Process(editor)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_CHECK_SECONDS)
    except psutil.AccessDenied:
        return
    except psutil.NoSuchProcess:
        pass
    checks.close()
    os._exit(1)  # The main thread is waiting for input.


def _takes_markdown(server: LanguageServer) -> bool:
    documents = server.client_capabilities.text_document
    formats = documents and documents.hover and documents.hover.content_format
    return bool(formats) and formats[0] == types.MarkupKind.Markdown  # type: ignore[index]


def serve() -> int:
    """Run the language server on standard input and output, and return its exit status."""
    server = LanguageServer("devtypes", version("devtypes"), notebook_document_sync=_NOTEBOOKS, protocol_cls=Protocol)
    correct_positions()
    checks, status = Checks(server), 1

    for method in _CHANGES:
        server.feature(method)(lambda params: checks.changed())
    for method in _SAVES:
        server.feature(method)(lambda params: checks.saved())

    @server.feature(types.INITIALIZE)
    def watch_editor(params: types.InitializeParams) -> None:
        # An editor in another container names a process that cannot be seen from here.
        if params.process_id is not None and params.process_id > 0 and psutil.pid_exists(params.process_id):
            threading.Thread(target=_exit_with, args=(params.process_id, checks), daemon=True).start()

    @server.feature(types.INITIALIZED)
    def watch_files(params: types.InitializedParams) -> None:
        workspace = server.client_capabilities.workspace
        if workspace and workspace.did_change_watched_files and workspace.did_change_watched_files.dynamic_registration:
            options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(_WATCHED)])
            wish = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            server.client_register_capability(types.RegistrationParams([wish]))

    @server.feature(types.SHUTDOWN)
    def shut_down(params: None) -> None:
        nonlocal status
        status = 0

    async def devices_of(named: types.TextDocumentIdentifier) -> tuple[Devices | None, str]:
        found = checks.find(named.uri)
        return (await checks.devices(found[0]), found[1]) if found else (None, named.uri)

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        devices, uri = await devices_of(params.text_document)
        return devices.hover(uri, params.position, _takes_markdown(server)) if devices else None

    @server.feature(types.TEXT_DOCUMENT_DEFINITION)
    async def go_to_origin(params: types.DefinitionParams) -> list[types.Location] | None:
        devices, uri = await devices_of(params.text_document)
        return devices.origins(uri, params.position) if devices else None

    @server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    async def hints(params: types.InlayHintParams) -> list[types.InlayHint] | None:
        devices, uri = await devices_of(params.text_document)
        return list(devices.hints(uri, params.range)) if devices else None

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
    async def quick_fixes(params: types.CodeActionParams) -> list[types.CodeAction]:
        found = checks.find(params.text_document.uri)
        if found is None or types.CodeActionKind.QuickFix not in (
            params.context.only or [types.CodeActionKind.QuickFix]
        ):
            return []
        document, offered = found[0], list[types.CodeAction]()
        outcome = await checks.outcome(document)
        for finding in outcome.findings:
            uri, diagnostic = of_finding(document, outcome, finding, checks.document)
            start, end = diagnostic.range.start.line, diagnostic.range.end.line
            if uri == found[1] and start <= params.range.end.line and params.range.start.line <= end:
                offered += actions(document, outcome.source, finding, diagnostic)
        return offered

    checks.start()
    try:
        server.start_io()
    finally:
        checks.close()
    return status
