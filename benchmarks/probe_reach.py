"""Measures the share of a project's lines that make or move tensors which its tests and the probe run on a GPU.

Usage, in the project's root: python probe_reach.py [--journal FOLDER] [--only NAME] PATH [PYTEST_ARGUMENT ...]

Without arguments for pytest, no tests are run. The probe gets the objects that the tests have built, and leaves out
what they have run, as in an audit. Each line that did not run is listed, and so is each finding of the probe.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from devtypes._audit.probe_request import files_to_probe, request_for
from devtypes._audit.units import Assignment
from devtypes._core.settings import load_settings
from devtypes._diagnostics.journal import Journal, MemoryJournal, Seen
from devtypes._report.runs import results_of_run
from devtypes._scenarios.probing import scheduler
from devtypes._scenarios.probing.requests import KEEP_EXAMPLES, Result

STAGES = {
    "tests": (),
    "tests and modules": ("module",),
    "tests, modules and functions": ("import", "module", "constructor", "function"),
    "all": ("import", "module", "constructor", "function", "default-device"),
}


def cpu_seconds() -> float:
    """Return the CPU time of this process and of its children that have ended."""
    return sum(os.times()[:4])


def run_tests(arguments: list[str], folder: Path) -> Seen:
    """Return what the tests ran on a GPU, and the calls that they made. A journal in `folder` is used again."""
    if not folder.exists():
        folder.mkdir(parents=True)
        Assignment(os.getcwd(), 1, traces_tests=False, traces_replay=False, saves=False).save(folder)
        flags = ["--devtypes-on=cuda", f"--devtypes-audit={folder}", "--continue-on-collection-errors"]
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-o", "addopts=", *flags]
        start = cpu_seconds()
        subprocess.run([*command, *arguments], env=os.environ | {KEEP_EXAMPLES: "1"}, check=False)
        print(f"The tests took {cpu_seconds() - start:.0f} s of CPU time")
    return Journal(folder).read()


def timed(empty: Result, work: Callable[[], Result]) -> Result:
    """Do one piece of the probe's work, and add its CPU time to the result."""
    start = time.process_time()
    result = work()
    result.rows.append(("mark", time.process_time() - start))
    return result


def main(path: Path, tests: Seen, only: list[str]) -> None:
    settings = replace(load_settings(), jobs=1)
    files = files_to_probe([path], settings).files
    covered = {Path(file): lines for file, lines in tests.lines["gpu"].items()}
    request = replace(request_for(files, [path], settings), examples=tests.examples, covered=covered, only=only)
    start = cpu_seconds()
    results = sorted(scheduler.run(request, lambda more: None, timed), key=lambda result: (result.file, result.line))
    print(f"The probe took {cpu_seconds() - start:.0f} s of CPU time, with {len(tests.examples)} calls from the tests")

    for label, kinds in STAGES.items():
        journal = MemoryJournal()
        journal.rows = [row for result in results if result.kind in kinds for row in result.rows]
        seen = journal.read()
        for where, by_file in tests.lines.items():
            for file, lines in by_file.items():
                seen.lines[where][file] |= lines
        coverage = results_of_run("probe", seen, settings, files, set(files).__contains__).coverage
        print(f"{label}: {coverage.lines_run} of {coverage.lines} lines, {coverage.percent:.0f}%")
    for file, covered_file in coverage.files.items():
        for line in sorted(line for line, has_run in covered_file.placing_lines.items() if not has_run):
            inside = [function.name for function in covered_file.functions if line in function.lines]
            text = covered_file.source.lines[line - 1].strip()
            print(f"not run: {os.path.relpath(file)}:{line}: {inside[-1] if inside else ''}: {text}")
    for result in results:
        if reason := result.failure or "; ".join(result.gaps):
            print(f"why: {os.path.relpath(result.file)}:{result.line}: {result.name}: {reason}")
    times = [(seconds, result.name) for result in results for kind, seconds in result.rows if kind == "mark"]
    print(f"time: {sum(seconds for seconds, _ in times):.0f} s in {len(times)} pieces of work, of which the longest:")
    print(*(f"{name or 'an import'} {seconds:.1f}" for seconds, name in sorted(times, reverse=True)[:40]), sep=", ")
    for finding in seen.findings:
        place = f"{os.path.relpath(finding.file)}:{finding.line}"
        print(f"{finding.confidence}: {place} {finding.message} {finding.guesses} {finding.related[-1].message}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--journal", type=Path, help="Where to keep what the tests did, for the next run.")
    parser.add_argument("--only", action="append", default=[], help="A class or a function to probe alone.")
    parser.add_argument("path", type=Path)
    parser.add_argument("pytest", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        journal_folder = (options.journal or Path(work, "journal")).absolute()
        seen_in_tests = run_tests(options.pytest, journal_folder) if options.pytest else Seen()
    main(options.path.absolute(), seen_in_tests, options.only)
