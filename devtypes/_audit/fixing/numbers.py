"""Keeps a fix from asking for the device of an argument that some callers may pass as a plain number.

The runs that prove a fix may all have passed a tensor, so they cannot show this.
"""

import ast
import re
from dataclasses import replace

from devtypes._diagnostics.finding import Fix
from devtypes._source import syntax
from devtypes._source.parsed import ParsedFile

_DEVICE_OF_VARIABLE = re.compile(r"(?<![\w.\]])(\w+)\.device\b")
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.AugAssign)


def allowing_numbers(fix: Fix, file: ParsedFile) -> Fix:
    """Return the fix with `getattr(x, "device", None)` in place of `x.device`, where `x` may be a number."""
    edits = []
    for edit in fix.edits:
        text = edit.text
        for name in _DEVICE_OF_VARIABLE.findall(text):
            if _may_be_number(name, edit.line, file):
                text = text.replace(f"{name}.device", f'getattr({name}, "device", None)')
        edits.append(replace(edit, text=text))
    return replace(fix, edits=tuple(edits))


def _may_be_number(name: str, line: int, file: ParsedFile) -> bool:
    """Return whether a variable is a parameter with no annotation, with which its function does only arithmetic."""
    around = [node for node in file.nodes[ast.FunctionDef] if node.lineno <= line <= syntax.end(node)[0]]
    function = max(around, key=syntax.start, default=None)
    if function is None or name not in (parameters := syntax.parameters(function)):
        return False
    is_layers_input = function.name == "forward" and parameters[1:2] == [name]
    if is_layers_input or any(
        isinstance(node, ast.arg) and node.arg == name and node.annotation for node in ast.walk(function)
    ):
        return False
    reads = (node for node in ast.walk(function) if isinstance(node, ast.Name) and node.id == name)
    return all(isinstance(file.ancestors(node)[-1], _ARITHMETIC) for node in reads)
