"""Extracts the normalised source text that identifies a finding after its file has been edited or formatted."""

import re

from devtypes._core.sources import Source
from devtypes._diagnostics.finding import Finding

_LENGTH = 200
_LAYOUT = re.compile(r"""[\s,'"\\]""")
"""What a formatter may add to an expression or take from it."""
_GAP = r"""[\s,'"\\()]*"""
"""What may lie between two characters of an excerpt once a formatter has been at it."""
_STRING = r"""(?:'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*")"""
_COMMENT = re.compile(rf"({_STRING})|#[^\n]*", re.DOTALL)
_RESPELT = re.compile(
    r"""(?<![\w.])(?:
        (?P<radix>0[xob][\da-f_]+)
      | (?P<decimal>(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:e[-+]?\d[\d_]*)?)(?P<imaginary>j?)
      | (?P<prefix>[rbuf]{1,2})(?=['"])
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def excerpt(finding: Finding, source: Source) -> str:
    """Return the start of the reported expression, on one line, without comments."""
    return _one_line(_COMMENT.sub(r"\1", _span(finding, source)))


def excerpt_with_comments(finding: Finding, source: Source) -> str:
    """Return the start of the reported expression with its comments, as devtypes 0.1.0 stored it in a baseline."""
    return _one_line(_span(finding, source))


def without_layout(text: str) -> str:
    """Return the start of an excerpt without its spaces, commas and quotes."""
    # Half the stored length, because layout decides how much of a long expression was stored.
    return _LAYOUT.sub("", text)[: _LENGTH // 2]


def canonical(text: str) -> str:
    """Return a form that is equal for excerpts which differ only in layout, brackets and literals' spelling."""
    return without_layout(_without_brackets(text))


def is_partial(text: str) -> bool:
    """Return whether an excerpt was cut short, or runs into a comment whose end is lost."""
    return len(text) == _LENGTH or _COMMENT.sub(r"\1", text) != text


def may_be_same(stored: str, present: str) -> bool:
    """Return whether two excerpts, one of which is partial, agree as far as both go."""
    head = _COMMENT.sub(r"\1", stored)
    one, other = canonical(head), canonical(present)
    shared = min(len(one), len(other))
    if _LENGTH in (len(stored), len(present)):
        shared = max(shared - 4, 0)  # A number that was cut in two reads as another.
        return one[:shared] == other[:shared]
    commented = iter(canonical(stored[len(head) :]))
    return other.startswith(one) and all(character in commented for character in other[shared:])


def lines_with(stored: str, source: Source) -> set[int]:
    """Return the lines on which the code of a stored excerpt starts, however the file has been formatted since."""
    head = _COMMENT.sub(r"\1", stored)
    if not head.strip():  # The excerpt is a comment.
        return {number for number, line in enumerate(source.lines, 1) if stored in " ".join(line.split())}
    characters = _LAYOUT.sub("", _without_brackets(head))
    if len(stored) == _LENGTH:
        characters, ending = characters[:-4], ""  # A number that was cut in two reads as another.
    else:
        # Without its bracket, `ones(3)` would be found in `ones(3, device=device)`.
        ending = _GAP + r"\)" if head.endswith(")") else ""
    code = _RESPELT.sub(_respell, _COMMENT.sub(r"\1", source.text))
    pattern = _GAP.join(map(re.escape, characters)) + ending
    return {code.count("\n", 0, match.start()) + 1 for match in re.finditer(pattern, code)}


def _without_brackets(text: str) -> str:
    return _RESPELT.sub(_respell, text).replace("(", "").replace(")", "")


def _span(finding: Finding, source: Source) -> str:
    lines = source.lines[finding.line - 1 : finding.end_line] or [""]
    lines[-1] = lines[-1][: finding.end_column - 1]
    lines[0] = lines[0][finding.column - 1 :]
    return "\n".join(lines)


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_LENGTH]


def _respell(match: re.Match[str]) -> str:
    if match["prefix"]:
        return "".join(sorted(match["prefix"].lower().replace("u", "")))
    number = (match["radix"] or match["decimal"]).lower().replace("_", "")
    if match["decimal"] and not number.isdigit():
        number = repr(float(number))
    return number + (match["imaginary"] or "").lower()
