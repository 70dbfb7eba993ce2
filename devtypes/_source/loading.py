"""The loader that import hooks share, so that several of them can rewrite one module."""

import ast
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from types import CodeType

Rewrite = Callable[[ast.Module], ast.Module]


class RewritingLoader(SourceFileLoader):
    """Compiles a module from source, after passing its tree through each of `rewrites` in turn.

    No bytecode is read or written, so none can reach a run without the hooks.
    """

    def __init__(self, name: str, path: str, rewrites: Sequence[Rewrite]) -> None:
        super().__init__(name, path)
        self.rewrites = list(rewrites)

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path), self.path)
        for rewrite in self.rewrites:
            tree = rewrite(tree)
        return compile(tree, self.path, "exec", dont_inherit=True)
