"""Finds the contract of a function: in its own annotations, in the method that it overrides, or in its overloads."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from devtypes._core.tags import ANYWHERE, BATCH_VARIABLES, DeviceTag
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition, last_name
from devtypes._static.domain.values import Class, Function
from devtypes._static.resolve import annotations, classes, hints
from devtypes._static.resolve.hints import ANY, Hint, Tag
from devtypes._static.resolve.resolver import Resolver

_NOT_INHERITED = ("__init__", "__new__", "__post_init__", "__init_subclass__")


@dataclass(frozen=True, slots=True)
class Signature:
    """The hints of a function's parameters and result. That of `*args` or `**kwargs` describes all of them."""

    parameters: dict[str, Hint]
    result: Hint

    @property
    def has_tags(self) -> bool:
        """Whether any parameter or the result is annotated with a device or a framework."""
        stated = (*self.parameters.values(), self.result)
        return any(hint.is_contract or any(part.is_contract for part in hint.call) for hint in stated)


def contract_of(resolver: Resolver, function: Function) -> Signature | None:
    """Return a function's parameter and result annotations, or None if it has no device or framework tag.

    Tags that it inherits from an overridden method count too.
    """
    node = function.node
    if isinstance(node, ast.Lambda) or not (resolver.reads_devtypes or _imports_annotations(resolver, function)):
        return None
    if node not in resolver.memo:
        own = written(resolver, function)
        resolver.memo[node] = own if own.has_tags else _inherited(resolver, function, own)
    found: Signature | None = resolver.memo[node]
    return found


def written(resolver: Resolver, function: Function) -> Signature:
    """Return the signature that a function's own annotations give, with its class's tag for untagged tensors."""
    node, spec = function.node, function.node.args
    tag = annotations.tag_of_tensors(resolver, function.owner)
    bounded = [parameter for parameter in getattr(node, "type_params", ()) if getattr(parameter, "bound", None)]
    bounds = {parameter.name: annotations.read(resolver, parameter.bound, function.scope) for parameter in bounded}

    def read(annotation: ast.expr | None) -> Hint:
        hint = annotations.read(resolver, annotation, function.scope, function.owner)
        hint = hints.filled(hint, bounds) if bounds else hint
        return hint if tag is None else hints.with_tensors_on(hint, tag)

    parameters = {arg.arg: read(arg.annotation) for arg in spec.posonlyargs + spec.args + spec.kwonlyargs}
    for rest in filter(None, (spec.vararg, spec.kwarg)):
        member = read(rest.annotation)
        whole = Hint("sequence" if rest is spec.vararg else "mapping", inner=(member,))
        parameters[rest.arg] = member if member.is_unpacked else whole
    return Signature(parameters, read(getattr(node, "returns", None)))


def _imports_annotations(resolver: Resolver, function: Function) -> bool:
    """Read a function's annotations, and return whether any file read so far uses devtypes.

    They may be aliases from a file that has contracts.
    """
    if function.scope.source is resolver.ctx.source and function.node.args not in resolver.memo:
        resolver.memo[function.node.args] = True
        for parameter in function.node.args.args:
            annotations.read(resolver, parameter.annotation, function.scope, function.owner)
    return resolver.reads_devtypes


def overridden_by(resolver: Resolver, method: Function) -> Iterator[Function]:
    """Yield the methods of base classes that `method` overrides, the nearest first."""
    owner = method.owner
    if owner is None or method.name in _NOT_INHERITED or classes.members(owner).get(method.name) is not method:
        return
    for base in classes.lineage(resolver, owner)[1:]:
        theirs = classes.members(base).get(method.name) if type(base) is Class else None
        if type(theirs) is Function:
            yield theirs


def _overridden(resolver: Resolver, method: Function) -> tuple[Function, Signature] | None:
    """Return the nearest method of a base class that `method` overrides and that has tags, with its signature."""
    for theirs in overridden_by(resolver, method):
        if (signature := written(resolver, theirs)).has_tags:
            return theirs, signature
    return None


def counterparts(method: Function, base: Function) -> dict[str, str]:
    """Map each parameter name of an overriding method to the base method's, matching by name and then by position."""
    ours, theirs = method.node.args, base.node.args
    our_names, their_names = ([arg.arg for arg in spec.posonlyargs + spec.args] for spec in (ours, theirs))
    our_all, their_all = (
        {arg.arg for arg in spec.posonlyargs + spec.args + spec.kwonlyargs} for spec in (ours, theirs)
    )
    renamed = {our: their for our, their in zip(our_names, their_names, strict=False) if their not in our_all}
    variadic = [(ours.vararg, theirs.vararg), (ours.kwarg, theirs.kwarg)]
    same = {name: name for name in our_all & their_all}
    return renamed | same | {our.arg: their.arg for our, their in variadic if our and their and our.arg == their.arg}


def _inherited(resolver: Resolver, method: Function, own: Signature) -> Signature | None:
    if (found := _overridden(resolver, method)) is None:
        return None
    base, theirs = found
    taken = {our: theirs.parameters[their] for our, their in counterparts(method, base).items()}
    parameters = {name: _with_tags_of(hint, taken.get(name, ANY)) for name, hint in own.parameters.items()}
    return Signature(parameters, _with_tags_of(own.result, theirs.result))


def _with_tags_of(own: Hint, inherited: Hint) -> Hint:
    """Return an override's annotation `own` with the device tags of the base method's annotation `inherited`.

    It keeps its own type where the tags allow.
    """
    if not inherited.is_contract:
        return own
    if own.is_tensor and (tags := hints.leaf_tags(inherited)):
        return replace(own, tags=tags)
    return replace(inherited, optional=inherited.optional or own.optional)


def overloads_of(resolver: Resolver, function: Function) -> list[Function]:
    """Return the `@overload` definitions of a function, or none unless one of them has tags."""
    key = ("overloads", function.node)
    if key not in resolver.memo:
        around = function.owner.node.body if function.owner else function.scope.source.bound(function.name)
        named = [node for node in around if isinstance(node, Definition) and node.name == function.name]
        marked = [node for node in named if "overload" in map(last_name, node.decorator_list)]
        found = [Function(node, function.scope, function.owner) for node in marked if function.node in named]
        resolver.memo[key] = found if any(contract_of(resolver, variant) for variant in found) else []
    variants: list[Function] = resolver.memo[key]
    return variants


def lasting_variables(resolver: Resolver, cls: Class) -> dict[str, DeviceTag]:
    """Return the fields of `cls` annotated with a device variable, such as `Device["d"]`, each with its tag.

    Only the variables that stay bound for as long as the object lives count.
    """
    return {
        name: tag
        for name, hint in annotations.fields_of(resolver, cls).items()
        for tag in hints.leaf_tags(hint)
        if isinstance(tag, DeviceTag) and tag.variable not in (None, *BATCH_VARIABLES)
    }


def check(resolver: Resolver, function: Function) -> None:
    """Report a function's device annotations if they constrain nothing, or contradict the method that it overrides."""
    node, own = function.node, written(resolver, function)
    if isinstance(node, ast.Lambda) or function.scope.source is not resolver.ctx.source or not own.has_tags:
        return
    source = function.scope.source
    for tag in _lone_variables(resolver, function, own):
        resolver.complain(
            Site(source, node.returns or node),
            f"{tag!r} is used only here, so it demands nothing; put it on the parameter that the result follows, "
            "or check its spelling",
        )
    if (found := _overridden(resolver, function)) is not None:
        base, theirs = found
        name = f"{base.owner.node.name if base.owner else ''}.{base.name}"
        for where, problem in _contradictions(function, own, base, theirs):
            resolver.complain(Site(source, where), f'this contradicts "{name}", which it overrides: {problem}')


def _variables(hint: Hint, in_container: bool = False) -> Iterator[Tag]:
    """Yield each tag in an annotation that names a device or framework variable, such as `Device["d"]`.

    One in a container comes twice, since it ties the elements to each other.
    """
    holds_several = (
        in_container
        or hint.kind in ("sequence", "mapping")
        or (bool(hint.tags) and hint.kind == "any" and not hint.declares_type)
    )
    for tag in hint.tags:
        if tag.variable is not None:
            yield from [tag, tag] if holds_several else [tag]
    for inner in (*hint.inner, *hint.call):
        yield from _variables(inner, holds_several)
    for inner in hint.fields.values():
        yield from _variables(inner, in_container=True)  # Those are written in the class, for all its uses.


def _lone_variables(resolver: Resolver, function: Function, own: Signature) -> list[Tag]:
    """Return the variable tags, such as `Device["d"]`, that appear only once, in the return annotation.

    They constrain nothing. On a parameter, a lone variable is useful: it says that any device is allowed.
    """
    uses = Counter(_variables(own.result))
    bound = {tag for hint in own.parameters.values() for tag in _variables(hint)}
    if function.owner is not None:
        bound.update(lasting_variables(resolver, function.owner).values())
    has_object = function.owner is not None or next(iter(own.parameters), "") == "self"
    return [
        tag
        for tag, count in uses.items()
        if count == 1 and tag not in bound and not (has_object and tag.variable == "self")
    ]


def _device_tag(hint: Hint) -> DeviceTag | None:
    tags = [tag for tag in hints.leaf_tags(hint) if isinstance(tag, DeviceTag)]
    return tags[0] if len(tags) == 1 else None


def _is_within(narrow: DeviceTag, wide: DeviceTag) -> bool:
    """Return whether each of the fixed devices of `narrow` is one of those of `wide`."""
    return all(any(spec.make_merged_spec(other) == spec for other in wide.specs) for spec in narrow.specs)


def _contradictions(
    method: Function, own: Signature, base: Function, theirs: Signature
) -> Iterator[tuple[ast.AST, str]]:
    """Yield each override annotation that rejects a device its base accepts, or returns one its base rules out."""
    spec, their_names = method.node.args, counterparts(method, base)
    meanings: dict[DeviceTag, DeviceTag] = {DeviceTag("self"): DeviceTag("self")}
    """For each variable of the override, a tag of the base that it stands for."""
    firsts: dict[DeviceTag, str] = {}
    for arg in spec.posonlyargs + spec.args + spec.kwonlyargs:
        ours = _device_tag(own.parameters[arg.arg])
        wanted = _device_tag(theirs.parameters.get(their_names.get(arg.arg, ""), ANY))
        if ours is None or wanted is None or ours == ANYWHERE:
            continue
        if ours.variable is None and (wanted.variable is not None or not _is_within(wanted, ours)):
            yield arg, f'"{arg.arg}" must be {ours!r} here, but is {wanted!r} there'
        elif ours in firsts and (meanings[ours] != wanted or wanted == ANYWHERE):
            yield arg, f'"{arg.arg}" must be with "{firsts[ours]}" here, but need not be there'
        elif ours.variable is not None:
            meanings[ours], firsts[ours] = wanted, firsts.get(ours, arg.arg)
    is_tuple = own.result.kind == theirs.result.kind == "tuple" and len(own.result.inner) == len(theirs.result.inner)
    results = zip(own.result.inner, theirs.result.inner, strict=True) if is_tuple else [(own.result, theirs.result)]
    for ours, wanted in ((_device_tag(our), _device_tag(their)) for our, their in results):
        if (
            ours is not None
            and wanted is not None
            and _breaks_promise(meanings.get(ours, ours), wanted, ours in firsts)
        ):
            yield getattr(method.node, "returns", method.node), f"the result is {ours!r} here, but {wanted!r} there"


def _breaks_promise(given: DeviceTag, promised: DeviceTag, follows_parameter: bool) -> bool:
    """Return whether an override's return tag `given` allows a device that the base's tag `promised` rules out.

    "self" may be the device of any variable.
    """
    if promised.variable is None:
        return promised != ANYWHERE and (given.variable is not None or not _is_within(given, promised))
    if given.variable is None:
        return True
    return follows_parameter and given != promised and "self" not in (given.variable, promised.variable)
