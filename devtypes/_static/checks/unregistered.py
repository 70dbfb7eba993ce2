"""Diagnoses a tensor or a layer that moving its module does not reach."""

import ast
from dataclasses import replace

from devtypes._rules.diagnoses import ClashFields, Contents, LeftBehind, MovedLeaf, MovedParameter
from devtypes._source import syntax
from devtypes._source.sites import Site
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.context import Context
from devtypes._static.domain import objects
from devtypes._static.domain.queries import alternatives, contents, is_none
from devtypes._static.domain.references import Dict, Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Array, Param, UnregisteredAttribute


def left_behind(ctx: Context, attribute: UnregisteredAttribute, made_at: Site, clash: ClashFields) -> LeftBehind:
    """Return the diagnosis for a tensor that a module holds in a plain attribute."""
    diagnosis = LeftBehind(
        site=attribute.site,
        attribute=attribute.name,
        holder=attribute.holder,
        contents="mixed",
        made_at=made_at,
        **clash,
    )
    if (module := _running_owner(ctx, attribute)) is None:
        return diagnosis
    value = module.slots[attribute.name]
    return replace(
        diagnosis,
        contents=_kind_of_contents(value, attribute),
        keys=tuple(value.slots) if type(value) is Dict else (),
        is_set_by_base=any(
            base is not attribute.site.source and base.stores(attribute.name) for base in attribute.bases
        ),
        owner_has_parameters=bool(objects.parameters(module).members),
    )


def check_moved_parameter(checker: Checker, value: Array, node: ast.AST) -> None:
    """Report `self.p = nn.Parameter(...).to(device)`, which stores a plain tensor as soon as the move is a real one."""
    if value.place is not None and syntax.callee_name(syntax.receiver(value.place.site.node)).endswith("Parameter"):
        checker.propose(Candidate(MovedParameter(site=value.place.site, stored_at=checker.ctx.site(node))), node)


def check_optimized(checker: Checker, value: Value, node: ast.AST) -> None:
    """Report a value that is given to an optimizer, if it is a moved copy of a trainable tensor."""
    if type(value) is Array and value.grad == "copy" and value.place is not None:
        checker.propose(Candidate(MovedLeaf(site=value.place.site, use=checker.ctx.site(node))), node)


def _running_owner(ctx: Context, attribute: UnregisteredAttribute) -> Instance | None:
    """Return the module that holds the attribute, if one of its methods is running."""
    for frame in reversed(ctx.frames):
        owner = next(iter(frame.scope.arguments.values()), None)
        is_holder = type(owner) is Instance and owner.is_module and attribute.name in owner.slots
        if type(owner) is Instance and is_holder and owner.sites.get(attribute.name) == attribute.site:
            return owner
    return None


def _kind_of_contents(value: Value, attribute: UnregisteredAttribute) -> Contents:
    if attribute.holder == "tensor":
        tensors = [option for option in alternatives(value) if not is_none(option)]
        if not all(type(tensor) is Array for tensor in tensors):
            return "mixed"
        return "trained tensors" if any(getattr(tensor, "grad", "") for tensor in tensors) else "tensors"
    members = list(contents(value, 1)) if type(value) is not Instance and len([*alternatives(value)]) == 1 else []
    if members and all(getattr(member, "is_module", False) for member in members):
        return "layers"
    return "parameters" if members and all(type(member) is Param for member in members) else "mixed"
