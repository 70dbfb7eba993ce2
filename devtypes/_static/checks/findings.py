"""Decides which suspected bugs to report once the whole file has been seen, and makes one finding for each cause."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from devtypes._core import codes
from devtypes._diagnostics.finding import Finding, Related
from devtypes._rules import guesses
from devtypes._rules.diagnoses import DroppedMove, Misplaced
from devtypes._rules.findings import finding_for, passages_of
from devtypes._source.sites import Site
from devtypes._static.checks import confidence, intent
from devtypes._static.checks.callers import name_of_function
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.context import Context
from devtypes._static.domain.devices import CPU
from devtypes._static.domain.values import Symbolic
from devtypes._static.source import attribute_writes
from devtypes._static.source.parameters import FunctionName, Parameter


class Confirmed(NamedTuple):
    """A finding that holds within its own file, with what other files may still say about it."""

    finding: Finding
    cause: tuple[str, int, str]
    """The file, line and code of what to change, which can be in another file than the finding."""
    origins: tuple[tuple[str, int], ...]
    """The file and line that decided each of the devices."""
    needs_confirmation: bool
    """Whether it blames other files, under assumptions made here. It then stands only if they report it too."""
    parameters: tuple[Parameter, ...]
    """The parameters of this file that are supposed to get a GPU."""
    needs_cpu_default: bool
    """Whether it holds only as long as nobody makes a GPU the default device."""
    needs_gpu_user: bool
    """Whether its GPU is one that somebody else has to choose."""
    functions: tuple[FunctionName, ...]
    """The functions of which one has to be given a GPU tensor, if the file itself shows no sign of that."""
    is_about_integers: bool
    """Whether the tensor at fault holds ids or a mask."""


def confirmed(checker: Checker) -> Iterator[Confirmed]:
    """Yield the checked file's findings, one for each cause. One that is in doubt on every path is only `possible`."""
    candidates = [
        candidate
        for index, candidate in enumerate(checker.evidence.candidates)
        if _holds(checker, candidate) and not _follows_dropped_move(checker, candidate, index)
    ]
    for candidate in candidates:
        candidate.lowered_by = (*intent.reasons_to_doubt(checker, candidate), *confidence.weak_guesses(candidate))
    trusted = list(_by_cause(checker, [candidate for candidate in candidates if not candidate.lowered_by]))
    yield from trusted
    reported = {found.cause[:2] for found in trusted}
    doubted = _by_cause(checker, [candidate for candidate in candidates if candidate.lowered_by])
    yield from (found for found in doubted if found.cause[:2] not in reported)


def _holds(checker: Checker, candidate: Candidate) -> bool:
    """Return whether the assumptions of a suspected bug still hold now that the whole file has been seen."""
    if not all(_is_shown_to_be_tensor(doubt, candidate) for doubt in candidate.doubts):
        return False
    if any(place.loader is not None and not place.loader.moved for place in candidate.places):
        return False
    if not all(assumption.guess.is_on for assumption in confidence.assumptions(candidate)):
        return False
    if len(candidate.places) < 2:
        return True
    found, wanted = candidate.places
    is_programs_gpu = bool({found.device, found.named_at} & checker.evidence.program_devices)
    if found.left_behind is not None and candidate.assumed:
        sources = (checker.ctx.source, *found.left_behind.bases)
        return not is_programs_gpu and not attribute_writes.is_moved(
            found.left_behind.site, found.left_behind.name, sources, or_replaced=True
        )
    return not (candidate.code == codes.HARDCODED.name and intent.is_assumed(wanted) and is_programs_gpu)


def _is_shown_to_be_tensor(value: Symbolic, candidate: Candidate) -> bool:
    """Return whether the file uses a value of unknown type enough like a tensor for `candidate` to be reported."""
    if value.certainty >= candidate.proof:
        return True
    # A container that moves in place would have its parts taken out somewhere.
    is_whole = not value.children and not value.type_tested and not value.role
    return candidate.code == codes.DISCARDED_MOVE.name and value.is_model_input and is_whole


def _follows_dropped_move(checker: Checker, candidate: Candidate, index: int) -> bool:
    """Return whether a mismatch follows from a move that was dropped before it."""
    firsts = (checker.evidence.explained.get(origin, index + 1) for origin in candidate.origins)
    return candidate.code == codes.MISMATCH.name and any(first <= index for first in firsts)


def _by_cause(checker: Checker, candidates: list[Candidate]) -> Iterator[Confirmed]:
    """Group suspected bugs by their error code and line to change, and yield one finding for each group."""
    candidates = _without_repeats(_without_follow_on_errors(candidates))
    causes: dict[tuple[str, ast.AST], list[Candidate]] = {}
    for candidate in sorted(candidates, key=lambda candidate: (candidate.assumed, len(candidate.path))):
        causes.setdefault((candidate.code, candidate.site.node), []).append(candidate)
    for group in causes.values():
        if (found := _confirm(checker.ctx, group)) is not None:
            yield found


def _without_follow_on_errors(candidates: list[Candidate]) -> list[Candidate]:
    """Drop the failures that come of following a dropped move as if it had been kept.

    They show that keeping the move is no fix, so its own diagnosis is marked as harmful.
    """
    dropped = {candidate.site.node for candidate in candidates if candidate.code == codes.DISCARDED_MOVE.name}
    failing = (candidate for candidate in candidates if candidate.code != codes.HARDCODED.name)
    harmful = dropped & {origin for candidate in failing for origin in candidate.origins}
    for candidate in candidates:
        if candidate.site.node in harmful and isinstance(candidate.diagnosis, DroppedMove):
            candidate.diagnosis = replace(candidate.diagnosis, is_harmful=True)
    return [candidate for candidate in candidates if harmful.isdisjoint(candidate.origins)]


def _without_repeats(candidates: list[Candidate]) -> list[Candidate]:
    """Return the suspected bugs without those whose cause is already reported under a more specific error code.

    A tensor that is forced onto a GPU, or left behind by a move, mismatches with much. And registering a tensor also
    fixes the GPU that it was forced onto.
    """
    specific, left_behind = set(), set()
    for candidate in candidates:
        if len(candidate.places) > 1 and candidate.code not in (codes.MISMATCH.name, codes.HOST_ONLY.name):
            specific.add(candidate.origins[0])
        if candidate.places and candidate.places[0].left_behind is not None:
            left_behind.add(candidate.origins[0])

    def is_repeat(candidate: Candidate) -> bool:
        if candidate.code == codes.HARDCODED.name:
            return candidate.site.node in left_behind
        return candidate.code == codes.MISMATCH.name and not specific.isdisjoint(candidate.origins)

    return [candidate for candidate in candidates if not is_repeat(candidate)]


def _confirm(ctx: Context, group: list[Candidate]) -> Confirmed | None:
    """Return one finding for suspected bugs that share a cause, or None if none of them is in the checked file.

    The first gives its words, and it assumes only what all of them do.
    """
    candidate = next((member for member in group if _site_in_checked_file(ctx, member)), None)
    if candidate is None:
        return None
    finding = replace(_finding(ctx, candidate), passages=passages_of(member.diagnosis for member in group))
    if all(map(confidence.assumptions, group)):
        finding = _with_assumptions(finding, candidate)
    supposed = [_supposed_parameter(ctx, member) for member in group]
    functions: set[FunctionName] = set()
    if guesses.GPU_ARGUMENT.id in finding.guesses:
        signs = [sign for member in group for sign in confidence.signs_of_gpu_argument(member)]
        finding = guesses.backed(finding, signs)
        if not signs:
            functions.update(name_of_function(member.entry) for member in group if member.entry is not None)
            functions.update(FunctionName(parameter.file, parameter.function) for parameter in supposed if parameter)
    return Confirmed(
        guesses.lowered(finding, candidate.lowered_by),
        (candidate.site.path, candidate.site.line, candidate.code),
        tuple((place.site.path, place.site.line) for place in candidate.places),
        _lies_in_other_files(ctx, candidate) or all(_blames_other_file_on_guess(ctx, member) for member in group),
        tuple(sorted(set(filter(None, supposed)))) if all(supposed) else (),
        all(member.places and member.places[0].is_default and member.places[0].device == CPU for member in group),
        all(map(_needs_gpu_user, group)),
        tuple(sorted(functions)),
        bool(functions) and confidence.is_about_integers(candidate),
    )


def _needs_gpu_user(candidate: Candidate) -> bool:
    """Return whether a candidate fails only if its user chooses a GPU, with no annotation that promises one works."""
    kinds = {place.device.kind for place in candidate.places} - {"cpu"}
    return bool(kinds) and kinds <= {"caller", "chosen", "own"} and not candidate.is_declared


def _site_in_checked_file(ctx: Context, candidate: Candidate) -> Site | None:
    """Return the line to change, or if that is in another file, the last line of this one on the way there."""
    return next((site for site in (candidate.site, *reversed(candidate.path)) if site.source is ctx.source), None)


def _finding(ctx: Context, candidate: Candidate) -> Finding:
    diagnosis = candidate.diagnosis
    if isinstance(diagnosis, Misplaced) and diagnosis.site.node in ctx.needed_on_cpu:
        diagnosis = replace(diagnosis, is_needed_on_cpu=True)
    return finding_for(diagnosis, "certain", _site_in_checked_file(ctx, candidate))


def _with_assumptions(finding: Finding, candidate: Candidate) -> Finding:
    """Return the finding as a likely one, which names its main assumption just before its advice."""
    assumptions = confidence.assumptions(candidate)
    note = Related(finding.file, finding.line, f"this assumes that {assumptions[0].text}")
    related = (*finding.related[:-1], note, *finding.related[-1:])
    ids = tuple(dict.fromkeys(assumption.guess.id for assumption in assumptions))
    return replace(finding, related=related, confidence="likely", guesses=ids)


def _supposed_parameter(ctx: Context, candidate: Candidate) -> Parameter | None:
    """Return the parameter that a suspected bug assumes to be on a GPU, if it is one of a named function."""
    root = candidate.places[-1].root if candidate.places else None
    if root is None or not candidate.places[-1].device.is_free:
        return None
    function = next(reversed(ctx.source.ancestors(root)[:-1]), None)
    name = ctx.source.qualified_name(function) if function else ""
    return Parameter(str(ctx.source.path), name, root.arg) if name else None


def _lies_in_other_files(ctx: Context, candidate: Candidate) -> bool:
    """Return whether a suspected bug fails in another file, and the checked file chose none of its devices."""
    if not candidate.path or candidate.path[-1].source is ctx.source:
        return False
    chosen_here = [place.site.source is ctx.source and not intent.is_assumed(place) for place in candidate.places]
    if len(candidate.places) < 2:
        return not any(chosen_here)
    return candidate.places[0].site.source is not ctx.source and not chosen_here[1]


def _blames_other_file_on_guess(ctx: Context, candidate: Candidate) -> bool:
    """Return whether a line of another file is blamed on a guess, or on a path that this file may never take."""
    is_guessed = any(place.assumption for place in candidate.places)
    return candidate.site.source is not ctx.source and (candidate.forked or is_guessed)
