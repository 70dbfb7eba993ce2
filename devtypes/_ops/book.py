"""Finds the device rules for a dotted name, such as "torch.cat", in directories of stubs."""

import ast
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from devtypes._core.locations import BUILT_IN_STUBS
from devtypes._ops.model import Rule
from devtypes._ops.outline import Class, Function, Outline, Statement
from devtypes._ops.signatures import SignatureReader

_MAX_HOPS = 20
"""Aliases and base classes are followed this far, which ends any cycle among them."""

_Found = tuple[Outline, list[Statement]]
"""The statements that define a name, and the module that holds them."""

# Each `simulate()` opens a book of its own, as a user's stubs may have changed. Those that ship cannot.
_read_built_in = functools.cache(functools.partial(Outline.read, trusted=True))


class RuleBook:
    """Looks up the device rules of operations in the user's stub directories `extra`, and then
    in the built-in stubs.
    """

    def __init__(self, extra: Sequence[Path] = ()) -> None:
        self._directories = (*map(Path, extra), BUILT_IN_STUBS)
        self._modules: dict[str, list[Outline]] = {}
        self._rules: dict[str, tuple[Rule, ...]] = {}
        self._covered: dict[str, bool] = {}

    def lookup(self, name: str) -> tuple[Rule, ...]:
        """Return one rule for each overload of a function, method or property such as "torch.Tensor.add".

        An unknown name has none.
        """
        if (rules := self._rules.get(name)) is None:
            rules = self._rules[name] = tuple(self._read(name))
        return rules

    def has_class(self, name: str) -> bool:
        found = self._find(name, _MAX_HOPS)
        return found is not None and isinstance(found[1][-1], Class)

    def covers(self, package: str) -> bool:
        """Return whether there is any stub for this top-level package."""
        if package not in self._covered:
            self._covered[package] = package.isidentifier() and any(
                (directory / package).is_dir() or (directory / f"{package}.pyi").is_file()
                for directory in self._directories
            )
        return self._covered[package]

    def _read(self, name: str) -> Iterator[Rule]:
        found = self._find(name, _MAX_HOPS)
        if found is None:
            return
        module, statements = found
        reader = SignatureReader(module)
        for statement in statements:
            if isinstance(statement, Function):
                if "setter" not in (rule := reader.function(name, statement.parse())).traits:
                    yield rule
            elif isinstance(statement, ast.AnnAssign):
                yield reader.attribute(name, statement)

    def _find(self, name: str, hops: int) -> _Found | None:
        parts = name.split(".")
        if not hops or not self.covers(parts[0]):
            return None
        for split in range(len(parts) - 1, 0, -1):
            for module in self._outlines(".".join(parts[:split])):
                if found := self._in_module(module, parts[:split], parts[split:], hops):
                    return found
        return None

    def _outlines(self, module: str) -> list[Outline]:
        if module not in self._modules:
            stem = module.replace(".", "/")
            self._modules[module] = [
                _read_built_in(path) if directory is BUILT_IN_STUBS else Outline.read(path)
                for directory in self._directories
                for path in (directory / f"{stem}.pyi", directory / stem / "__init__.pyi")
                if path.is_file()
            ]
        return self._modules[module]

    def _in_module(self, module: Outline, home: list[str], path: list[str], hops: int) -> _Found | None:
        """Return the statements that define the dotted `path` in a stub module whose own dotted name is `home`."""
        if not hops:
            return None
        first, rest = path[0], path[1:]
        if first not in module.named:
            if first not in module.imports:
                return None
            dots, target = module.imports[first]
            levels_up = dots - (module.path.stem == "__init__")
            package = home[: len(home) - levels_up] if dots else []
            return self._find(".".join([*package, target, *rest]), hops - 1)
        if isinstance(alias := module.assigned(first), ast.Name | ast.Attribute):
            return self._referred(module, home, ast.unparse(alias).split(".") + rest, hops - 1)
        statements = module.named[first]
        if not rest:
            return module, statements
        return self._in_class(module, home, statements[-1], rest, hops)

    def _in_class(
        self, module: Outline, home: list[str], owner: Statement, path: list[str], hops: int
    ) -> _Found | None:
        if not hops or not isinstance(owner, Class):
            return None
        first, rest = path[0], path[1:]
        if isinstance(alias := owner.members.assigned(first), ast.Name):
            return self._in_class(module, home, owner, [alias.id, *rest], hops - 1)
        if statements := owner.members.named.get(first):
            if not rest:
                return module, statements
            return self._in_class(module, home, statements[-1], rest, hops)
        for base in owner.bases:
            name = ast.unparse(base.value if isinstance(base, ast.Subscript) else base)
            if found := self._referred(module, home, name.split(".") + path, hops - 1):
                return found
        return None

    def _referred(self, module: Outline, home: list[str], path: list[str], hops: int) -> _Found | None:
        """Return the definition of a name written in a stub: one of that module's own, or else a full dotted name."""
        if path[0] in module.named or path[0] in module.imports:
            return self._in_module(module, home, path, hops)
        return self._find(".".join(path), hops)
