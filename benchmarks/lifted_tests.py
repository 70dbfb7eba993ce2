"""A project's tests with and without `--devtypes-on cuda`: the outcomes that differ, the findings and the time.

    python benchmarks/lifted_tests.py CHECKOUT [pytest's arguments]

The time is the CPU time of the whole command, on one thread. Each test starts from the same random state.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

SEEDING = """
import random, numpy, torch
def pytest_runtest_setup():
    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)
"""


def children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(checkout: str, folder: Path, *arguments: str) -> tuple[dict[str, set[str]], float]:
    path = os.pathsep.join(filter(None, [".", str(folder), os.environ.get("PYTHONPATH")]))
    options = [
        "-q",
        "--tb=no",
        "-p",
        "seeding",
        "-p",
        "no:cacheprovider",
        "-o",
        "addopts=",
        f"--junitxml={folder}/report",
    ]
    environment, start = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}, children_time()
    subprocess.run(
        [sys.executable, "-m", "pytest", *options, *arguments], cwd=checkout, env=environment, capture_output=True
    )
    outcomes = {
        f"{test.get('classname')}.{test.get('name')}": {each.tag for each in test} & {"failure", "error", "skipped"}
        for test in ElementTree.parse(folder / "report").iter("testcase")
        if test.get("classname") != "devtypes"  # Findings are listed as failures of their own.
    }
    return outcomes, children_time() - start


def main(checkout: str, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "seeding.py").write_text(SEEDING)
        plain, plain_time = run(checkout, folder, *arguments)
        flags = ("--devtypes-on=cuda", "--devtypes-format=json", f"--devtypes-output={folder}/found")
        lifted, lifted_time = run(checkout, folder, *flags, *arguments)
        findings = [json.loads(line) for line in (folder / "found").read_text().splitlines()]
    changed = sorted(test for test in plain.keys() | lifted.keys() if plain.get(test) != lifted.get(test))
    print(f"{len(plain)} tests, {len(changed)} changed outcomes, {len(findings)} findings")
    for finding in findings:
        print(
            f"{finding['file']}:{finding['line']}: {finding['message']} [{finding['code']}]\n  {finding['reproduce']}"
        )
    print(f"The largest process held {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MiB")
    print(
        f"{lifted_time / plain_time:.2f}x the plain run ({lifted_time:.1f} s and {plain_time:.1f} s)",
        *changed,
        sep="\n",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
