"""Keep the diagnostics of the open documents up to date."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from devtypes._core.errors import DevtypesError
from devtypes._core.sources import MAX_CODE_BYTES, MEBIBYTE, SourceError
from devtypes._diagnostics.outcome import Outcome
from devtypes._lsp.devices import Devices
from devtypes._lsp.diagnostics import diagnostics
from devtypes._lsp.documents import Document, folders, open_documents, saved_document
from devtypes._lsp.resident import Resident, Survey
from devtypes._project.workers import Worker


class Checks:
    """Checks the open documents in a worker, and publishes their diagnostics.

    One check runs at a time. Edits that arrive meanwhile are checked together, the latest document first.
    """

    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self._worker = Worker(Resident)
        self._thread = ThreadPoolExecutor(1)
        self._documents: dict[Path, Document] = {}
        self._waiting: dict[Path, None] = {}
        self._running: asyncio.Task[None] | None = None
        self._outcomes: dict[Path, Outcome] = {}
        self._devices: dict[Path, asyncio.Task[Devices | None]] = {}
        self._saves = 0
        self._surveyor: Worker | None = None
        self._surveying: asyncio.Task[None] | None = None
        self._published: dict[str, tuple[int | None, list[types.Diagnostic]]] = {}

    def start(self) -> None:
        """Load the analysis while the editor is still opening its first file."""
        self._thread.submit(self._worker.call, "tidy")

    def close(self) -> None:
        """Stop the worker processes that run the checks, and the thread that waits for them."""
        for worker in filter(None, (self._worker, self._surveyor)):
            worker.close()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def saved(self) -> None:
        """Recheck every open document after a file was saved, which may also change how the project calls its code."""
        self._saves += 1
        self.changed()

    def changed(self) -> None:
        """Schedule a new check of every open document, since any of them may import the file that changed."""
        old, self._documents = self._documents, open_documents(self._server.workspace)
        edited = [path for path, document in self._documents.items() if document != old.get(path)]
        self._waiting = dict.fromkeys([*edited, *filter(self._documents.get, self._waiting), *self._documents])
        self._outcomes.clear()
        self._devices.clear()
        uris = {part.uri for document in self._documents.values() for part in document.parts}
        for uri in self._published.keys() - uris:
            self._publish(uri, None, [])
            del self._published[uri]
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._run())

    def find(self, uri: str) -> tuple[Document, str] | None:
        """Return the open document with this file or cell, and that URI as the editor first spelt it."""
        parts = ((document, part.uri) for document in self._documents.values() for part in document.parts)
        return next(((document, spelt) for document, spelt in parts if unquote(spelt) == unquote(uri)), None)

    def document(self, path: Path) -> Document:
        """Return a file as it is in the editor, or on disk if it is not open."""
        return self._documents.get(path) or saved_document(path, self._server.workspace.position_codec)

    async def outcome(self, document: Document) -> Outcome:
        """Return a document's findings, checking it now if need be."""
        return self._outcomes.get(document.path) or await self._check(document)

    async def devices(self, document: Document) -> Devices | None:
        """Return the inferred devices of a document, or None if it has changed or cannot be checked."""
        if document.path not in self._devices:
            self._devices[document.path] = asyncio.create_task(self._trace(document))
        return await asyncio.shield(self._devices[document.path])  # Other requests wait for it too.

    async def _run(self) -> None:
        while self._waiting:
            documents, path = self._documents, next(iter(self._waiting))
            del self._waiting[path]
            outcome = await self._check(document := documents[path])
            if documents is self._documents:
                self._outcomes[path] = outcome
            if document == self._documents.get(path):
                found = diagnostics(document, outcome, self.document)
                for part in document.parts:
                    self._publish(part.uri, part.version, found[part.uri])
            if not self._waiting:
                self._thread.submit(self._worker.call, "tidy")

    async def _check(self, document: Document) -> Outcome:
        try:
            answer: tuple[Outcome, bool] = await self._ask("check", document, self._saves)
        except SourceError as error:
            return Outcome(document.path, error=error)
        if answer[1] and self._surveying is None:
            self._surveying = asyncio.create_task(self._survey(document.path))
        return answer[0]

    async def _survey(self, path: Path) -> None:
        """Check the whole project in a second worker, to learn how it calls its code. Edits are checked meanwhile."""
        saves, self._surveyor = self._saves, Worker(Resident)
        answer: Future[Survey] = Future()

        def work(surveyor: Worker, folder: Path | None) -> None:
            try:
                answer.set_result(surveyor.call("survey", path, folder, saves))
            except (SourceError, DevtypesError) as error:
                answer.set_exception(error)
            surveyor.close()

        # asyncio would wait for a thread of its own before it lets the server exit.
        answer.set_running_or_notify_cancel()
        threading.Thread(target=work, args=(self._surveyor, self._folder(path)), daemon=True).start()
        try:
            self._thread.submit(self._worker.call, "learn", await asyncio.wrap_future(answer))
        except (SourceError, DevtypesError) as error:
            said = f"devtypes could not check the callers of {path.name}: {error}"
            self._server.window_log_message(types.LogMessageParams(types.MessageType.Warning, said))
        else:
            self.changed()
        finally:
            self._surveying = None

    async def _trace(self, document: Document) -> Devices | None:
        if self._running is not None:
            await asyncio.wait([self._running])  # Diagnostics come first.
        if document != self._documents.get(document.path):
            return None
        try:
            source, sightings = await self._ask("sightings", document)
        except SourceError:
            return None  # The diagnostics say why.
        return Devices(document, source, sightings, self.document)

    async def _ask(self, method: str, document: Document, *more: object) -> Any:
        """Call a method of the worker for a document, giving it all the open buffers."""
        if sum(len(part.text) for part in document.parts) > MAX_CODE_BYTES:
            raise SourceError(f"it is larger than the limit of {MAX_CODE_BYTES // MEBIBYTE} MiB")
        buffers = {path: opened.buffer for path, opened in (self._documents | {document.path: document}).items()}
        call = self._thread.submit(
            self._worker.call, method, document.path, self._folder(document.path), buffers, *more
        )
        try:
            return await asyncio.wrap_future(call)
        except DevtypesError as error:  # A wrong setting, baseline or stub.
            raise SourceError(str(error)) from None

    def _folder(self, path: Path) -> Path | None:
        return max(filter(path.is_relative_to, folders(self._server.workspace)), default=None)

    def _publish(self, uri: str, version: int | None, found: list[types.Diagnostic]) -> None:
        if self._published.get(uri) != (version, found):
            self._published[uri] = version, found
            self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, version))
