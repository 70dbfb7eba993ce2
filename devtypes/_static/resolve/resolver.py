"""Defines `Resolver`, the shared state that the functions for resolving names, classes and annotations take."""

import ast
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from devtypes._ops import RuleBook
from devtypes._source.sites import Site
from devtypes._static.context import Context
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Scope
from devtypes._static.source.sources import Sources


class Resolver:
    """Holds the loaded modules and the caches with which names are resolved while one file is checked."""

    def __init__(
        self,
        ctx: Context,
        sources: Sources,
        rules: RuleBook,
        evaluate: Callable[[ast.expr], Value],
        complain: Callable[[Site, str], None],
    ) -> None:
        self.ctx, self.state, self.sources, self.rules = ctx, ctx.state, sources, rules
        self.evaluate = evaluate
        """Gives the value of a global, a base class or a name in an annotation."""
        self.complain = complain
        """Is told of each malformed annotation."""
        self.modules: dict[Path, Scope | None] = {ctx.source.path: ctx.scope}
        self.reads_devtypes = ctx.source.mentions_devtypes
        """Whether this file, or one that was read for it, imports devtypes. If none does, there are no contracts."""
        self.memo: dict[Hashable, Any] = {}
        """The meaning of each name, annotation and signature that has been resolved."""
