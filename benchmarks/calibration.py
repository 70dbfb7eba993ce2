"""How often `devtypes check` is right on judged projects, for each confidence and each guess.

Usage: python benchmarks/calibration.py CHECKOUTS [VERDICTS.json...]

CHECKOUTS holds each project as OWNER+NAME@COMMIT, with 12 digits of the commit. A file of verdicts lists projects with
their `repo`, `commit` and `findings`; the default is verdicts.json, beside this script. A finding has a `file`, a
`line`, a `cause` that it may share with others, and a `verdict`: "bug", "false", "unsure", or "portability" for code
that only hard-codes the current GPU. A guess that is under 80% true in many projects should have the effect `possible`.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

CHECK = ("-m", "devtypes", "check", "--no-cache", "--jobs=0", "--min-confidence=possible", "--format=json", ".")


class Judged(NamedTuple):
    """A line with a finding, and the verdict on it."""

    project: str
    place: str
    cause: str
    verdict: str
    confidence: str
    guesses: tuple[str, ...]


def judged_findings(project: dict[str, Any], checkout: Path) -> Iterator[Judged]:
    """Check a project, and yield each line that has a finding."""
    done = subprocess.run([sys.executable, *CHECK], cwd=checkout, capture_output=True, text=True)
    if not done.stdout and done.returncode > 1:
        print(f"{project['repo']}: {done.stderr.strip().splitlines()[-1]}", file=sys.stderr)
    verdicts = {f"{row['file']}:{row['line']}": row for row in project["findings"]}
    findings = [json.loads(line) for line in done.stdout.splitlines()]
    findings.sort(key=lambda finding: finding["confidence"], reverse=True)  # The surest of a line comes last.
    for place, finding in {f"{found['file']}:{found['line']}": found for found in findings}.items():
        row = verdicts.get(place, {})
        verdict, cause = row.get("verdict", "unjudged"), row.get("cause", place)
        yield Judged(project["repo"], place, cause, verdict, finding["confidence"], tuple(finding["guesses"]))


def table_row(name: str, findings: list[Judged]) -> str:
    """Return a row of the table, in lines and in distinct causes."""
    lines = Counter(finding.verdict for finding in findings)
    causes = Counter(verdict for _, _, verdict in {(found.project, found.cause, found.verdict) for found in findings})
    counts = (f"{lines[verdict]} ({causes[verdict]})" for verdict in ("bug", "portability", "false"))
    decided = lines["bug"] + lines["false"]
    share = f"{lines['bug'] / decided:.0%}" if decided else ""
    return f"| {name} | {' | '.join(counts)} | {share} | {lines['unsure'] + lines['unjudged']} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("verdicts", type=Path, nargs="*", default=[Path(__file__).with_name("verdicts.json")])
    options = parser.parse_args()
    groups: dict[str, list[Judged]] = defaultdict(list, certain=[], likely=[], possible=[])
    for project in (project for file in options.verdicts for project in json.loads(file.read_text())):
        checkout = options.checkouts / f"{project.get('repo', '').replace('/', '+')}@{project.get('commit', '')[:12]}"
        if not checkout.is_dir():
            print(f"no checkout of {project.get('repo') or project['project']}", file=sys.stderr)
            continue
        for finding in judged_findings(project, checkout):
            groups[finding.confidence].append(finding)
            for guess in finding.guesses:
                groups[f"{guess}, {finding.confidence}"].append(finding)
            if finding.verdict == "unjudged" and finding.confidence != "possible":
                print(f"not judged: {finding.project} {finding.place}", file=sys.stderr)
    print("| Findings: lines (causes) | Bugs | Current GPU only | False | Bugs, of bugs and false | Undecided |")
    print("|---|---|---|---|---|---|")
    for name, findings in groups.items():
        print(table_row(name, findings))


if __name__ == "__main__":
    main()
