"""The private names of a library stay in one module, so that a new version of it is met in one place."""

import ast
import re
from pathlib import Path

import devtypes

PACKAGE = Path(devtypes.__file__).parent
FENCES = {
    "_frameworks/torch_internals.py": "torch",
    "_hints/beartype_internals.py": "beartype",
    "_hints/shapes.py": "jaxtyping",
}
PRIVATE = re.compile(r"_\w*[^\W_]")
"""Unlike a special name, it does not end in an underscore."""
PYTHONS = {"_getframe", "_fields", "_make", "_initializing"}
OURS = ("_dt", "__devtypes", "devtypes.")


def borrowed(tree):
    """The dotted names with a private part that a module imports, reads from an object, or spells in a string."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                found = [alias.name for alias in names]
            case ast.ImportFrom(module=module, names=names):
                found = [f"{module}.{alias.name}" for alias in names]
            case ast.Attribute(value=ast.Name(id="self")):
                found = []
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)):
                found = [name]
            case _:
                found = []
        for name in found:
            if name not in PYTHONS and not name.startswith(OURS) and any(map(PRIVATE.fullmatch, name.split("."))):
                yield name


def test_private_names_of_libraries_stay_behind_their_fences():
    strays, fenced = [], set()
    for folder in ("_calls", "_hints", "_frameworks"):
        for path in (PACKAGE / folder).rglob("*.py"):
            file, tree = path.relative_to(PACKAGE).as_posix(), ast.parse(path.read_bytes())
            own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
            own |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            for name in set(borrowed(tree)) - own:
                library = next((each for each in FENCES.values() if each in name), FENCES.get(file))
                if file in FENCES and library == FENCES[file]:
                    fenced.add(file)
                else:
                    strays.append(f"{file}: {name}")
    assert not strays
    assert fenced == FENCES.keys()
