"""The lines that end a check: what was found, and what was left out."""

from collections.abc import Collection, Sequence

from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.display import count
from devtypes._diagnostics.outcome import Outcome


def summarize(
    outcomes: Sequence[Outcome], baseline: Baseline | None, codes: Collection[str], tried: bool | None
) -> str:
    """`tried` says whether the repairs that have been tried include the unsafe ones; it is None if none have."""
    checked = [outcome for outcome in outcomes if outcome.error is None]
    findings = [finding for outcome in checked for finding in outcome.findings]
    accepted = sum(len(outcome.accepted) for outcome in checked)
    details = [f"checked {count(len(checked), 'file')}"]
    if failed := len(outcomes) - len(checked):
        details.append(f"could not check {failed}")
    if gaps := sum(len(outcome.gaps) for outcome in checked):
        details.append(f"{count(gaps, 'function')} not fully checked")
    if accepted:
        details.append(f"{count(accepted, 'finding')} in the baseline")
    if doubtful := sum(len(outcome.doubtful) for outcome in checked):
        details.append(f"{count(doubtful, 'finding')} below the least confidence")
    files = count(sum(bool(outcome.findings) for outcome in checked), "file")
    verdict = f"Found {count(len(findings), 'error')} in {files}" if findings else "No device errors found"
    verdict = verdict if checked else "Nothing was checked"
    lines = [f"{verdict} ({'; '.join(details)})"]
    safety = [finding.fix.safe for finding in findings if finding.fix]
    if tried is None and True in safety:
        lines.append(f"{safety.count(True)} can be repaired with --fix")
    if not tried and False in safety:
        lines.append(f"{safety.count(False)} can be repaired with --fix --unsafe-fixes")
    if baseline is not None:
        listed = sum(entry.code in codes for outcome in checked for entry in baseline.entries(outcome.path))
        if listed > accepted:
            lines.append(f"The baseline lists {count(listed - accepted, 'finding')} now gone: run --update-baseline")
    return "\n".join(lines)
