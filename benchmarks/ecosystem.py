"""What a change to devtypes does to its findings on public packages, to the devices that it knows, and to its time.

Usage: python benchmarks/ecosystem.py [OLD [NEW]] [--only PACKAGE...]

A version is a git revision, or "." for the working tree. Exits 1 if any finding differs. The packages, and each
version's results, are kept in the cache folder, so only a version with new content is analysed.
"""

import argparse
import ast
import fcntl
import hashlib
import io
import json
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "2c0ebb5"
CHECK = ("check", "--no-cache", "--no-gitignore", "--format=json")
PACKAGES = {
    "gpytorch": "1.15.2",
    "kornia": "0.9.2",
    "monai": "1.6.2",
    "pytorch_metric_learning": "2.9.0",
    "stable_baselines3": "2.9.2",
    "timm": "1.0.32",
    "torchattacks": "3.5.1",
    "torchdiffeq": "0.2.5",
    "torchmetrics": "1.9.0",
    "torchsde": "0.2.6",
}

# The operations that are sampled. Each gives one tensor, whatever its arguments. They are listed here, and not taken
# from stubs/, so that every version is asked the same questions.
FUNCTIONS = re.compile(
    r"(torch|F)\.((zeros|ones|empty|full|rand|randn)(_like)?|arange|linspace|eye|tensor|as_tensor|cat|stack|einsum"
    r"|matmul|bmm|exp|log|sqrt|abs|sum|mean|clamp|sigmoid|softmax|relu|pad|interpolate|linear|conv2d|normalize)"
)
METHODS = re.compile(r"(un)?squeeze|permute|view|expand(_as)?|contiguous|detach|clone|clamp|float|long|masked_fill")
SAMPLED_FILES = 12
MEASURE = hashlib.sha256(f"{FUNCTIONS.pattern} {METHODS.pattern} {SAMPLED_FILES}".encode()).hexdigest()[:8]


class Result(NamedTuple):
    findings: list[str]
    known: int
    sampled: int
    seconds: float


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """`path`, which `make` writes if it is absent. Runs that start together share the work."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                make(draft := Path(scratch, path.name))
                draft.rename(path)
    return path


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", "-C", ROOT, *arguments], stdout=subprocess.PIPE, check=True).stdout


def snapshot(version: str, cache: Path) -> Path:
    """A copy of a version's devtypes/ and stubs/, named by their content."""
    if version == ".":
        names = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", "devtypes", "stubs").decode()
        files = {name: (ROOT / name).read_bytes() for name in names.split("\0") if (ROOT / name).is_file()}
    else:
        with tarfile.open(fileobj=io.BytesIO(git("archive", version, "devtypes", "stubs"))) as archive:
            files = {each.name: file.read() for each in archive if (file := archive.extractfile(each))}

    def write(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    return cached(cache / "versions" / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16], write)


def installed(package: str, cache: Path) -> Path:
    pin = f"{package}=={PACKAGES[package]}"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--only-binary=:all:", pin]
    return cached(cache / "packages" / pin, lambda folder: subprocess.run([*pip, "--target", folder], check=True))


class Revealer(ast.NodeTransformer):
    """Wraps each sampled kind of operation in `reveal_device`."""

    count = 0

    def visit_Call(self, node: ast.Call) -> ast.Call:
        callee = node.func
        is_sampled = isinstance(callee, ast.Attribute) and bool(
            METHODS.fullmatch(callee.attr) or FUNCTIONS.fullmatch(ast.unparse(callee))
        )
        self.generic_visit(node)
        self.count += is_sampled
        return ast.Call(ast.Name("reveal_device"), [node], []) if is_sampled else node


def write_sample(site: Path, package: str, folder: Path) -> None:
    """Copy a package, with questions in a seeded sample of its files. sample.json counts those in each."""
    shutil.copytree(site / package, folder / package)
    paths = sorted((folder / package).rglob("*.py"))
    random.Random(0).shuffle(paths)
    counts: dict[str, int] = {}
    for path in paths:
        revealer = Revealer()
        tree = revealer.visit(ast.parse(path.read_bytes()))
        if revealer.count:
            path.write_text(f"from devtypes import reveal_device\n{ast.unparse(tree)}\n", encoding="utf-8")
            counts[str(path.relative_to(folder))] = revealer.count
        if len(counts) == SAMPLED_FILES:
            break
    (folder / "sample.json").write_text(json.dumps(counts))


def devtypes(version: Path, folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-m", "devtypes", *arguments]
    environment = os.environ | {"PYTHONPATH": str(version), "PYTHONHASHSEED": "0"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode != (1 if done.stdout.startswith("{") else 0) or "Traceback" in done.stderr:
        print(f"{version} failed in {folder}:\n{done.stderr}", file=sys.stderr)
        sys.exit(2)
    return done


def worded(line: str) -> str:
    """A finding, less the JSON keys that the release lacks, which would make every finding differ."""
    finding = json.loads(line)
    lines = ["{file}:{line}:{column}-{end_line}:{end_column}: {message} [{code}]".format_map(finding)]
    lines += ["{file}:{line}: {message}".format_map(related) for related in finding["related"]]
    return "\n      ".join(lines)


def analyse(version: Path, package: str, cache: Path) -> Result:
    site = installed(package, cache)

    def write(path: Path) -> None:
        print(f"Checking {package} with {version}", file=sys.stderr)
        codes = re.findall(r"^\w+-[\w-]+", devtypes(version, site, "explain").stdout, re.MULTILINE)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        report = devtypes(version, site, *CHECK, *(f"--enable={code}" for code in codes), package).stdout
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        sample = cached(cache / "samples" / MEASURE / site.name, lambda folder: write_sample(site, package, folder))
        counts = json.loads((sample / "sample.json").read_text())
        answers = re.findall(r"Revealed device is (.*)", devtypes(version, sample, *CHECK, *counts).stderr)
        known = sum(not re.search(r"\b(unknown|none)\b", answer) for answer in answers)
        path.write_text(json.dumps(Result([*map(worded, report.splitlines())], known, sum(counts.values()), seconds)))

    path = cached(cache / "results" / MEASURE / version.name / f"{site.name}.json", write)
    return Result(*json.loads(path.read_text()))


def total(results: list[Result]) -> Result:
    findings, known, sampled, seconds = zip(*results, strict=True)
    return Result([each for some in findings for each in some], sum(known), sum(sampled), sum(seconds))


def differences(old: Result, new: Result) -> list[tuple[str, str]]:
    before, after = Counter(old.findings), Counter(new.findings)
    return sorted([(each, "-") for each in before - after] + [(each, "+") for each in after - before])


def row(name: str, lines: int, old: Result, new: Result) -> str:
    signs = Counter(sign for _, sign in differences(old, new))
    before, after = (100 * each.known / each.sampled for each in (old, new))
    return (
        f"{name:24}{lines:8,}{len(new.findings):10}{signs['+']:7}{signs['-']:9}{new.sampled:9}"
        f"{before:7.1f}% ->{after:5.1f}% ({after - before:+5.1f}){old.seconds:7.1f} ->{new.seconds:6.1f}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", nargs="?", default=RELEASE, help="default: %(default)s, the release")
    parser.add_argument("new", nargs="?", default=".", help="default: the working tree")
    parser.add_argument("--only", nargs="+", choices=PACKAGES, default=[*PACKAGES], help="default: all")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/devtypes-ecosystem")
    options = parser.parse_args()
    cache = options.cache.resolve()
    try:
        versions = [snapshot(version, cache) for version in (options.old, options.new)]
        olds, news = ([analyse(version, package, cache) for package in options.only] for version in versions)
    except subprocess.CalledProcessError:  # git or pip has said why.
        return 2

    changes = differences(total(olds), total(news))
    for finding, sign in changes:
        print(sign, finding)
    sizes = [
        sum(path.read_bytes().count(b"\n") for path in (installed(package, cache) / package).rglob("*.py"))
        for package in options.only
    ]
    print(f"{'lines':>32}  findings  added  removed  sampled  {'with a known device':>24}{'CPU seconds':>16}")
    for each in zip(options.only, sizes, olds, news, strict=True):
        print(row(*each))
    print(row("all", sum(sizes), total(olds), total(news)))
    print(f"Paths are under {cache / 'packages'}.")
    return 1 if changes else 0


if __name__ == "__main__":
    sys.exit(main())
