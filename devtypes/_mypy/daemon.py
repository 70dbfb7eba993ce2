"""Make dmypy check a module again when a file that its findings depend on changes.

The daemon follows changes to symbols, and a function's body is none. So each module gets a hidden symbol whose type
spells the digest of its source, and depends on the hidden symbols of the modules that the analysis read.
"""

from collections.abc import Iterable

from mypy.nodes import GDEF, SymbolTableNode, Var
from mypy.semanal import SemanticAnalyzer
from mypy.server.trigger import make_trigger
from mypy.types import LiteralType

from devtypes._mypy.build import set_full_name

_SYMBOL = "__devtypes_source__"


def mark_source(analyzer: SemanticAnalyzer, digest: str) -> None:
    symbol = Var(_SYMBOL, LiteralType(digest, analyzer.named_type("builtins.str")))
    set_full_name(symbol, analyzer.qualified_name(_SYMBOL))
    analyzer.cur_mod_node.names[_SYMBOL] = SymbolTableNode(GDEF, symbol, module_public=False, module_hidden=True)


def depend_on(analyzer: SemanticAnalyzer, modules: Iterable[str]) -> None:
    """A module that is created or deleted gains or loses its symbol, so that is seen too."""
    for module in modules:
        analyzer.add_plugin_dependency(make_trigger(f"{module}.{_SYMBOL}"), analyzer.cur_mod_id)
