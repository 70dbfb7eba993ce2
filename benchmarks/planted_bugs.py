"""Plant device bugs at random in a project, one at a time and in memory, and count those that `devtypes check` finds.

    python benchmarks/planted_bugs.py PACKAGE [--count 20] [--seed 0]

Annotations do not change which bugs a seed gives, so a project can be compared before and after `devtypes annotate`.
A bug counts as found if it adds a finding. Some are harmless, such as the move of something that is there already.
"""

import argparse
import ast
import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from devtypes._core.settings import load_settings
from devtypes._project.checking import StaticCheck
from devtypes._project.engine import tune_process


def bugs(tree: ast.Module) -> Iterator[tuple[str, ast.expr, str]]:
    """Yield the kind of each bug that can be planted, the expression to replace, and its replacement."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            name, owner = node.func.attr, node.func.value
            others = [keyword for keyword in node.keywords if keyword.arg != "device"]
            if len(others) < len(node.keywords) and ast.unparse(owner) in ("torch", "th"):
                yield "no device argument", node, ast.unparse(ast.Call(node.func, node.args, others))
            elif name == "to" and len(node.args) == 1 and ast.unparse(node.args[0]).endswith("device"):
                yield "no move", node, ast.unparse(owner)
            elif name == "numpy" and ".cpu()" in ast.unparse(owner):
                yield "no copy for NumPy", node, ast.unparse(node).replace(".cpu()", "")
        elif isinstance(node, ast.FunctionDef) and node.returns and isinstance(last := node.body[-1], ast.Return):
            result = ast.unparse(node.returns)
            if last.value and result.partition("[")[0] in ("Tensor", "torch.Tensor", "th.Tensor") and "|" not in result:
                yield "result on the CPU", last.value, f"({ast.unparse(last.value)}).cpu()"


def planted(data: bytes, node: ast.expr, text: str) -> bytes:
    """Return a file's content with one expression replaced."""
    lines = data.splitlines(keepends=True)
    first, last = node.lineno - 1, (node.end_lineno or 0) - 1
    lines[first : last + 1] = [lines[first][: node.col_offset] + text.encode() + lines[last][node.end_col_offset :]]
    return b"".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("package", type=Path)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    tune_process()
    files = sorted(options.package.resolve().rglob("*.py"))
    by_kind = defaultdict(list)
    for file in files:
        for kind, node, text in sorted(bugs(ast.parse(file.read_bytes())), key=lambda bug: (bug[1].lineno, bug[2])):
            by_kind[kind].append((kind, file, node, text))
    chance = random.Random(options.seed)
    shuffled = [chance.sample(by_kind[kind], len(by_kind[kind])) for kind in sorted(by_kind)]
    in_turn = [group[turn] for turn in range(options.count) for group in shuffled if turn < len(group)]

    settings = dataclasses.replace(load_settings(options.package.resolve()), cache=False, jobs=0)
    check = StaticCheck(settings, files, None, {})

    def findings(contents: dict[Path, bytes]) -> Counter[tuple[str, str, str]]:
        return Counter((f.file, f.scope, f.code) for outcome in check.examine(contents) for f in outcome.failing)

    before, found = findings({}), 0
    for kind, file, node, text in in_turn[: options.count]:
        is_found = bool(findings({file: planted(file.read_bytes(), node, text)}) - before)
        found += is_found
        print(f"{'found ' if is_found else 'missed'} {file.name}:{node.lineno} {kind}: {text[:70]}")
    print(f"{found} of {len(in_turn[: options.count])} found")


if __name__ == "__main__":
    main()
