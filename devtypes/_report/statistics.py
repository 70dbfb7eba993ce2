"""`--statistics`: the findings counted by code, and how much of the code the analysis could judge."""

import json
from collections.abc import Sequence
from typing import Any, TextIO

from devtypes._diagnostics.outcome import Outcome


def write(outcomes: Sequence[Outcome], stream: TextIO, as_json: bool) -> None:
    """Write the counts as a table, or as one JSON object."""
    rows: dict[str, dict[str, Any]] = {}
    for finding in (finding for outcome in outcomes for finding in outcome.findings):
        row = rows.setdefault(finding.code, {"code": finding.code, "count": 0, "safe_fixes": 0, "unsafe_fixes": 0})
        row["count"] += 1
        if finding.fix is not None:
            row["safe_fixes" if finding.fix.safe else "unsafe_fixes"] += 1
    ordered = sorted(rows.values(), key=lambda row: (-row["count"], row["code"]))
    total, known = (sum(outcome.operations[part] for outcome in outcomes) for part in (0, 1))
    if as_json:
        print(json.dumps({"codes": ordered, "operations": total, "operations_known": known}), file=stream)
        return
    for row in ordered:
        fixes = f"{row['safe_fixes']} with a safe fix, {row['unsafe_fixes']} with an unsafe one"
        print(f"{row['count']:>5}  {row['code']:<{max(map(len, rows))}}  {fixes}", file=stream)
    share = f" ({100 * known // total}%)" if total else ""
    if total or not rows:  # A run counts no operations.
        print(f"Devices were known in {known} of {total} operations on several arrays{share}", file=stream)
