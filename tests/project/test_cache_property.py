"""After any edit, a check from the cache, in a resident process or in workers equals a cold one."""

import ast
import random
import re
import shutil
from pathlib import Path

import pytest

from devtypes._core.codes import CODES
from devtypes._core.settings import Settings
from devtypes._project.discovery import discover
from devtypes._project.engine import Engine
from devtypes._project.project import Project

BUGS = sorted((Path(__file__).parents[1] / "data/bugs").glob("*/bug.py"))

# Each caller's findings turn on one thing about the helpers, which one of the SWAPS changes.
HELPERS = """\
import torch
from torch import nn

PLACE = "cpu"

def configure():
    pass  # configure

def ones(x):
    return torch.ones(3, device=x.device)

def placed(x):
    return torch.ones(3, device=PLACE)

def far(x, where=None):
    from lib.deep import inner
    return inner(x) if where is None else x.to(where)

class Limits:
    floor = torch.zeros(3)

    def reset(self):
        pass  # reset

class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.ones(3)

    def prepare(self, device):
        pass  # prepare

    def shifted(self, x):
        return x
"""
DEEP = "import torch\n\ndef inner(x):\n    return x * 2\n"
CALLER = "import torch\nfrom {} import *\n\ndef use(x: torch.Tensor):\n    return x + {}\n"
CHILD = "from lib.helpers import Base\n\nclass Child(Base):\n    def forward(self, x):\n        return x + {}\n"
USES = ["ones(x)", "placed(x)", "far(x)", "Limits.floor", "later(x)"]
SWAPS = [
    ("device=x.device", "dtype=x.dtype"),
    ('PLACE = "cpu"', "PLACE = None or mystery"),
    ("pass  # configure", "global PLACE  # rebound"),
    ("pass  # reset", "Limits.floor = mystery"),
    ("pass  # prepare", "self.table = self.table.to(device)"),
    ("device='cpu'))", "device='cuda'))"),
    ("return x * 2", "return torch.ones(2)"),
    ("where=None", "where='cpu'"),
    ("        return x\n", "        return x.cpu()\n"),
    ("from torch import nn\n", "from torch import nn; later = lambda x: x.cuda()\n"),
    ("class Base(nn.Module)", "class Base(dict)"),
]
DEVICES = [
    (r"\.cuda\(\)", ""),
    (r"\.to\(\w+\)", ".cpu()"),
    (r"return (\w+)$", r"return \1.cuda()"),
    (r"\bdevice=", "out="),
]


def lay_out(root, chance):
    """The helpers with their callers, and some of the known bugs with their definitions moved to a module apart."""
    files = {"lib/helpers.py": HELPERS, "lib/deep.py": DEEP}
    files |= {f"app/use{number}.py": CALLER.format("lib.helpers", use) for number, use in enumerate(USES)}
    files |= {"app/child.py": CHILD.format("self.table"), "app/other_child.py": CHILD.format("self.shifted(x)")}
    files["lib/host.py"] = (
        "import torch\nfrom app.use2 import use\n\ndef main():\n    use(torch.ones(3, device='cpu'))\n"
    )
    files["lib/near.py"] = CALLER.format(".helpers", "ones(x)")
    files["lib/script.py"] = CALLER.format("helpers", "placed(x)")
    for number, bug in enumerate(chance.sample(BUGS, 3)):
        body = ast.parse(bug.read_text()).body
        imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
        cut = chance.choice(
            [at + 1 for at, node in enumerate(body) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        )
        files[f"lib/part{number}.py"] = "\n".join(map(ast.unparse, body[:cut]))
        files[f"app/main{number}.py"] = "\n".join(
            [f"from lib.part{number} import *", *map(ast.unparse, imports + body[cut:])]
        )
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def edit_text(path, chance):
    text = path.read_text()
    lines, kind = text.split("\n"), chance.random()
    at = chance.randrange(len(lines))
    swaps = [pair for one, other in SWAPS for pair in ((one, other), (other, one)) if pair[0] in text]
    if kind < 0.6 and swaps:
        return path.write_text(text.replace(*chance.choice(swaps), 1))
    if kind < 0.7:
        pattern, new = chance.choice(DEVICES)
        lines[at:] = [re.sub(pattern, new, "\n".join(lines[at:]), count=1, flags=re.MULTILINE)]
    elif kind < 0.9:
        lines.insert(at, chance.choice(["", "# A comment."]))
    elif kind < 0.95:
        lines[at] += "  # devtypes: ignore"
    else:
        lines[at : at + 1] = chance.choice([[], [lines[at]] * 2])
    return path.write_text("\n".join(lines))


def edit_tree(root, path, chance):
    """Change where things are, in one of the ways that can change what an import finds."""
    mark, aside, package = path.parent / "__init__.py", root / "aside", path.with_suffix("")
    match chance.randrange(6):
        case 0:
            mark.unlink() if mark.exists() else mark.write_text("")
        case 1:
            path.unlink()
        case 2 if not package.exists():
            package.mkdir()
            path.rename(package / "__init__.py")
        case 3 if not aside.exists():
            path.parent.rename(aside)
            if chance.random() < 0.5:
                path.parent.symlink_to(aside)
        case 4:
            path.unlink()
            path.symlink_to(chance.choice([*(root / "lib").glob("*.py"), root / "nowhere"]))
        case 5:  # It hides the one in the root from the files beside it.
            (root / "app/lib").mkdir(parents=True, exist_ok=True)
            (root / "app/lib" / path.name).write_text(path.read_text().replace("device=x.device", "device='cuda'"))


def project_for(root, cache):
    return Project(Settings(root, cache=cache), CODES, None, lambda path: path.is_relative_to(root / "app"), {})


def results(project, files, jobs=1):
    project.reports.refresh({})
    project.reports.prepare(files, jobs)
    project.weigh_callers(files)
    outcomes = [project.check(file) for file in files]
    # A report holds what was asked of other files, so even a change that alters no finding shows in it.
    reports = [project.reports.report(outcome.path) for outcome in outcomes if outcome.error is None]
    return [(each.findings, [finding.fix for finding in each.findings], str(each.error)) for each in outcomes], reports


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))])
def test_a_warm_check_equals_a_cold_one(tmp_path, seed):
    chance, resident, seen = random.Random(seed), project_for(tmp_path, cache=False), set()
    for step in range(50):
        if step % 10 == 0:
            for folder in (path for path in tmp_path.iterdir() if path.name != ".devtypes_cache"):
                folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
            lay_out(tmp_path, random.Random(seed))
        elif helpers := sorted(path for path in (tmp_path / "lib").glob("*.py") if path.is_file()):
            path = chance.choices(helpers, [{"helpers": 10, "deep": 2}.get(path.stem, 1) for path in helpers])[0]
            edit_text(path, chance) if chance.random() < 0.8 else edit_tree(tmp_path, path, chance)
        files = discover([tmp_path], Settings(tmp_path)).files
        cold = results(project_for(tmp_path, cache=False), files)
        # As under pre-commit, a run may leave entries of the cache behind by several edits.
        some = files if step % 3 else chance.sample(files, len(files) // 2)
        warm = results(project_for(tmp_path, cache=True), some)
        assert warm == (cold if some is files else results(project_for(tmp_path, cache=False), some)), step
        assert results(resident, files) == cold, step
        seen.add(repr(cold[0]))
    assert results(project_for(tmp_path, cache=False), files, jobs=3) == cold
    assert len(seen) > 10


def test_each_kind_of_change_to_a_helper_is_noticed(tmp_path):
    lay_out(tmp_path, random.Random(0))
    files, resident = [*tmp_path.glob("app/use*"), *tmp_path.glob("app/*child.py")], project_for(tmp_path, cache=False)
    before = results(resident, files)
    for old, new in (swap for swap in SWAPS if swap[0] in HELPERS + DEEP):
        path, text = (tmp_path / "lib/deep.py", DEEP) if old in DEEP else (tmp_path / "lib/helpers.py", HELPERS)
        # A finding cites the helpers' lines, and so hides the finer records. One of the two ways starts without it.
        path.write_text(text.replace(old, new, 1))
        assert results(resident, files) == results(project_for(tmp_path, cache=False), files) != before, new
        path.write_text(text)
        assert results(resident, files) == before, old


@pytest.mark.parametrize(
    ("old", "new", "again"),
    [
        ("import torch\n", '"""Helpers."""\n# A comment.\nimport torch\n', []),
        ("def ones(x):\n", "def ones(x):\n    # A comment.\n\n", []),
        ("def configure", "def unused(): pass\ndef configure", []),
        ("pass  # configure", "return 1", []),
        ("device=x.device", "device=x.device, dtype=x.dtype", ["use0.py"]),
    ],
)
def test_an_edit_costs_only_the_files_that_read_what_changed(tmp_path, monkeypatch, old, new, again):
    lay_out(tmp_path, random.Random(0))
    files = [tmp_path / f"app/{name}.py" for name in ("use0", "use2", "other_child")]
    results(project_for(tmp_path, cache=True), files)
    (tmp_path / "lib/helpers.py").write_text(HELPERS.replace(old, new))
    analysed, analyze = [], Engine.analyze
    monkeypatch.setattr(Engine, "analyze", lambda self, path: analysed.append(path.name) or analyze(self, path))
    results(project_for(tmp_path, cache=True), files)
    assert analysed == again
