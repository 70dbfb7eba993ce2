"""`--statistics`: the findings counted by code, and how much of the code the analysis could judge."""

import json
from collections.abc import Sequence
from typing import Any, TextIO

from devtypes._diagnostics.outcome import ContractStatus, Outcome

_STATUSES: dict[ContractStatus, str] = {
    "proved": "proved",
    "guessed": "resting on a guess",
    "unchecked": "unchecked",
    "broken": "broken",
}


def write(outcomes: Sequence[Outcome], stream: TextIO, as_json: bool) -> None:
    """Write the number of findings and fixes for each error code, as a table or as one JSON object."""
    rows: dict[str, dict[str, Any]] = {}
    for finding in (finding for outcome in outcomes for finding in outcome.findings):
        row = rows.setdefault(finding.code, {"code": finding.code, "count": 0, "safe_fixes": 0, "unsafe_fixes": 0})
        row["count"] += 1
        if finding.fix is not None:
            row["safe_fixes" if finding.fix.safe else "unsafe_fixes"] += 1
    ordered = sorted(rows.values(), key=lambda row: (-row["count"], row["code"]))
    total, known = (sum(outcome.operations[part] for outcome in outcomes) for part in (0, 1))
    statuses = [status for outcome in outcomes for status in outcome.contracts]
    contracts = {status: statuses.count(status) for status in _STATUSES}
    if as_json:
        counts = {"codes": ordered, "operations": total, "operations_known": known}
        print(json.dumps(counts | {"contracts": contracts} if statuses else counts), file=stream)
        return
    for row in ordered:
        fixes = f"{row['safe_fixes']} with a safe fix, {row['unsafe_fixes']} with an unsafe one"
        print(f"{row['count']:>5}  {row['code']:<{max(map(len, rows))}}  {fixes}", file=stream)
    share = f" ({100 * known // total}%)" if total else ""
    if total or not rows:  # A run counts no operations.
        print(f"Devices were known in {known} of {total} operations on several arrays{share}", file=stream)
    if statuses:
        print(
            "Contracts: " + ", ".join(f"{contracts[status]} {words}" for status, words in _STATUSES.items()),
            file=stream,
        )
