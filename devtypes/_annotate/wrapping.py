"""Breaks the lines that tags have made too long for the project, in the way that black and ruff would."""

import ast
import configparser
import io
import re
import tokenize
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from devtypes._source.syntax import Definition

_STEP = "    "
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def line_length(root: Path) -> int | None:
    """Return the longest line that the project's settings for ruff, black or flake8 allow, or None if none says."""
    lengths: list[object] = []
    for name in ("ruff.toml", ".ruff.toml", "pyproject.toml"):
        with suppress(OSError, ValueError, AttributeError):
            settings = tomllib.loads((root / name).read_text("utf-8"))
            tables = [settings, *(settings.get("tool", {}).get(tool, {}) for tool in ("ruff", "black"))]
            lengths += [table.get("line-length") for table in tables]
    with suppress(ValueError, configparser.Error):
        parser = configparser.ConfigParser()
        parser.read([root / name for name in ("tox.ini", "setup.cfg", ".flake8")], "utf-8")
        lengths += [parser.getint("flake8", key, fallback=None) for key in ("max-line-length", "max_line_length")]
    return next((length for length in lengths if type(length) is int), None)


def wrap_lines(text: str, before: str, limit: int) -> str:
    """Return a file's text with each line of a signature or an import broken up, if it is too long and is new."""
    lines, old = _LINE.findall(text), set(_LINE.findall(before))
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return text
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            numbers = range(node.lineno - 1, node.body[0].lineno - 1)
        elif isinstance(node, ast.ImportFrom) and not {"(", ";", "#", "\\"} & set(lines[node.lineno - 1]):
            numbers = range(node.lineno - 1, node.lineno)
        else:
            continue
        for number in numbers:
            code = (line := lines[number]).rstrip("\r\n")
            indent, ending = code[: len(code) - len(code.lstrip())], line[len(code) :] or "\n"
            if len(code) <= limit or line in old or "\t" in indent:
                continue
            if isinstance(node, ast.ImportFrom):
                head, _, names = code.partition(" import ")
                broken = [f"{head} import (", *(f"{indent}{_STEP}{n.strip()}," for n in names.split(",")), f"{indent})"]
            elif number >= node.lineno and lines[number + 1].lstrip().startswith(")"):
                broken = _items(code.strip(), indent, limit, are_parameters=True)
            else:
                broken = _broken(code.strip(), indent, limit)
            lines[number] = ending.join(broken) + ending
    return "".join(lines)


def _items(code: str, indent: str, limit: int, are_parameters: bool) -> list[str]:
    """Return the lines for items with commas between them: one line if they fit on it, or else one for each."""
    commas = [at for at, mark, depth in _punctuation(code) if mark == "," and not depth]
    if not commas and are_parameters and _is_balanced(code):
        return _broken(code + ",", indent, limit)
    if len(indent + code) <= limit or not _is_balanced(code):
        return [indent + code]
    if not commas:
        return _broken(code, indent, limit)  # A comma would make a tuple of a subscript.
    items = [code[first + 1 : last].strip() for first, last in zip([-1, *commas], [*commas, len(code)], strict=True)]
    return [line for item in items if item for line in _broken(item + ",", indent, limit)]


def _broken(code: str, indent: str, limit: int) -> list[str]:
    """Return the lines for some code, with the content of its first brackets on lines of its own if it is too long."""
    closed = code.removeprefix(")")
    start = len(code) - len(closed)
    marks = [(start + at, mark) for at, mark, depth in _punctuation(closed) if mark in _DEPTHS and not depth]
    is_definition = code.startswith(("def ", "async "))
    first = next((index for index, (_, mark) in enumerate(marks) if mark == ("(" if is_definition else "[")), None)
    if len(indent + code) <= limit or first is None or not _is_balanced(closed):
        return [indent + code]
    (opening, _), (closing, _) = marks[first : first + 2]
    head, body, tail = code[: opening + 1], code[opening + 1 : closing], code[closing:]
    if not body:
        return [indent + code]
    inner = _items(body, indent + _STEP, limit, are_parameters=is_definition)
    return [indent + head, *inner, *(_broken(tail, indent, limit) if is_definition else [indent + tail])]


def _is_balanced(code: str) -> bool:
    """Return whether a line closes what it opens, and has no comment or `lambda`, which would be cut in two."""
    marks = [mark for _, mark, _ in _punctuation(code)]
    return bool(marks) and not sum(_DEPTHS.get(mark, 0) for mark in marks) and "lambda" not in code


def _punctuation(code: str) -> Iterator[tuple[int, str, int]]:
    """Yield the offset, the text and the depth in brackets of each operator in a line. One with a comment has none."""
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(code).readline))
    except (tokenize.TokenError, SyntaxError):
        return
    if any(token.type in (tokenize.COMMENT, tokenize.ERRORTOKEN) for token in tokens):
        return
    depth = 0
    for token in tokens:
        if token.type == tokenize.OP:
            change = _DEPTHS.get(token.string, 0)
            depth += change
            yield token.start[1], token.string, depth - (change > 0)
