"""Implements `%load_ext devtypes`, which adds call checks to the functions that later IPython cells define."""

import ast
from typing import Any

from devtypes._calls.functions import is_disabled
from devtypes._calls.rewrite import rewrite


class _CellRewriter(ast.NodeTransformer):
    def visit_Module(self, node: ast.Module) -> ast.Module:
        return node if is_disabled() else rewrite(node)


def load_ipython_extension(shell: Any) -> None:
    """Check every annotated function that a later cell defines."""
    unload_ipython_extension(shell)
    shell.ast_transformers.append(_CellRewriter())


def unload_ipython_extension(shell: Any) -> None:
    shell.ast_transformers[:] = [
        transformer for transformer in shell.ast_transformers if not isinstance(transformer, _CellRewriter)
    ]
