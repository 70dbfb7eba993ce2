"""Tracks the documents that the editor has open, and converts their positions to and from the analysed text's."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlparse

from lsprotocol import types
from pygls.uris import from_fs_path, to_fs_path
from pygls.workspace import PositionCodec, Workspace

from devtypes._core.sources import Source, SourceError, decode_python, is_notebook, read_bytes


@dataclass(frozen=True)
class Part:
    """Holds the text of a file, or of one notebook cell, at one version in the editor."""

    uri: str
    version: int | None
    text: str
    is_python: bool = True

    @cached_property
    def lines(self) -> list[str]:
        return Source(self.text, "utf-8").lines


@dataclass(frozen=True)
class Document:
    """Holds a snapshot of the text of a file or a notebook in the editor."""

    path: Path
    parts: tuple[Part, ...]
    has_cells: bool
    codec: PositionCodec

    @cached_property
    def buffer(self) -> bytes | Source:
        """The content that the analysis reads in place of the file on disk."""
        if not self.has_cells:
            return Source(self.parts[0].text, "utf-8")
        cells = [{"cell_type": "code" if part.is_python else "raw", "source": part.text} for part in self.parts]
        return json.dumps({"cells": cells}).encode()

    def location(self, source: Source, line: int, column: int, end_line: int, end_column: int) -> types.Location:
        """Return the editor's location for a span of the analysed text, whose lines and columns count from 1."""
        start, end = source.place(line), source.place(end_line)
        part = self.parts[(start.cell or 1) - 1]
        first = self.position(part, start.line, column + start.indent)
        last = self.position(part, end.line, end_column + end.indent) if end.cell == start.cell else first
        return types.Location(part.uri, types.Range(first, last))

    def position(self, part: Part, line: int, column: int) -> types.Position:
        """Return the editor's position for a line and a column of a part, which count from 1."""
        line = min(max(line, 1), len(part.lines))
        return types.Position(line - 1, self.codec.client_num_units(part.lines[line - 1][: column - 1]))

    def whole_line(self, source: Source, line: int) -> types.Location:
        """Return the editor's location for a line of the analysed text, without its indent."""
        text = source.lines[line - 1] if 0 < line <= len(source.lines) else ""
        return self.location(source, line, len(text) - len(text.lstrip()) + 1, line, len(text) + 1)


def open_documents(workspace: Workspace) -> dict[Path, Document]:
    """Return the Python files and notebooks that the editor has open, by path."""
    documents, codec = [], workspace.position_codec
    for notebook in workspace.notebook_documents.values():
        parts = []
        for cell in notebook.cells:
            text = workspace.text_documents.get(unquote(cell.document))
            if text is not None:
                is_python = cell.kind == types.NotebookCellKind.Code and text.language_id == "python"
                parts.append(Part(text.uri, text.version, text.source, is_python))
        if parts:
            documents.append(Document(_path(workspace, notebook.uri, ".ipynb"), tuple(parts), True, codec))
    for text in workspace.text_documents.values():
        is_python = text.language_id == "python" or text.uri.endswith((".py", ".pyw"))
        # Other schemes are copies of a file, such as the left side of a diff.
        is_own = urlparse(text.uri).scheme in ("file", "untitled") and not text.uri.endswith(".pyi")
        if is_python and is_own and workspace.get_notebook_document(cell_uri=text.uri) is None:
            part = Part(text.uri, text.version, text.source)
            documents.append(Document(_path(workspace, text.uri, ""), (part,), False, codec))
    return {document.path: document for document in documents}


def saved_document(path: Path, codec: PositionCodec) -> Document:
    """Return a file that is not open, as it is on disk."""
    try:
        text = decode_python(read_bytes(path)).text
    except SourceError:
        text = ""
    return Document(path, (Part(from_fs_path(str(path)) or "", None, text),), False, codec)


def folders(workspace: Workspace) -> list[Path]:
    """Return the folders that the editor has open."""
    uris = [folder.uri for folder in workspace.folders.values()] or [workspace.root_uri or ""]
    return [Path(path) for uri in uris if uri and (path := to_fs_path(uri))]


def _path(workspace: Workspace, uri: str, suffix: str) -> Path:
    """Return the path for a URI. A buffer that was never saved is taken to lie in the first folder."""
    if name := to_fs_path(uri):
        path = Path(name)
    else:
        path = (folders(workspace) or [Path.cwd()])[0] / (PurePosixPath(unquote(urlparse(uri).path)).name or "untitled")
    return path.with_name(path.name + suffix) if suffix and not is_notebook(path) else path
