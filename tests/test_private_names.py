"""The private names of another library stay in a few modules, so that a new version of it is met in one place."""

import argparse
import ast
import re
from pathlib import Path

import pytest
import torch

import devtypes

PACKAGE = Path(devtypes.__file__).parent
HOMES = {
    "_core/private_names.py": {"torch", "pytest"},
    "_frameworks/torch_internals.py": {"torch"},
    "_runtime/base/internals.py": {"torch"},
    "_runtime/base/dynamo.py": {"torch"},
    "_hints/beartype_internals.py": {"beartype"},
    "_hints/shapes.py": {"jaxtyping"},
    "_lsp/protocol.py": {"pygls"},
    "_mypy/build.py": {"mypy"},
    "_mypy/flag.py": {"argparse"},
    "_pytest/internals.py": {"pytest"},
}
"""The modules that may use private names, and whose. Beside them, the simulator's backends name what they replace."""
LIBRARIES = set().union(*HOMES.values())
PRIVATE = re.compile(r"_\w*[^\W_]")
"""Unlike a special name, it does not end in an underscore."""
DOCUMENTED = {"_getframe", "_exit", "_fields", "_attributes", "_make", "_replace", "_asdict", "_initializing"}
"""Python's own names that only look private, and the mark of a module that is still being imported."""
OURS = ("_dt", "_devtypes", "__devtypes", "devtypes.")
REFLECTION = {"getattr", "hasattr", "setattr", "delattr"}
KNOWN = {
    "_pytest",
    *dir(torch.nn.LSTM(1, 1)),
    *dir(torch.Tensor),
    *dir(torch.TypedStorage),
    *dir(torch.cuda),
    *dir(torch._C),
    *dir(argparse.ArgumentParser()),
}
"""A string with no dot may be any text, such as a suffix. It counts if it is one of these, or is given to `getattr`."""


def is_private(name):
    parts = name.split(".")
    return not name.startswith(OURS) and any(PRIVATE.fullmatch(part) and part not in DOCUMENTED for part in parts)


def defined_names(tree):
    """Return the names of the methods and attributes that a module's classes define."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef(body=body):
                names |= {member.name for member in body if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef)}
                names |= {member.target.id for member in body if isinstance(member, ast.AnnAssign)}
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store(), attr=name):
                names.add(name)
    return names


def patch_targets(tree):
    """Return the strings inside functions that take `patches`, which raise a clear error if a name is gone."""
    return {
        node
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef) and any(arg.arg == "patches" for arg in function.args.args)
        for node in ast.walk(function)
        if isinstance(node, ast.Constant)
    }


def private_names(tree, own=frozenset(), exempt=frozenset()):
    """Return the private names that a module imports, reads from an object, or spells in a string."""
    found = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                found |= {alias.name for alias in aliases}
            case ast.ImportFrom(module=module, names=aliases, level=0):
                found |= {f"{module}.{alias.name}" for alias in aliases}
            case ast.Attribute(attr=name) if name not in own:
                found.add(name)
            case ast.Call(func=ast.Name(id=function), args=[_, ast.Constant(value=str(name)), *_]):
                if function in REFLECTION and name not in own:
                    found.add(name)
            case ast.Constant(value=str(text)) if node not in exempt:
                root, dot, _ = text.partition(".")
                is_path = dot and re.fullmatch(r"[\w.]+", text) and not root.startswith("_")
                if is_path or root in KNOWN:
                    found.add(text)
    return set(filter(is_private, found))


def library_of(name):
    """Return the library that a name mentions, or None for a bare attribute."""
    return next((library for library in LIBRARIES if library in name.partition(".")[0]), None)


def test_private_names_of_libraries_stay_in_their_homes():
    trees = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}
    own = set().union(*map(defined_names, trees.values())) - KNOWN
    strays, used_homes = [], set()
    for file, tree in trees.items():
        exempt = patch_targets(tree) if file.startswith("_runtime/backends/") else set()
        for name in sorted(private_names(tree, own | defined_names(tree), exempt)):
            if file in HOMES and library_of(name) in {None, *HOMES[file]}:
                used_homes.add(file)
            else:
                strays.append(f"{file}: {name}")
    assert not strays, "\n".join(strays)
    assert used_homes == HOMES.keys()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import torch._dynamo", {"torch._dynamo"}),
        ("from _pytest.runner import runtestprotocol", {"_pytest.runner.runtestprotocol"}),
        ("session._setupstate", {"_setupstate"}),
        ("getattr(manager, '_arg2fixturedefs', {})", {"_arg2fixturedefs"}),
        ("vars(module)['_buffers']", {"_buffers"}),
        ("sys.modules.get('jaxtyping._storage')", {"jaxtyping._storage"}),
        ("name.startswith('_pytest.')", {"_pytest."}),
        ("name.endswith('_like')", set()),
        ("from devtypes._core import codes; sys._getframe().__class__", set()),
    ],
)
def test_each_way_to_use_a_private_name_is_seen(code, expected):
    assert private_names(ast.parse(code)) == expected
