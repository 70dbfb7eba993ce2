"""Which candidates hold once the whole file has been seen, as one finding for each cause."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from devtypes._core import codes
from devtypes._diagnostics.finding import Cause, Finding, Related
from devtypes._rules import guesses
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition
from devtypes._static.checks import confidence, intent
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.context import Context
from devtypes._static.domain.devices import CPU
from devtypes._static.fixes.repair import Repair
from devtypes._static.source import attribute_writes
from devtypes._static.source.parameters import Parameter


class Confirmed(NamedTuple):
    finding: Finding
    cause: tuple[str, int, str]
    """The file, line and code of what to change, which can be in another file than the finding."""
    origins: tuple[tuple[str, int], ...]
    """The file and line that decided each of the devices."""
    needs_echo: bool
    """Whether it blames other files, under assumptions made here. It then stands only if they agree."""
    parameters: tuple[Parameter, ...]
    """Those of this file that are supposed to get a GPU."""
    needs_cpu_default: bool


def confirmed(checker: Checker) -> Iterator[Confirmed]:
    """Yield one finding for each cause. A cause whose every candidate is in doubt gives a `possible` one."""
    candidates = [
        candidate
        for index, candidate in enumerate(checker.evidence.candidates)
        if _holds(checker, candidate) and not _explained(checker, candidate, index)
    ]
    for candidate in candidates:
        candidate.lowered_by = intent.reasons_to_doubt(checker, candidate)
    trusted = list(_by_cause(checker, [candidate for candidate in candidates if not candidate.lowered_by]))
    yield from trusted
    reported = {found.cause[:2] for found in trusted}
    doubted = _by_cause(checker, [candidate for candidate in candidates if candidate.lowered_by])
    yield from (found for found in doubted if found.cause[:2] not in reported)


def _by_cause(checker: Checker, candidates: list[Candidate]) -> Iterator[Confirmed]:
    """Group candidates by their cause, and yield the finding of each group."""
    held = _without_sequels(candidates)
    # A tensor that is forced onto a GPU, or left behind by a move, mismatches with much; that is one cause.
    specific = {
        s.places[0].site.node
        for s in held
        if len(s.places) > 1 and s.code not in (codes.MISMATCH.name, codes.HOST_ONLY.name)
    }
    # Registering a tensor also mends the GPU that it was forced onto.
    left_behind = {s.places[0].site.node for s in held if s.places and s.places[0].stuck is not None}
    held = [s for s in held if s.code != codes.HARDCODED.name or s.site.node not in left_behind]
    causes: dict[tuple[str, ast.AST], list[Candidate]] = {}
    for candidate in sorted(held, key=lambda s: (s.assumed, len(s.path))):
        if candidate.code != codes.MISMATCH.name or specific.isdisjoint(place.site.node for place in candidate.places):
            causes.setdefault((candidate.code, candidate.site.node), []).append(candidate)
    for sightings in causes.values():
        if (found := _confirmed(checker.ctx, sightings)) is not None:
            yield found


def _confirmed(ctx: Context, sightings: list[Candidate]) -> Confirmed | None:
    """The first sighting of a cause words its finding. It needs only what the surest of them needs."""
    candidate, finding = next(((each, made) for each in sightings if (made := _finding(ctx, each))), (None, None))
    if candidate is None or finding is None:
        return None
    if all(map(confidence.assumptions, sightings)):
        assumptions = confidence.assumptions(candidate)
        note = Related(finding.file, finding.line, f"this assumes that {assumptions[0].text}")
        related = (*finding.related[:-1], note, *finding.related[-1:])
        ids = tuple(dict.fromkeys(assumption.guess.id for assumption in assumptions))
        finding = replace(finding, related=related, confidence="likely", guesses=ids)
    finding = guesses.lowered(finding, candidate.lowered_by)
    supposed = [_supposed_parameter(ctx, each) for each in sightings]
    return Confirmed(
        finding,
        (str(candidate.site.source.path), candidate.site.line, candidate.code),
        tuple((str(place.site.source.path), place.site.line) for place in candidate.places),
        _is_far(ctx, candidate) or all(_is_hearsay(ctx, each) for each in sightings),
        tuple(sorted(set(filter(None, supposed)))) if all(supposed) else (),
        all(each.places and each.places[0].is_default and each.places[0].device == CPU for each in sightings),
    )


def _supposed_parameter(ctx: Context, candidate: Candidate) -> Parameter | None:
    root = candidate.places[-1].root if candidate.places else None
    if root is None or not candidate.places[-1].device.is_free:
        return None
    function = next(reversed(ctx.source.ancestors(root)[:-1]), None)
    name = ctx.source.qualified_name(function) if function else ""
    return Parameter(str(ctx.source.path), name, root.arg) if name else None


def _explained(checker: Checker, candidate: Candidate, index: int) -> bool:
    """Whether a mismatch follows from a move that was dropped before it."""
    firsts = (checker.evidence.explained.get(place.site.node, index + 1) for place in candidate.places)
    return candidate.code == codes.MISMATCH.name and any(first <= index for first in firsts)


def _without_sequels(held: list[Candidate]) -> list[Candidate]:
    """A dropped move is followed as if it had been kept. Whatever fails then shows that keeping it is no repair."""
    dropped = {s.site.node for s in held if s.code == codes.DISCARDED_MOVE.name}
    harmful = dropped & {place.site.node for s in held if s.code != codes.HARDCODED.name for place in s.places}
    for candidate in held:
        if candidate.site.node in harmful and candidate.code == codes.DISCARDED_MOVE.name:
            candidate.repair = Repair()
            candidate.remarks = [Remark(candidate.site, "remove it, or give the result a name of its own")]
    return [s for s in held if not any(place.site.node in harmful for place in s.places)]


def _is_far(ctx: Context, candidate: Candidate) -> bool:
    if not candidate.path or candidate.path[-1].source is ctx.source:
        return False
    if len(candidate.places) < 2:
        return not any(place.site.source is ctx.source and not intent.is_assumed(place) for place in candidate.places)
    fault, home = candidate.places
    return fault.site.source is not ctx.source and (home.site.source is not ctx.source or intent.is_assumed(home))


def _is_hearsay(ctx: Context, candidate: Candidate) -> bool:
    """Whether a line of another file is blamed on a guess, or on a path that this file may never take."""
    is_guessed = any(place.assumption for place in candidate.places)
    return candidate.site.source is not ctx.source and (candidate.forked or is_guessed)


def _holds(checker: Checker, candidate: Candidate) -> bool:
    if any(doubt.certainty < candidate.proof for doubt in candidate.doubts):
        return False
    if any(place.loader is not None and not place.loader.moved for place in candidate.places):
        return False
    if not all(assumption.guess.is_on for assumption in confidence.assumptions(candidate)):
        return False
    if len(candidate.places) < 2:
        return True
    fault, home = candidate.places
    is_programs_gpu = bool({fault.device, fault.named_at} & checker.evidence.program_devices)
    if fault.stuck is not None and candidate.assumed:
        sources = (checker.ctx.source, *fault.stuck.bases)
        return not is_programs_gpu and not attribute_writes.is_moved(
            fault.stuck.site, fault.stuck.name, sources, or_replaced=True
        )
    return not (candidate.code == codes.HARDCODED.name and intent.is_assumed(home) and is_programs_gpu)


def _finding(ctx: Context, candidate: Candidate) -> Finding | None:
    site, remarks = candidate.site, candidate.remarks
    if site.source is not ctx.source:
        local = [step for step in candidate.path if step.source is ctx.source]
        if not local:
            return None
        site = local[-1]
        remarks = [Remark(candidate.site, "the line to change is here"), *remarks]
    related = dict.fromkeys(Related(str(where.source.path), where.line, message) for where, message in remarks)
    line, column, end_line, end_column = _span(site)
    around = [node.name for node in ctx.source.ancestors(site.node) if isinstance(node, Definition | ast.ClassDef)]
    path, message = str(ctx.source.path), candidate.message
    faults = [place for place in candidate.places[:1] if place.device.kind == "cpu" and place.stuck is None]
    fix = candidate.repair.fix(must_stay=any(place.site.node in ctx.needed_on_cpu for place in faults))
    finding = Finding(
        path, line, column, end_line, end_column, candidate.code, message, (*related,), ".".join(around), fix
    )
    if site is candidate.site:
        return finding
    first, _, last, _ = _span(candidate.site)
    return replace(finding, cause=Cause(str(candidate.site.source.path), first, last))


def _span(site: Site) -> tuple[int, int, int, int]:
    node, source = site.node, site.source
    if not isinstance(node, (ast.expr, ast.stmt, ast.arg)):
        return 1, 1, 1, 1
    end_line = node.end_lineno or node.lineno
    start = source.column(node.lineno, node.col_offset)
    return node.lineno, start, end_line, source.column(end_line, node.end_col_offset or 0)
