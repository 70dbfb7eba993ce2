"""Checks the modules that a method has put into tagged fields of its object, once that method has ended.

A module moves in place, so `self.net = Net()` may rightly come before `self.net.to(self.device)`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.resolve import annotations
from devtypes._static.semantics import contracts
from devtypes._static.semantics.evaluator import Evaluator


@contextmanager
def checked(ev: Evaluator, owner: Value | None) -> Iterator[None]:
    """At the end of the block, check each tagged module that the checked file has assigned to `owner` during it."""
    if type(owner) is not Instance or owner.cls is None or not ev.resolver.reads_devtypes:
        yield
        return
    node, fields = owner.cls.node, annotations.fields_of(ev.resolver, owner.cls)
    kept = {
        name: hint for name, hint in fields.items() if hint.is_contract and annotations.is_module(ev.resolver, hint)
    }
    earlier = dict(owner.sites)
    # A module's device is that of its parameters, and so is not known once one of them is elsewhere.
    before = contracts.of_object(ev, owner, node) if kept and owner.is_module else {}
    yield
    for name, hint in kept.items():
        site = owner.sites.get(name)
        if site is not None and site is not earlier.get(name) and site.source is ev.ctx.source and name in owner.slots:
            home = {key: bound for key, bound in before.items() if key == contracts.SELF}
            bindings = home | contracts.of_object(ev, owner, site.node, but=name)
            contracts.check_arguments(ev, [(hint, owner.slots[name], f"self.{name}")], bindings, site.node, node.name)
