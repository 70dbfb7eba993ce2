"""Measures the share of a project's lines that make or move tensors which its tests and the probe run on a GPU.

Usage, in the project's root: python probe_reach.py PATH [PYTEST_ARGUMENT ...]

Without arguments for pytest, no tests are run. The probe gets the objects that the tests have built, and leaves out
what they have run.
"""

import os
import pickle
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from devtypes._audit.probe_request import request_for
from devtypes._cli import probe as command
from devtypes._core.settings import load_settings
from devtypes._diagnostics.journal import Journal, MemoryJournal, Seen
from devtypes._report.runs import results_of_run
from devtypes._scenarios.probing.requests import KEEP_EXAMPLES


def run_tests(arguments: list[str]) -> Seen:
    """Run pytest with `--devtypes-on`, and return what its journal held at the end."""
    seen, read = [Seen()], Journal.read

    def keep(journal: Journal) -> Seen:
        seen.append(read(journal))
        return seen[-1]

    os.environ[KEEP_EXAMPLES], Journal.read = "1", keep
    pytest.main(["-q", "-p", "no:cacheprovider", "-o", "addopts=", "--devtypes-on=cuda", *arguments])
    Journal.read = read
    return seen[-1]


def main(path: Path, arguments: list[str]) -> None:
    sys.path.insert(0, os.getcwd())
    settings, tests = load_settings(), Seen()
    if arguments:  # In a child, so that the probe imports the project anew.
        reader, writer = os.pipe()
        if not os.fork():
            found = run_tests(arguments)
            lines = {where: dict(by_file) for where, by_file in found.lines.items()}
            with open(writer, "wb") as pipe:
                pickle.dump((lines, found.examples), pipe)
            sys.stdout.flush()
            os._exit(0)
        os.close(writer)
        with open(reader, "rb") as pipe:
            lines, tests.examples = pickle.load(pipe)
        for where, by_file in lines.items():
            tests.lines[where].update(by_file)

    files = command._files_to_probe([path], settings).files
    covered = {Path(file): lines for file, lines in tests.lines["gpu"].items()}
    request = replace(request_for(files, [path], settings), examples=tests.examples, covered=covered)
    start = time.monotonic()
    results = sorted(command._probe(request), key=lambda result: (result.file, result.line))
    print(f"The probe took {time.monotonic() - start:.0f} s, with {len(tests.examples)} calls from the tests")

    stages = {"tests": (), "tests and modules": ("module",), "all": ("import", "module", "constructor", "function")}
    for label, kinds in stages.items():
        journal = MemoryJournal()
        journal.rows = [row for result in results if result.kind in kinds for row in result.rows]
        seen = journal.read()
        for where, by_file in tests.lines.items():
            for file, lines in by_file.items():
                seen.lines[where][file] |= lines
        coverage = results_of_run("probe", seen, settings, files, set(files).__contains__).coverage
        print(f"{label}: {coverage.lines_run} of {coverage.lines} lines, {coverage.percent:.0f}%")
    for result in results:
        if result.failure or (result.unreached and result.kind == "function"):
            print(f"{os.path.relpath(result.file)}:{result.line}: {result.name}: {result.failure or result.unreached}")
    for finding in seen.findings:
        place = f"{os.path.relpath(finding.file)}:{finding.line}"
        print(f"{finding.confidence} {place} {finding.message} {finding.guesses} {finding.related[-1].message}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
