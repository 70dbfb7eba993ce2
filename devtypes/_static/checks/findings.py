"""Which suspicions hold once the whole file has been seen, as one finding for each cause."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from devtypes._core import codes
from devtypes._diagnostics.finding import Finding, Fix, Related
from devtypes._static.checks.evidence import Remark, Suspicion
from devtypes._static.domain.devices import Place
from devtypes._static.machine import Machine
from devtypes._static.source import attribute_writes as hand_moves
from devtypes._static.source import heuristics as conventions
from devtypes._static.source.sources import Definition, Site

_DEVICE_WORD = re.compile(r"device|cuda|gpu|\.to\(", re.IGNORECASE)


class Verdict(NamedTuple):
    finding: Finding
    cause: tuple[str, int, str]
    """The file, line and code of what to change, which can be in another file than the finding."""
    origins: tuple[tuple[str, int], ...]
    """The file and line that decided each of the devices."""
    needs_echo: bool
    """Whether it lies wholly in other files, under assumptions made here. It then stands only if they agree."""


def verdicts(m: Machine) -> Iterator[Verdict]:
    _note_host_code(m)
    held = _without_sequels(
        [s for index, s in enumerate(m.seen.suspicions) if _holds(m, s) and not _explained(m, s, index)]
    )
    # A tensor that is forced onto a GPU, or left behind by a move, mismatches with much; that is one cause.
    specific = {
        s.places[0].site.node
        for s in held
        if len(s.places) > 1 and s.code not in (codes.MISMATCH.name, codes.HOST_ONLY.name)
    }
    reported: set[tuple[str, ast.AST]] = set()
    for suspicion in sorted(held, key=lambda s: (s.assumed, len(s.path))):
        origins = {place.site.node for place in suspicion.places}
        if suspicion.code == codes.MISMATCH.name and origins & specific:
            continue
        key = (suspicion.code, suspicion.site.node)
        if key not in reported and (finding := _finding(m, suspicion)) is not None:
            reported.add(key)
            lines = tuple((str(place.site.source.path), place.site.line) for place in suspicion.places)
            yield Verdict(
                finding,
                (str(suspicion.site.source.path), suspicion.site.line, suspicion.code),
                lines,
                _is_far(m, suspicion),
            )


def _note_host_code(m: Machine) -> None:
    """A function that builds a model and trains it, in a file that knows of no device, is meant for the CPU."""
    if not m.seen.suspicions or ".backward(" not in m.source.text or _DEVICE_WORD.search(m.source.text):
        return
    for suspicion in m.seen.suspicions:
        if len(suspicion.places) == 2:
            fault, home = suspicion.places
            is_fed = fault.how == "layer" and fault.stuck is None and home.device.kind == "caller"
            if is_fed and home.root is not None:
                m.seen.passed[home.root] = False


def _explained(m: Machine, suspicion: Suspicion, index: int) -> bool:
    """Whether a mismatch follows from a move that was dropped before it."""
    firsts = (m.seen.explained.get(place.site.node, index + 1) for place in suspicion.places)
    return suspicion.code == codes.MISMATCH.name and any(first <= index for first in firsts)


def _without_sequels(held: list[Suspicion]) -> list[Suspicion]:
    """A dropped move is followed as if it had been kept. Whatever fails then shows that keeping it is no repair."""
    dropped = {s.site.node for s in held if s.code == codes.DISCARDED_MOVE.name}
    harmful = dropped & {place.site.node for s in held if s.code != codes.HARDCODED.name for place in s.places}
    for suspicion in held:
        if suspicion.site.node in harmful and suspicion.code == codes.DISCARDED_MOVE.name:
            suspicion.edits = ()
            suspicion.remarks = [Remark(suspicion.site, "remove it, or give the result a name of its own")]
    return [s for s in held if not any(place.site.node in harmful for place in s.places)]


def _is_far(m: Machine, suspicion: Suspicion) -> bool:
    if not suspicion.path or suspicion.path[-1].source is m.source:
        return False
    if len(suspicion.places) < 2:
        return not any(place.site.source is m.source and not _is_assumed(place) for place in suspicion.places)
    fault, home = suspicion.places
    return fault.site.source is not m.source and (home.site.source is not m.source or _is_assumed(home))


def _holds(m: Machine, suspicion: Suspicion) -> bool:
    if any(doubt.certainty < suspicion.proof for doubt in suspicion.doubts):
        return False
    for place in suspicion.places:
        if place.loader is not None and not place.loader.moved:
            return False
        if place.root is not None and m.seen.passed.get(place.root) is False:
            return False  # the file's own calls keep this parameter on the CPU
    if len(suspicion.places) < 2:
        return True
    fault, home = suspicion.places
    if fault.stuck is not None and suspicion.assumed:
        if {fault.device, fault.named_at} & m.seen.program_devices:
            return False
        return not hand_moves.is_moved_or_replaced(fault.stuck.site, fault.stuck.name, m.source)
    if suspicion.code == codes.HARDCODED.name and _is_assumed(home):
        return not {fault.device, fault.named_at} & m.seen.program_devices
    return True


def _is_assumed(place: Place) -> bool:
    """Whether a device is only supposed to be anyone's choice, with no `device` argument to show for it."""
    return place.device.kind == "own" or (place.root is not None and not conventions.names_device(place.root.arg))


def _finding(m: Machine, suspicion: Suspicion) -> Finding | None:
    site, remarks, edits = suspicion.site, suspicion.remarks, suspicion.edits
    if site.source is not m.source:
        local = [step for step in suspicion.path if step.source is m.source]
        if not local:
            return None
        site, edits = local[-1], ()
        remarks = [Remark(suspicion.site, "the line to change is here"), *remarks]
    if suspicion.places and suspicion.places[0].site.node in m.seen.needed_on_cpu:
        edits = ()
    related = dict.fromkeys(Related(str(where.source.path), where.line, message) for where, message in remarks)
    line, column, end_line, end_column = _span(site)
    around = [node.name for node in m.source.ancestors(site.node) if isinstance(node, Definition | ast.ClassDef)]
    path, message = str(m.source.path), suspicion.message
    fix = Fix(edits, safe=True) if edits else None
    return Finding(
        path, line, column, end_line, end_column, suspicion.code, message, (*related,), ".".join(around), fix
    )


def _span(site: Site) -> tuple[int, int, int, int]:
    node, source = site.node, site.source
    if not isinstance(node, ast.expr | ast.stmt | ast.arg):
        return 1, 1, 1, 1
    end_line = node.end_lineno or node.lineno
    start = source.column(node.lineno, node.col_offset)
    return node.lineno, start, end_line, source.column(end_line, node.end_col_offset or 0)
