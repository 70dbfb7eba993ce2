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
    """Give the current module the hidden symbol that changes whenever its source does."""
    symbol = Var(_SYMBOL, LiteralType(digest, analyzer.named_type("builtins.str")))
    set_full_name(symbol, analyzer.qualified_name(_SYMBOL))
    analyzer.cur_mod_node.names[_SYMBOL] = SymbolTableNode(GDEF, symbol, module_public=False, module_hidden=True)


def depend_on(analyzer: SemanticAnalyzer, modules: Iterable[str]) -> None:
    """Make the daemon check the current module again when one of these is edited, created or deleted."""
    for module in modules:
        analyzer.add_plugin_dependency(make_trigger(f"{module}.{_SYMBOL}"), analyzer.cur_mod_id)
