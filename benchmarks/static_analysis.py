"""`devtypes check` on whole libraries, cold and after edits, beside `ast.parse` of the same files on one core.

Usage: python benchmarks/static_analysis.py DIRECTORY... [--rounds N] [--growth]

Each package is copied to a scratch directory. Each run is a process of its own, timed by the wall clock; the two sides
take turns, and the least time of each is kept. Memory is the sum of the peaks of a run's processes.
"""

import argparse
import ast
import contextlib
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from devtypes._project.engine import Setup
from devtypes._project.reports import Reports

PARSE = """
import ast, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    ast.parse(path.read_bytes())
"""
CHECK = ("-m", "devtypes", "check")
HELPERS, FUNCTIONS = 5, 4
"""How many of the most widely read modules are edited, and how many functions of each."""


def seconds(root: Path, *arguments: str) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def seconds_and_megabytes(root: Path, *arguments: str) -> tuple[float, float]:
    """Watching the memory takes a little of the time."""
    start, peaks = time.perf_counter(), dict[int, int]()
    process = psutil.Popen([sys.executable, *arguments], cwd=root, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for each in (process, *process.children()):
                peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss)
        time.sleep(0.1)
    return time.perf_counter() - start, sum(peaks.values()) / 2**20


def functions_of(text: str) -> list[ast.FunctionDef]:
    """The functions and methods whose bodies start on a line of their own."""
    top = ast.parse(text).body
    nodes = top + [member for node in top if isinstance(node, ast.ClassDef) for member in node.body]
    return [node for node in nodes if isinstance(node, ast.FunctionDef) and node.body[-1].lineno > node.lineno]


def with_line(text: str, function: ast.FunctionDef, line: str) -> str:
    """The text with a new line before the function's last statement."""
    last, lines = function.body[-1], text.split("\n")
    first = min(node.lineno for node in (last, *getattr(last, "decorator_list", ())))
    return "\n".join([*lines[: first - 1], " " * last.col_offset + line, *lines[first - 1 :]])


def most_read(root: Path, files: list[Path]) -> list[tuple[Path, int]]:
    reports = Reports(Setup((root,), ()), None, {})
    reports.prepare(files, None)
    readers = Counter(Path(name) for file in files for name in reports.report(file).reads.files)
    return [(path, count) for path, count in readers.most_common() if functions_of(path.read_text())][:HELPERS]


def measure(root: Path, name: str, rounds: int) -> None:
    files = sorted((root / name).rglob("*.py"))
    parses, colds, warms = [], [], []
    for _ in range(rounds):
        shutil.rmtree(root / ".devtypes_cache", ignore_errors=True)
        parses.append(seconds(root, "-c", PARSE, name))
        colds.append(seconds(root, *CHECK))
        parses.append(seconds(root, "-c", PARSE, name))
        warms.append(seconds(root, *CHECK))
    parse = min(parses)

    def row(title: str, taken: float, remark: str = "") -> None:
        print(f"  {title:44} {taken:6.2f} s {taken / parse:6.2f}x  {remark}", flush=True)

    print(f"{name}: {len(files)} files")
    row("ast.parse", parse)
    row("cold", min(colds))
    row("cold, --jobs 1", seconds(root, *CHECK, "--jobs=1", "--no-cache"))
    row("no change", min(warms))
    comments, bodies = [], []
    shutil.copytree(root / ".devtypes_cache", root / ".saved")
    for path, readers in most_read(root, files):
        text = path.read_text()
        functions = random.Random(0).sample(functions_of(text), min(FUNCTIONS, len(functions_of(text))))
        edits = [(comments, functions[0], "# A comment."), *((bodies, each, "edited = 1") for each in functions)]
        for times, function, line in edits:
            path.write_text(with_line(text, function, line))
            times.append((seconds(root, *CHECK), f"{function.name} in {path.name}, which {readers} files read"))
            path.write_text(text)
            shutil.copytree(root / ".saved", root / ".devtypes_cache", dirs_exist_ok=True)
    row(f"a comment in a helper, the worst of {len(comments)}", *max(comments))
    row(f"a function's body there, the median of {len(bodies)}", statistics.median(taken for taken, _ in bodies))
    for taken, which in sorted(each for each in bodies if each[0] > parse or each == max(bodies)):
        row("  over 1x, or the worst", taken, which)


def measure_growth(root: Path, name: str) -> None:
    """Ten copies of the package under ten names, each importing only itself."""
    one = seconds_and_megabytes(root, *CHECK, "--no-cache")
    for number in range(1, 10):
        for file in shutil.copytree(root / name, root / f"{name}{number}").rglob("*.py"):
            file.write_text(re.sub(rf"\b{name}\b", f"{name}{number}", file.read_text()))
    ten = seconds_and_megabytes(root, *CHECK, "--no-cache")
    print(f"{name}: {one[0]:.1f} s, {one[1]:.0f} MB")
    print(f"{name}, ten times the code: {ten[0] / one[0]:.1f} times the time, {ten[1] / one[1]:.1f} times the memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("packages", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--growth", action="store_true", help="measure ten copies against one instead")
    options = parser.parse_args()
    # An installed package has bytecode, so give it to a checkout too.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for package in options.packages:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch).resolve()
            shutil.copytree(package, root / package.name)
            if options.growth:
                measure_growth(root, package.name)
            else:
                measure(root, package.name, options.rounds)


if __name__ == "__main__":
    main()
