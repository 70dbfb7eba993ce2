"""Turn a notebook cell into plain Python, keeping each line on its line."""

import re

from devtypes._core.sources import SourceError, parse

_MAX_MAGICS = 1000
"""In one cell. Each costs a parse of the cell."""

_PYTHON_CELL_MAGICS = {"time", "timeit", "capture", "prun", "debug", "memit"}
_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_TIMED = re.compile(r"(\s*)%time\s+(?=[^\s-])")
_CAPTURED = re.compile(r"\s*[\w.,\s()\[\]*]+=\s*(?=%\w|!(?!=))")
_MAGIC = re.compile(
    r"""\s*(
        [%!?]
      | [\w.*]+\?\??\s*$
      | (pip|conda|mamba|uv|cd|ls|ll|cat|cp|mv|rm|mkdir|env|run|time|timeit|load_ext|autoreload|matplotlib)\s+[^\s=(]
    )""",
    re.VERBOSE,
)


def plain_python(lines: list[str]) -> list[tuple[str, int]]:
    """Give each line as Python, and how many characters went from its start. Errors count lines in the cell."""
    for index, line in enumerate(lines):
        magic = _CELL_MAGIC.match(line)
        if magic and magic[1] not in _PYTHON_CELL_MAGICS:
            break
        if not magic and line.strip() and not line.lstrip().startswith("#"):
            header = ["" if _CELL_MAGIC.match(each) else each for each in lines[:index]]
            # IPython takes the first line's indent from every line.
            return _replace_magics(header + lines[index:], _indent(line))
    return [(line if line.lstrip().startswith("#") else "", 0) for line in lines]


def _replace_magics(lines: list[str], margin: str) -> list[tuple[str, int]]:
    """Let the parser find the magics: a line that starts with "%" or "!" may as well continue an expression."""
    removed = [len(margin) if line.startswith(margin) else 0 for line in lines]
    code = [line[count:] for line, count in zip(lines, removed, strict=True)]
    for _ in range(_MAX_MAGICS):
        try:
            parse("\n".join(code))
            return list(zip(code, removed, strict=True))
        except SourceError as error:
            # A quote or a bracket in a shell command can put the error on a later line.
            above = reversed(range(min(error.line or 0, len(code))))
            index = next((index for index in above if _is_magic(code[index])), None)
            if index is None:
                raise
        line = code[index]
        if timed := _TIMED.match(line):
            code[index] = timed[1] + line[timed.end() :]
            removed[index] += timed.end() - len(timed[1])
            continue
        captured = _CAPTURED.match(line)
        code[index] = captured[0] + "get_ipython()" if captured else _indent(line) + "pass"
        while line.endswith("\\") and index + 1 < len(code):
            index += 1
            line, code[index] = code[index], ""
    raise SourceError(f"it has more than the limit of {_MAX_MAGICS} magics")


def _is_magic(line: str) -> bool:
    return bool(_MAGIC.match(line) or _CAPTURED.match(line))


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
