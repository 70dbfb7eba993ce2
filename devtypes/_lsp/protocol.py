"""Adds to pygls the parts of LSP 3.17 that it leaves out: the server's life cycle, bad parameters and positions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.protocol import LanguageServerProtocol
from pygls.workspace import PositionCodec, ServerTextPosition, TextDocument

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_Codes = types.ErrorCodes


@dataclass(frozen=True)
class _Unreadable:
    """A request or a notification whose parameters do not fit its method."""

    id: int | str | None
    method: str


class Protocol(LanguageServerProtocol):
    """Answers every request, even one that comes at the wrong time or cannot be read. pygls would drop those."""

    has_started = False
    has_shut_down = False

    def structure_message(self, data: dict[str, Any]) -> Any:
        try:
            return super().structure_message(data)
        except JsonRpcException:
            if "method" not in data:
                raise
            return _Unreadable(data.get("id"), str(data["method"]))

    def handle_message(self, message: Any) -> None:
        method = getattr(message, "method", None)
        if (refusal := self._refusal(message, method)) is None:
            self.has_started |= method == types.INITIALIZE
            self.has_shut_down |= method == types.SHUTDOWN
            super().handle_message(message)
        elif (request := getattr(message, "id", None)) is not None:
            self._send_response(request, None, types.ResponseError(*refusal))

    def _refusal(self, message: object, method: str | None) -> tuple[int, str] | None:
        """Return the error code and text for a message that must not be handled, or None for any other."""
        if method is None or method == types.EXIT:
            return None
        if self.has_shut_down:
            return _Codes.InvalidRequest, "the server has been shut down"
        if not self.has_started and method != types.INITIALIZE:
            return _Codes.ServerNotInitialized, "the server has not been initialized"
        if self.has_started and method == types.INITIALIZE:
            return _Codes.InvalidRequest, "the server has been initialized already"
        if isinstance(message, _Unreadable):
            return _Codes.InvalidParams, f"the parameters of {method} are not valid"
        return None


def _from_client(codec: PositionCodec, lines: Sequence[str], position: types.Position) -> ServerTextPosition:
    """Convert an editor's position to characters. One past the end of a line, or of the text, means that end."""
    if position.line >= len(lines):
        return ServerTextPosition(max(len(lines) - 1, 0), len(lines[-1]) if lines else 0)
    line, units = lines[position.line].rstrip("\r\n"), 0
    for index, character in enumerate(line):
        if units >= position.character:
            return ServerTextPosition(position.line, index)
        units += codec.client_num_units(character)
    return ServerTextPosition(position.line, len(line))


def correct_positions() -> None:
    """Make pygls apply edits where the editor made them.

    It also ends a line at a form feed or U+2028, and takes a position past a line's end for its last character.
    """
    TextDocument.lines = property(lambda document: _LINE.findall(document.source))  # type: ignore[assignment,method-assign]
    PositionCodec.position_from_client_units = _from_client  # type: ignore[assignment,method-assign]
