"""How often `devtypes check` is right on judged projects, for each confidence and each guess.

Usage: python benchmarks/calibration.py [--checkouts FOLDER] [--tries N...] [VERDICTS.json...]

A file of verdicts lists projects with their `repo`, `commit`, `kind` and `findings`; the default is verdicts.json,
beside this script. A finding has a `file`, a `line`, a `cause` that it may share with others, and a `verdict`: "bug",
"false", "unsure", or "portability" for code that only hard-codes the current GPU.

By default this counts the `confidence` and the `guesses` that each finding had when its project was first checked.
With --checkouts it checks the projects again. FOLDER holds each as OWNER+NAME@COMMIT, with 12 digits of the commit.
A guess that is under 80% true in many projects should be split by its evidence, or have the effect `possible`.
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


def first_findings(project: dict[str, Any]) -> Iterator[Judged]:
    """Yield each line that had a finding when a project was first checked."""
    for row in project["findings"]:
        place = f"{row['file']}:{row['line']}"
        yield Judged(project["repo"], place, row["cause"], row["verdict"], row["confidence"], tuple(row["guesses"]))


def table_row(name: str, findings: list[Judged]) -> str:
    """Return a row of the table, in lines and in distinct causes."""
    lines = Counter(finding.verdict for finding in findings)
    causes = Counter(verdict for _, _, verdict in {(found.project, found.cause, found.verdict) for found in findings})
    counts = (f"{lines[verdict]} ({causes[verdict]})" for verdict in ("bug", "portability", "false"))
    shares = (f"{_share(lines, *true)} ({_share(causes, *true)})" for true in (("bug", "portability"), ("bug",)))
    return f"| {name} | {' | '.join((*counts, *shares))} | {lines['unsure'] + lines['unjudged']} |"


def _share(verdicts: Counter[str], *true: str) -> str:
    """Return the share that the verdicts `true` have of themselves and the false ones."""
    right = sum(verdicts[verdict] for verdict in true)
    return f"{right / (right + verdicts['false']):.0%}" if right or verdicts["false"] else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--checkouts", type=Path, metavar="FOLDER")
    parser.add_argument("--tries", type=int, nargs="+", metavar="N", help="only the projects of these tries")
    parser.add_argument("verdicts", type=Path, nargs="*", default=[Path(__file__).with_name("verdicts.json")])
    options = parser.parse_args()
    groups: dict[str, list[Judged]] = defaultdict(list, shown=[], certain=[], likely=[], application=[], library=[])
    for project in (project for file in options.verdicts for project in json.loads(file.read_text())):
        if options.tries and project.get("try") not in options.tries:
            continue
        findings = first_findings(project)
        if options.checkouts is not None:
            name = f"{project.get('repo', '').replace('/', '+')}@{project.get('commit', '')[:12]}"
            if not (options.checkouts / name).is_dir():
                print(f"no checkout of {project.get('repo') or project['project']}", file=sys.stderr)
                continue
            findings = judged_findings(project, options.checkouts / name)
        for finding in findings:
            groups[finding.confidence].append(finding)
            for guess in finding.guesses:
                groups[f"{guess}, {finding.confidence}"].append(finding)
            if finding.confidence != "possible":
                groups["shown"].append(finding)
                groups[project.get("kind", "library")].append(finding)
                if finding.verdict == "unjudged":
                    print(f"not judged: {finding.project} {finding.place}", file=sys.stderr)
    print("| Findings: lines (causes) | Bugs | Current GPU only | False | Not false | Bugs, of bugs and false | Open |")
    print("|---|---|---|---|---|---|---|")
    for name, group in groups.items():
        print(table_row(name, group))


if __name__ == "__main__":
    main()
