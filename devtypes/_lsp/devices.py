"""Answer "which device is this on?": hover, inlay hints, and the way to a device's origin."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from lsprotocol import types

from devtypes._core.sources import Source
from devtypes._lsp.documents import Document
from devtypes._static.sightings import Origin, Sighting

_MOST_ORIGINS = 5


class Devices:
    """Answers an editor's hover, inlay-hint and go-to-origin requests from the devices inferred for one document.

    `other` gives the other files in which devices are decided.
    """

    def __init__(
        self, document: Document, source: Source, sightings: Sequence[Sighting], other: Callable[[Path], Document]
    ) -> None:
        self._document, self._source, self._sightings, self._other = document, source, sightings, other

    def hover(self, uri: str, position: types.Position, in_markdown: bool) -> types.Hover | None:
        """Return the text that names the device under the cursor, and where it is decided."""
        if (found := self._at(uri, position)) is None:
            return None
        span, sighting = found
        lines = [self._sentence(origin, in_markdown) for origin in sighting.origins[:_MOST_ORIGINS]]
        if (more := len(sighting.origins) - len(lines)) > 0:
            lines.append(f"And {more} more.")
        text = "\n\n".join(lines) or "Its device is unknown."
        kind = types.MarkupKind.Markdown if in_markdown else types.MarkupKind.PlainText
        return types.Hover(types.MarkupContent(kind, text), span)

    def origins(self, uri: str, position: types.Position) -> list[types.Location]:
        """Return the places that decide the device under the cursor."""
        found = self._at(uri, position)
        return [self._location(origin) for origin in found[1].origins] if found else []

    def hints(self, uri: str, visible: types.Range) -> Iterator[types.InlayHint]:
        """Yield an inlay hint, such as "on CPU", for each visible expression that chooses a tensor's device."""
        for sighting in self._sightings:
            if not sighting.decides:
                continue
            where = self._document.location(self._source, *sighting.span)
            if where.uri == uri and visible.start <= where.range.end <= visible.end:
                devices = dict.fromkeys(origin.device.removeprefix("the ") for origin in sighting.origins)
                label = f"on {' or '.join(devices)}"
                yield types.InlayHint(where.range.end, label, types.InlayHintKind.Type, padding_left=True)

    def _at(self, uri: str, position: types.Position) -> tuple[types.Range, Sighting] | None:
        """Return the innermost expression under the cursor that is a tensor, a module or a device."""
        line = self._lines.get((uri, position.line), 0)
        candidates = []
        for sighting in self._sightings:
            if not sighting.span.line <= line <= sighting.span.end_line:
                continue
            span = self._document.location(self._source, *sighting.span).range
            if span.start <= position < span.end:
                candidates.append((span, sighting))
        return max(candidates, key=lambda candidate: _depth(candidate[1]), default=None)

    @cached_property
    def _lines(self) -> dict[tuple[str, int], int]:
        """Return a map from each of the editor's lines, by document and number, to its line in the analysed text."""
        places = {line: self._source.place(line) for line in range(len(self._source.lines), 0, -1)}
        return {(self._document.parts[(at.cell or 1) - 1].uri, at.line - 1): line for line, at in places.items()}

    def _location(self, origin: Origin) -> types.Location:
        if Path(origin.file) == self._document.path:
            return self._document.location(self._source, *origin.span)
        module = self._other(Path(origin.file))
        return module.location(Source(module.parts[0].text, "utf-8"), *origin.span)

    def _sentence(self, origin: Origin, in_markdown: bool) -> str:
        where = self._location(origin)
        line, name = where.range.start.line + 1, Path(origin.file).name
        is_cell = self._document.has_cells and Path(origin.file) == self._document.path
        quoted = _code if in_markdown else str
        place = f"line {line} of {'a cell' if is_cell else quoted(name)}"
        cause = f" by {quoted(origin.code)}" if origin.code else ""
        if not in_markdown:
            return f"On {origin.device}, decided{cause} on {place}."
        return f"On **{_plain(origin.device)}**, decided{cause} on [{place}](<{where.uri}#L{line}>)."


def _depth(sighting: Sighting) -> tuple[int, ...]:
    """Return a sort key that is larger for an inner expression than for the expressions that contain it."""
    return *sighting.span[:2], -sighting.span.end_line, -sighting.span.end_column


def _code(text: str) -> str:
    """Return code as a Markdown span that it cannot break out of."""
    fence = "`" * (text.count("`") + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _plain(text: str) -> str:
    return "".join(f"\\{character}" if character in "\\`*_[]<>" else character for character in text)
