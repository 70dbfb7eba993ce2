"""Combine static findings with those of runs, so that each static one is confirmed, cleared or neither."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from devtypes._core.codes import UNKNOWN, UNUSED_IGNORE
from devtypes._diagnostics.finding import Finding, Fix, Passage, Related
from devtypes._diagnostics.identity import cause_of, kind_of, merge
from devtypes._rules import guesses

_NOT_FAULTS = (UNKNOWN.name, UNUSED_IGNORE.name)
"""The codes that are about the source alone, so that no run can confirm them."""


def clear(
    static: Sequence[Finding], from_runs: Sequence[Finding], passages: set[Passage]
) -> tuple[list[Finding], list[Finding]]:
    """Split static findings into those that stand and those that runs have cleared.

    One is cleared if its tensor has gone from the same origin through each of its uses on a GPU, and no run has failed
    at any of its lines, even with a failure that a guess doubts.
    """
    failed = {place for finding in from_runs for place in finding.places}
    standing = {
        cause_of(finding)
        for finding in static
        if not finding.passages or not passages.issuperset(finding.passages) or not failed.isdisjoint(finding.places)
    }
    cleared = merge(finding for finding in static if cause_of(finding) not in standing)
    return [finding for finding in static if cause_of(finding) in standing], cleared


def judge(
    static: Sequence[Finding], from_runs: Sequence[Finding], lines_on_gpu: Mapping[Path, set[int]] | None
) -> list[Finding]:
    """Merge static findings and those of runs into one for each cause, noting which static ones no run confirmed."""
    ran = merge(from_runs)
    silenced = {(finding.file, line) for finding in ran for line in range(finding.line, finding.end_line + 1)}
    by_cause = {cause_of(finding): finding for finding in ran}
    confirmed, unconfirmed = [], []
    for finding in merge(static):
        if finding.code == UNUSED_IGNORE.name and (finding.file, finding.line) in silenced:
            continue  # The comment is there for a run's finding.
        witness = by_cause.get(cause_of(finding)) or next(
            (other for other in ran if other.confidence == "seen" and _have_one_origin(finding, other)), None
        )
        if witness is not None and witness.confidence == "seen":
            by_cause[cause_of(witness)] = _confirmed(finding, by_cause[cause_of(witness)])
            confirmed.append(finding)
        elif lines_on_gpu is None or finding.code in _NOT_FAULTS:
            unconfirmed.append(finding)
        else:
            note = Related(finding.file, finding.line, _why_not_confirmed(finding, witness, lines_on_gpu))
            unconfirmed.append(replace(finding, related=(*finding.related, note)))
    return merge([*(_reconsidered(finding, confirmed) for finding in unconfirmed), *by_cause.values()])


def _reconsidered(finding: Finding, confirmed: Sequence[Finding]) -> Finding:
    """Return a `possible` finding as `likely`, if a run has refuted its doubts for another tensor at the same use.

    That is the case when each branch of an `if` makes the tensor, and runs have taken only one.
    """
    if finding.confidence != "possible" or not (doubts := guesses.doubts_about(finding)):
        return finding
    uses = {passage.use for passage in finding.passages}
    for other in confirmed:
        if doubts <= guesses.doubts_about(other) and any(passage.use in uses for passage in other.passages):
            note = Related(other.file, other.line, "a run has failed in the same way with the tensor that is made here")
            raised = guesses.without_doubts(finding)
            return replace(raised, related=(*raised.related, note))
    return finding


def _have_one_origin(static: Finding, seen: Finding) -> bool:
    """Return whether two findings on different lines are about the same tensor.

    They are if they name the same line to change, or if they share two places, of which one is a finding's own. One
    shared place is not enough: two wrong tensors may meet in one operation.
    """
    if kind_of(static.code) != kind_of(seen.code):
        return False
    if any(_is_line_to_change(one, other) for one, other in ((static, seen), (seen, static))):
        return True
    shared = static.places & seen.places
    return len(shared) > 1 and not shared.isdisjoint({(static.file, static.line), (seen.file, seen.line)})


def _is_line_to_change(finding: Finding, other: Finding) -> bool:
    """Return whether a finding names, in another file, the line on which the other is reported."""
    cause = finding.cause
    return cause is not None and cause.file == other.file and cause.line <= other.line <= cause.end_line


def _confirmed(static: Finding, seen: Finding) -> Finding:
    """Return a run's finding, with the engine, the place and the fixes of the static finding that it confirms."""
    fixes = [_as_fix_of(seen, fix, static.file) for fix in (static.fix, *static.other_fixes) if fix is not None]
    fix = seen.fix or next((fix for fix in fixes if not fix.file), None)
    others = tuple(other for other in dict.fromkeys((*seen.other_fixes, *fixes)) if other != fix)
    related = seen.related
    if (static.file, static.line) not in seen.places:
        related += (Related(static.file, static.line, "the static checks report it here"),)
    engines = tuple(sorted({*static.engines, *seen.engines}))
    return replace(seen, fix=fix, other_fixes=others, related=related, engines=engines)


def _as_fix_of(finding: Finding, fix: Fix, reported_in: str) -> Fix:
    edited = fix.file or reported_in
    return replace(fix, file="" if edited == finding.file else edited)


def _why_not_confirmed(finding: Finding, witness: Finding | None, lines_on_gpu: Mapping[Path, set[int]]) -> str:
    if witness is not None:
        return "not confirmed: a run failed here, but a guess doubts that users call the code that way"
    if any(line in lines_on_gpu.get(Path(file), ()) for file, line in finding.places):
        return "not confirmed: this code ran on a GPU, and did not fail in the ways in which it was used"
    return "not confirmed: no run reached it on a GPU"
