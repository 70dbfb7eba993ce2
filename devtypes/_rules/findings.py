"""Turns an engine's diagnosis of a bug into a finding, with its error code, message, advice and fix."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from devtypes._core import codes
from devtypes._core.codes import Code
from devtypes._diagnostics.finding import Cause, Confidence, Finding, Fix, Passage, Related, Span
from devtypes._rules import diagnoses, phrases
from devtypes._rules.by_code import (
    checkpoint,
    discarded_move,
    error,
    framework_mismatch,
    hardcoded,
    host_only,
    mismatch,
    result,
    sync,
    unregistered,
    unsupported,
)
from devtypes._rules.diagnoses import Diagnosis, LeftBehind, Misplaced, Refused
from devtypes._rules.rulings import Remark, Ruling
from devtypes._source.sites import Site

_Rule = Callable[[Any], Ruling]
_RULES: dict[type[Diagnosis], tuple[Code, _Rule]] = {
    diagnoses.Meeting: (codes.MISMATCH, mismatch.meeting),
    diagnoses.OmittedDevice: (codes.MISMATCH, mismatch.omitted_device),
    diagnoses.CopiedBeforeMove: (codes.MISMATCH, mismatch.copied_before_move),
    diagnoses.ShufflesOnCpu: (codes.MISMATCH, mismatch.shuffles_on_cpu),
    diagnoses.GpuIndexOfTensor: (codes.HARDCODED, hardcoded.gpu_index_of_tensor),
    diagnoses.DeviceNotPassedOn: (codes.HARDCODED, hardcoded.device_not_passed_on),
    diagnoses.LegacyDefaultQuery: (codes.HARDCODED, hardcoded.legacy_default_query),
    diagnoses.LeftBehind: (codes.UNREGISTERED, unregistered.left_behind),
    diagnoses.MovedParameter: (codes.UNREGISTERED, unregistered.moved_parameter),
    diagnoses.MovedLeaf: (codes.UNREGISTERED, unregistered.moved_leaf),
    diagnoses.DroppedMove: (codes.DISCARDED_MOVE, discarded_move.dropped_move),
    diagnoses.NeedsCpu: (codes.HOST_ONLY, host_only.needs_cpu),
    diagnoses.IndexOnGpu: (codes.HOST_ONLY, host_only.index_on_gpu),
    diagnoses.MixedFrameworks: (codes.FRAMEWORK_MISMATCH, framework_mismatch.mixed_frameworks),
    diagnoses.HostWaits: (codes.SYNC, sync.host_waits),
    diagnoses.Stale: (codes.UNREGISTERED, unregistered.stale),
    diagnoses.UnchosenResult: (codes.RESULT, result.unchosen_result),
    diagnoses.LoadsGpuFile: (codes.CHECKPOINT, checkpoint.loads_gpu_file),
    diagnoses.WrongGenerator: (codes.MISMATCH, mismatch.wrong_generator),
    diagnoses.UnsupportedData: (codes.UNSUPPORTED, unsupported.unsupported_data),
    diagnoses.RefusedKernel: (codes.UNSUPPORTED, unsupported.refused_kernel),
    diagnoses.RaisedOnGpu: (codes.ERROR, error.raised_on_gpu),
}


def code_of(diagnosis: Diagnosis) -> Code:
    """Return the code under which a diagnosis is reported. This is cheap, and makes no words or edits."""
    return _rule_for(diagnosis)[0]


def finding_for(diagnosis: Diagnosis, confidence: Confidence, shown_at: Site | None = None) -> Finding:
    """Return the finding for a diagnosis, with its message, notes, advice and fix.

    It is on the line to change, unless `shown_at` names a line of another file. A fix edits the finding's file only.
    """
    code, rule = _rule_for(diagnosis)
    ruling, site = rule(diagnosis), shown_at or diagnosis.site
    remarks, cause = list(ruling.remarks), None
    if ruling.advice:
        remarks.append(Remark(diagnosis.site, ruling.advice))
    if site != diagnosis.site:
        remarks.insert(0, Remark(diagnosis.site, "the line to change is here"))
        first_line, _, last_line, _ = diagnosis.site.span()
        cause = Cause(diagnosis.site.path, first_line, last_line)
    related = tuple(dict.fromkeys(Related(where.path, where.line, message) for where, message in remarks))
    fixes = [
        Fix(
            way.edits,
            way.is_safe,
            way.changes_checkpoint,
            "" if way.source.path == site.source.path else str(way.source.path),
        )
        for way in ruling.repairs
        if way.edits
    ]
    fix = next((candidate for candidate in fixes if not candidate.file), None)
    others = tuple(candidate for candidate in fixes if candidate is not fix)
    finding = Finding(site.path, *site.span(), code.name, ruling.message, related, site.scope, fix)
    return replace(finding, confidence=confidence, cause=cause, other_fixes=others)


def passages_of(failures: Iterable[Diagnosis]) -> tuple[Passage, ...]:
    """Return the way from origin to use of each failure. There are none unless each is of a tensor on the CPU."""
    passages = []
    for failure in failures:
        if not isinstance(failure, Misplaced | LeftBehind) or failure.wrong.device.kind != "cpu" or failure.contract:
            return ()
        origin = failure.site if isinstance(failure, Misplaced) else failure.made_at
        passages.append(Passage(Span.of(origin), Span.of(failure.use)))
    return tuple(dict.fromkeys(passages))


def _rule_for(diagnosis: Diagnosis) -> tuple[Code, _Rule]:
    if isinstance(diagnosis, Refused):
        return diagnosis.code, _repeat_reason
    if not isinstance(diagnosis, Misplaced):
        return _RULES[type(diagnosis)]
    overrides_caller = diagnosis.origin == "literal" and diagnosis.reference.device.kind == "chosen"
    if diagnosis.wrong.device.kind != "cpu" or overrides_caller:
        return codes.HARDCODED, hardcoded.forced
    if diagnosis.origin == "layer in call":
        return codes.UNREGISTERED, unregistered.built_in_call
    return codes.MISMATCH, mismatch.misplaced


def _repeat_reason(diagnosis: Refused) -> Ruling:
    """Return the message and advice that the diagnosis already carries. No fix is known for such a finding."""
    remarks = phrases.history(diagnosis.wrong, skip=diagnosis.site) if diagnosis.wrong else []
    return Ruling(diagnosis.reason, remarks, diagnosis.operator_advice)
