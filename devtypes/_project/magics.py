"""Turn a notebook cell into plain Python, keeping each line on its line.

IPython's own transformer joins lines and quotes the code under `%time`, so it can give no places. The tests hold this
module to what that accepts.
"""

import re

from devtypes._core.sources import SourceError, parse

_MAX_MAGICS = 1000
"""In one cell. Each costs a parse of the cell."""

AUTOMAGICS = frozenset(
    re.findall(
        r"\w+",
        """alias alias_magic autoawait autocall automagic bookmark cat cd code_wrap colors conda config cp debug dhist
        dirs doctest_mode ed edit env gui hist history killbgscripts ldir lf lk ll load load_ext loadpy logoff logon
        logstart logstate logstop ls lsmagic lx macro magic mamba matplotlib micromamba mkdir mv notebook page pastebin
        pdb pdef pdoc pfile pinfo pinfo2 pip popd pprint precision prun psearch psource pushd pwd pycat pylab quickref
        recall rehashx reload_ext rep rerun reset reset_selective rm rmdir run save sc set_env sx system tb time timeit
        unalias unload_ext uv who who_ls whos xdel xmode
        autosave clear connect_info less man more qtconsole subshell
        aimport autoreload store tensorboard wandb watermark lprun memit mprun dotenv""",
    )
)
"""What runs without its "%": IPython's line magics and aliases, then ipykernel's, then those of common extensions."""

_PYTHON_CELL_MAGICS = {"time", "timeit", "capture", "prun", "debug", "memit"}
_CELL_MAGIC = re.compile(r"\s*%%(\w*+)(?!\?)")
_TIMED = re.compile(r"(\s*)%?time\s+(?=[^\s=-])")
_CAPTURED = re.compile(r"""(?:[^=#'"]|'[^']*'|"[^"]*"|==)++=\s*(?=%\w|!(?!=))""")
_ESCAPED = re.compile(r"\s*[%!?,;/]|[^#]*[\w*\])]\?\??\s*$")
_WORD = re.compile(r"\s*(\w+)\s+[^\s=(]")
_FIRST_PROMPT = re.compile(r"\s*>>>(?: |$)|(?:(?:\[nav\]|\[ins\])? )?In \[\d+\]: ")
_PROMPT = re.compile(rf"{_FIRST_PROMPT.pattern}|\s*\.{{3,}}: ?|\s*\.\.\.(?: |$)")


def plain_python(lines: list[str]) -> list[tuple[str, int]]:
    """Return each line of a cell as Python, with the number of characters that were taken from its start.

    A SourceError counts its line within the cell.
    """
    for index, line in enumerate(lines):
        magic = _CELL_MAGIC.match(line)
        if magic and magic[1] not in _PYTHON_CELL_MAGICS:
            return [("", 0)] * len(lines)  # Even its comments are some other file's.
        if not magic and line.strip() and not line.lstrip().startswith("#"):
            header = ["" if _CELL_MAGIC.match(above) else above for above in lines[:index]]
            return _without_margin(header + lines[index:], _indent(line))
    return [(line if line.lstrip().startswith("#") else "", 0) for line in lines]


def _without_margin(lines: list[str], margin: str) -> list[tuple[str, int]]:
    """Return the lines as Python, without the common indent or the pasted prompts that IPython would remove."""
    try:
        return _replace_magics(lines, [len(margin) if line.startswith(margin) else 0 for line in lines])
    except SourceError:
        if not any(map(_FIRST_PROMPT.match, lines)):
            raise
    return _replace_magics(lines, [prompt.end() if (prompt := _PROMPT.match(line)) else 0 for line in lines])


def _replace_magics(lines: list[str], removed: list[int]) -> list[tuple[str, int]]:
    """Return the lines with each magic replaced by plain Python.

    The parser finds the magics, because a line that starts with "%" or "!" may as well continue an expression.
    """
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
        captured = not _is_command(line) and _CAPTURED.match(line)
        code[index] = captured[0] + "get_ipython()" if captured else _indent(line) + "pass"
        while line.endswith("\\") and index + 1 < len(code):
            index += 1
            line, code[index] = code[index], ""
    raise SourceError(f"it has more than the limit of {_MAX_MAGICS} magics")


def _is_magic(line: str) -> bool:
    return _is_command(line) or bool(_CAPTURED.match(line))


def _is_command(line: str) -> bool:
    word = _WORD.match(line)
    return bool(_ESCAPED.match(line) or (word and word[1] in AUTOMAGICS))


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
