"""The audit of a project: its time against the plain tests, a second audit after an edit, and what `--fix` repairs.

    python -m benchmarks.audit CHECKOUT PACKAGE [--edits N] [--fix] -- [pytest's arguments]

It works on a copy. Times are the CPU time of the whole command, with one thread in each process. An edit adds a
statement to one function with tensor code, which is drawn at random.
"""

import argparse
import ast
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.lifted_tests import SEEDING, children_time, run

PYTEST = ["-q", "-p", "seeding", "-p", "no:cacheprovider", "-o", "addopts="]


def audit(tree: Path, folder: Path, *arguments: str) -> tuple[list[dict[str, object]], float, str]:
    """Run an audit, and return its `seen` findings, its CPU time and its summary."""
    path = os.pathsep.join(filter(None, [".", str(folder), os.environ.get("PYTHONPATH")]))
    environment, start = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}, children_time()
    command = [sys.executable, "-m", "devtypes", "audit", "--format", "json", *arguments]
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)
    findings = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return [finding for finding in findings if finding["confidence"] == "seen"], children_time() - start, done.stderr


def tensor_functions(package: Path) -> list[tuple[Path, ast.FunctionDef]]:
    """Return the functions that mention torch, and whose body begins on a line of its own."""
    trees = ((file, ast.parse(file.read_bytes())) for file in sorted(package.rglob("*.py")))
    functions = ((file, node) for file, tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return [
        (file, node) for file, node in functions if "torch." in ast.unparse(node) and node.body[-1].lineno > node.lineno
    ]


def edit(file: Path, function: ast.FunctionDef) -> None:
    """Add a statement at the end of a function."""
    lines = file.read_bytes().splitlines()
    lines.insert(function.end_lineno or 0, b" " * function.body[-1].col_offset + b"pass")
    file.write_bytes(b"\n".join([*lines, b""]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout")
    parser.add_argument("package")
    parser.add_argument("--edits", type=int, default=3)
    parser.add_argument("--fix", action="store_true")
    parser.add_argument("tests", nargs="*")
    options, chance = parser.parse_intermixed_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "plugins")
        folder.mkdir()
        (folder / "seeding.py").write_text(SEEDING)
        tree = shutil.copytree(options.checkout, Path(name, "project"), symlinks=True)
        arguments = [options.package, "--", *PYTEST, *options.tests]

        outcomes, plain_time = run(str(tree), folder, *options.tests)
        seen, first_time, _ = audit(tree, folder, *arguments)
        print(
            f"The audit: {first_time / plain_time:.1f}x the plain run ({first_time:.0f} s, {plain_time:.0f} s)",
            flush=True,
        )

        shares = []
        for _ in range(options.edits):
            file, function = chance.choice(tensor_functions(tree / options.package))
            edit(file, function)
            shares.append(audit(tree, folder, *arguments)[1] / first_time)
            print(f"After an edit to {file.name}'s {function.name}: {shares[-1]:.0%} of the first", flush=True)
        if shares:
            print(f"The median edit: {statistics.median(shares):.0%}", flush=True)

        if options.fix:
            left, fix_time, summary = audit(tree, folder, "--fix", *arguments)
            after = run(str(tree), folder, *options.tests)[0]
            broken = sorted(test for test, problems in outcomes.items() if not problems and after.get(test) != problems)
            print(summary, file=sys.stderr)
            print(f"--fix repairs {len(seen) - len(left)} of {len(seen)} seen findings, in {fix_time:.0f} s")
            print(f"It breaks {len(broken)} tests", *broken, sep="\n")


if __name__ == "__main__":
    main()
