"""Describes the inferred device of each expression in a file as plain data, for the language server."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from devtypes._rules.phrases import excerpt
from devtypes._source.sites import Site
from devtypes._static.domain.queries import array_of
from devtypes._static.domain.values import Place
from devtypes._static.eval.tracer import Seen
from devtypes._static.source.index import Source


class Span(NamedTuple):
    """A range of source text.

    As in a finding, all count from 1, columns are in characters, and `end_column` is past the end.
    """

    line: int
    column: int
    end_line: int
    end_column: int


class Origin(NamedTuple):
    """The name of a device, with the position and text of the code that chose it."""

    device: str
    file: str
    span: Span
    code: str


class Sighting(NamedTuple):
    """An expression's position in the file, with the devices that it was inferred to have."""

    span: Span
    origins: tuple[Origin, ...]
    """One for each path that leads here with a known device."""
    decides: bool
    """Whether this very expression decides the device of its result."""


def describe(source: Source, traced: Iterable[tuple[ast.expr, list[Seen]]]) -> Iterator[Sighting]:
    """Yield the position and inferred devices of each traced expression, and of each parameter that gave a device."""
    known: dict[tuple[object, ...], Origin] = {}
    parameters: dict[ast.AST, Origin] = {}

    def origin_of(place: Place) -> Origin:
        key = (place.device, place.site)
        if key not in known:
            device = "cpu" if str(place.device) == "the CPU" else str(place.device)
            code = excerpt(place.site) if hasattr(place.site.node, "lineno") else ""
            known[key] = Origin(device, str(place.site.source.path), _span(place.site), code)
            if place.site.source is source and type(place.site.node) is ast.arg:
                parameters.setdefault(place.site.node, known[key])
        return known[key]

    # An annotation in quotes is parsed apart, so its nodes have no place in the file.
    real = {node for nodes in source.nodes.values() for node in nodes if isinstance(node, ast.expr)}
    for node, seen in traced:
        if node in real:
            origins = tuple(dict.fromkeys(origin_of(visit.place) for visit in seen if visit.place))
            yield Sighting(_span(Site(source, node)), origins, any(_decides(node, visit) for visit in seen))
    for origin in parameters.values():
        yield Sighting(origin.span, (origin,), False)


def _decides(node: ast.expr, seen: Seen) -> bool:
    """Return whether a call is what chooses its result's device, in a way that is worth showing.

    A layer that is only being built, or a NumPy array, is on the CPU as a matter of course.
    """
    if seen.place is None or seen.place.site.node is not node or type(node) is not ast.Call:
        return False
    array = array_of(seen.value)
    return seen.place.how == "move" if array is None else array.framework != "numpy"


def _span(site: Site) -> Span:
    node, source = site.node, site.source
    if not isinstance(node, (ast.expr, ast.stmt, ast.arg)):
        return Span(1, 1, 1, 1)
    start = source.column(node.lineno, node.col_offset)
    if isinstance(node, ast.stmt):
        return Span(node.lineno, start, node.lineno, len(source.lines[node.lineno - 1]) + 1)
    if isinstance(node, ast.arg):
        return Span(node.lineno, start, node.lineno, start + len(node.arg))
    end_line = node.end_lineno or node.lineno
    return Span(node.lineno, start, end_line, source.column(end_line, node.end_col_offset or 0))
