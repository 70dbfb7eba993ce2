"""Finds where the source spells out the device that a call used."""

import ast
import functools
import re

from devtypes._core.spellings import LEGACY_DTYPE_NAMES
from devtypes._source import syntax, variables
from devtypes._source.instructions import Instruction, site_at
from devtypes._source.sites import Site

_DEVICE_NAME = re.compile(r"(cpu|cuda|mps)(:\d+)?|torch\.(cuda\.)?\w+Tensor")


def named_at(site: Site) -> Site | None:
    """Return the literal device or legacy type that the call at `site` is given, directly or through one variable."""
    call = site.call
    if call is None:
        return None
    given = syntax.device_argument(call)
    if given is None:
        given = call.args[0] if site.callee in ("type", "cuda") and call.args else call.func
    if isinstance(given, ast.Name):
        values = variables.assigned_values(given.id, site)
        given = values[0] if len(values) == 1 else None
    literal = _literal_in(given) if given is not None else None
    return site.on(literal) if literal is not None else None


def is_conditional(literal: Site) -> bool:
    """Return whether a literal is one side of a choice, as in `"cuda" if torch.cuda.is_available() else "cpu"`."""
    return any(isinstance(node, ast.IfExp) for node in literal.nesting()[-3:])


@functools.lru_cache(maxsize=1024)
def spells_gpu(instruction: Instruction) -> bool:
    """Return whether a call spells out a GPU, as against taking one from a variable. With no source, it may."""
    site = site_at(instruction)
    if site.call is None or site.callee == "cuda" or site.callee.endswith("Tensor"):
        return True
    arguments = [*site.call.args, *(given.value for given in site.call.keywords)]
    return any("cuda" in site.text(argument) for argument in arguments)


def _literal_in(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Constant(str(text)):
            return node if _DEVICE_NAME.fullmatch(text) else None
        case ast.Constant(int()):
            return node
        case ast.Attribute(_, name) if name in LEGACY_DTYPE_NAMES:
            return node
        case ast.Call(function, [first, *rest]) if syntax.last_name(function) == "device":
            return _literal_in(first) if all(isinstance(index, ast.Constant) for index in rest) else None
        case ast.IfExp(_, body, orelse):
            return _literal_in(body) if _literal_in(orelse) else None
    return None
