"""Checks abstract values against their device and framework annotations: arguments, results, locals and attributes."""

import ast
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from devtypes._core.spec import DeviceSpec
from devtypes._core.tags import DeviceTag, FrameworkTag
from devtypes._rules.phrases import excerpt, framework_name
from devtypes._source.syntax import Definition
from devtypes._static.checks import framework_mismatch, mismatch
from devtypes._static.checks.checker import Checker
from devtypes._static.context import Context, guards
from devtypes._static.domain import objects
from devtypes._static.domain.devices import ANY_INDEX, CPU, AbstractDevice
from devtypes._static.domain.queries import contents, is_none
from devtypes._static.domain.references import CONTENTS, OPEN, Alias, Dict, Instance
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import UNKNOWN, Call, Choice, Seq, Test, Value, tick
from devtypes._static.domain.values import NONE, Array, Class, DeviceValue, Function, Operand, Place, Scope, Symbolic
from devtypes._static.resolve import annotations, classes
from devtypes._static.resolve.annotations import Hint
from devtypes._static.resolve.resolver import Resolver
from devtypes._static.semantics import constraints, symbols
from devtypes._static.semantics.evaluator import Evaluator

Bindings = dict[str, Operand]
"""The first value seen for each variable, under the `repr` of its tag."""
_Part = tuple[Hint, Value, str]

SELF = repr(DeviceTag("self"))
_SELF_FRAMEWORK = repr(FrameworkTag("self"))


@dataclass(frozen=True, slots=True)
class Signature:
    parameters: dict[str, Hint]
    result: Hint


def signature(resolver: Resolver, function: Function) -> Signature | None:
    """Return the parsed annotations of a function, or None if none of them has a device or framework tag."""
    node = function.node
    if isinstance(node, ast.Lambda) or not (resolver.reads_devtypes or _imports_annotations(resolver, function)):
        return None
    if node not in resolver.memo:
        spec, scope = node.args, function.scope
        hints = {
            p.arg: annotations.read(resolver, p.annotation, scope)
            for p in spec.posonlyargs + spec.args + spec.kwonlyargs
        }
        for rest in filter(None, (spec.vararg, spec.kwarg)):
            member = annotations.read(resolver, rest.annotation, scope)
            whole = Hint("sequence" if rest is spec.vararg else "mapping", inner=(member,))
            hints[rest.arg] = member if member.is_unpacked else whole
        found = Signature(hints, annotations.read(resolver, node.returns, scope))
        resolver.memo[node] = found if any(hint.is_contract for hint in (*hints.values(), found.result)) else None
    result: Signature | None = resolver.memo[node]
    return result


def _imports_annotations(resolver: Resolver, function: Function) -> bool:
    """Read a function's annotations, and return whether any file read so far uses devtypes.

    They may be aliases from a file that has contracts.
    """
    if function.scope.source is resolver.ctx.source and isinstance(function.node, Definition):
        for parameter in function.node.args.args:
            annotations.read(resolver, parameter.annotation, function.scope)
    return resolver.reads_devtypes


def device_for(spec: DeviceSpec) -> AbstractDevice | None:
    if spec.torch_type is None:
        return None
    if spec.torch_type == "cpu":
        return CPU._replace(ordinal=spec.device_index)
    return AbstractDevice("fixed", spec.torch_type, ANY_INDEX if spec.device_index is None else spec.device_index)


def own_bindings(state: State, function: Function, arguments: dict[Hashable, Value]) -> Bindings:
    """Return the bindings of `Device["self"]` and `Framework["self"]` in a call of `function`."""
    owner = next(iter(arguments.values()), None)
    if function.owner is None or type(owner) is not Instance or function.name == "__init__":
        return {}
    return _of_owner(state, owner)


def _of_owner(state: State, owner: Instance) -> Bindings:
    array = objects.representative_array(state, owner)
    if array is None:
        return {}
    operand = Operand(owner, array, label="the object itself")
    return {key: operand for key, known in ((SELF, array.place), (_SELF_FRAMEWORK, array.framework)) if known}


def check_call(
    checker: Checker, function: Function, hints: Signature, arguments: dict[Hashable, Value], call: Call
) -> Bindings | None:
    """Check the arguments of a call against its annotations.

    Return the variables' bindings, or None after a violation.
    """
    bindings = own_bindings(checker.state, function, arguments)
    name = function.owner.node.name if function.owner and function.name == "__init__" else function.name
    parts = [
        part for key, hint in hints.parameters.items() for part in _parts(checker.state, hint, arguments[key], key)
    ]
    return bindings if _check(checker, parts, bindings, call.node, f' of "{name}"') else None


def check_result(ev: Evaluator, scope: Scope, value: Value, node: ast.AST) -> None:
    hints = scope.function and signature(ev.resolver, scope.function)
    if hints and not ev.ctx.frames[-1].yielded:
        _check(ev.checker, list(_parts(ev.state, hints.result, value, "")), dict(scope.bindings), node, "")


def check_yielded(ev: Evaluator, scope: Scope, values: Sequence[Value], node: ast.AST) -> None:
    hints = scope.function and signature(ev.resolver, scope.function)
    if hints and hints.result.kind == "sequence":
        parts = [part for value in values for part in _parts(ev.state, hints.result.inner[0], value, "[...]")]
        _check(ev.checker, parts, dict(scope.bindings), node, "")


def annotated_assignment(ev: Evaluator, node: ast.AnnAssign, value: Value) -> Value:
    """Check the value in `target: hint = value`, and return what the target then holds."""
    if not ev.resolver.reads_devtypes:
        return value
    hint = annotations.read(ev.resolver, node.annotation, ev.ctx.scope)
    if not hint.is_contract:
        return value
    bindings = ev.ctx.scope.bindings
    if ev.ctx.scope.function is not None and SELF not in bindings:
        bindings |= own_bindings(ev.state, ev.ctx.scope.function, ev.ctx.scope.arguments)
    kept = _check(
        ev.checker,
        list(_parts(ev.state, hint, value, excerpt(ev.ctx.site(node.target)))),
        bindings,
        node.value or node,
        "",
    )
    return _refined(ev.ctx, hint, bindings, value if kept else UNKNOWN, node)


def _declared(resolver: Resolver, cls: Class, name: str) -> Hint | None:
    if not resolver.reads_devtypes:
        return None
    key = ("declared", cls)
    if key not in resolver.memo:
        hints = {
            field: annotations.read(resolver, line.annotation, base.scope)
            for base, line, field in classes.fields(resolver, cls)
        }
        resolver.memo[key] = {field: hint for field, hint in hints.items() if hint.is_contract}
    hint: Hint | None = resolver.memo[key].get(name)
    return hint


def check_attribute(ev: Evaluator, instance: Instance, cls: Class, name: str, value: Value, node: ast.AST) -> None:
    if (hint := _declared(ev.resolver, cls, name)) is not None:
        bindings = {} if ev.ctx.constructing else _of_owner(ev.state, instance)
        _check(ev.checker, list(_parts(ev.state, hint, value, f"self.{name}")), bindings, node, "")


def declared_attribute(resolver: Resolver, instance: Instance, cls: Class, name: str) -> Value | None:
    """Return the value of an attribute that unseen code has set, as its annotation describes it, or None if it has no
    tag.
    """
    hint = _declared(resolver, cls, name)
    if hint is None:
        return None
    return resolver.ctx.within(
        cls.scope, lambda: conforming(resolver.ctx, hint, _of_owner(resolver.state, instance), cls.node)
    )


def check_fields(ev: Evaluator, instance: Instance, fields: dict[str, Alias], call: Call) -> None:
    """Check the fields of a new dataclass or named tuple against their annotations, which share their variables."""
    if instance.cls is not None and ev.resolver.reads_devtypes:
        hints = {name: annotations.read(ev.resolver, written.node, written.scope) for name, written in fields.items()}
        parts = [part for name, hint in hints.items() for part in _parts(ev.state, hint, instance.slots[name], name)]
        _check(ev.checker, parts, {}, call.node, f' of "{instance.cls.node.name}"')


def _parts(state: State, hint: Hint, value: Value, label: str) -> Iterator[_Part]:
    """Yield each tagged part of `hint`, with the part of `value` that it applies to and that part's label."""
    value = state.present(value)
    if is_none(value) or not hint.is_contract:
        return
    if hint.tags and not isinstance(value, (Seq, Dict)):
        yield hint, value, label
        return
    for inner, item, suffix in _members(hint, value):
        yield from _parts(state, inner, item, label + suffix)


def _members(hint: Hint, value: Value) -> Iterator[_Part]:
    """Yield the hint, the value and the label's suffix for each element or field of a container."""
    if hint.tags:
        yield from ((hint, item, "[...]") for item in contents(value))
    elif type(value) is Instance and hint.cls is not None:
        for name, field in hint.fields.items():
            yield field, value.slots.get(name, NONE), f".{name}"
    elif type(value) is Seq and hint.inner:
        yield from _elements(hint, value)
    elif type(value) is Dict:
        for key, item in value.slots.items():
            inner = hint.inner[0] if hint.inner else hint.fields.get(str(key))
            if inner is not None and key != OPEN:
                yield inner, item, "[...]" if isinstance(key, tuple) else f"[{key!r}]"
    elif type(value) is Symbolic and hint.inner and hint.kind != "tuple":
        yield hint.inner[0], symbols.item(value, None), "[...]"


def _elements(hint: Hint, sequence: Seq) -> Iterator[_Part]:
    items = sequence.items
    if hint.kind == "tuple" and not items.exact:
        return  # which member has which hint is not known
    for position, item in enumerate(items.values):
        inner = hint.inner[position] if hint.kind == "tuple" and position < len(hint.inner) else hint.inner[0]
        yield inner, item, f"[{position}]" if items.exact else "[...]"


def _check(checker: Checker, parts: list[_Part], bindings: Bindings, node: ast.AST, owner: str) -> bool:
    reported = len(checker.evidence.candidates)

    def check(hint: Hint, value: Value, label: str, bindings: Bindings) -> Value:
        if type(value) is Choice:
            return checker.ctx.spread(value, lambda side: check(hint, side, label, dict(bindings)))
        array = objects.representative_array(checker.state, value)
        if array is not None and not (hint.or_scalar and array.rank == 0):
            name = f'"{label}"' if label[:1].isidentifier() else f"the result{label}"
            operand = Operand(value, array, label=name)
            tags = [*([FrameworkTag(names=("torch",))] if hint.framework == "torch" else []), *hint.tags]
            # A wrong framework is the deeper fault, so it is looked for first.
            for tag in sorted(tags, key=lambda tag: isinstance(tag, DeviceTag)):
                if not _meets(checker, tag, operand, bindings, node, name + owner):
                    break
        return UNKNOWN

    for part in sorted(parts, key=lambda part: type(part[1]) is Choice):
        check(*part, bindings)
    return len(checker.evidence.candidates) == reported


def _meets(
    checker: Checker, tag: annotations.Tag, operand: Operand, bindings: Bindings, node: ast.AST, name: str
) -> bool:
    place, framework = operand.array.place, operand.array.framework
    if isinstance(tag, FrameworkTag):
        if framework is None:
            return True
        other = bindings.setdefault(repr(tag), operand) if tag.variable else None
        if other is None and framework not in tag.names:
            other = Operand(UNKNOWN, Array(None, framework=tag.names[0]))
            wanted = " or ".join(map(framework_name, tag.names))
            violation = f"{name} is from {framework_name(framework)}, but must be from {wanted}"
            framework_mismatch.report(checker, operand, other, node, violation)
            return False
        return other is None or _same_framework(checker, other, operand, node, name)
    if place is None:
        return True
    if tag.variable:
        return _same_device(checker, bindings.setdefault(repr(tag), operand), operand, node, name)
    demanded = [checker.ctx.place(device, node, "contract") for spec in tag.specs if (device := device_for(spec))]
    if (
        len(demanded) < len(tag.specs)
        or place.how == "parameter"
        or any(_satisfies(checker.ctx, place, d) for d in demanded)
    ):
        return True
    violation = f"{name} is on {place.device}, but must be on {' or '.join(str(home.device) for home in demanded)}"
    mismatch.report(checker, Operand(UNKNOWN, Array(demanded[0]), label="the annotation"), operand, node, violation)
    return False


def _satisfies(ctx: Context, place: Place, demanded: Place) -> bool:
    if demanded.device.ordinal == ANY_INDEX and place.device.is_free and guards.on_cpu(ctx.state, place) is False:
        return True
    if demanded.device.kind == "fixed" and (place.device.kind == "auto" or place.device.is_free):
        return place.device.kind != "variable"
    return not constraints.may_conflict(ctx, place, demanded)


def _same_framework(checker: Checker, first: Operand, operand: Operand, node: ast.AST, name: str) -> bool:
    wanted, given = first.array.framework, operand.array.framework
    if wanted is None or given is None or wanted == given:
        return True
    words = f"is from {framework_name(given)}, but {first.label} is from {framework_name(wanted)}"
    framework_mismatch.report(checker, first, operand, node, f"{name} {words}")
    return False


def _same_device(checker: Checker, first: Operand, operand: Operand, node: ast.AST, name: str) -> bool:
    home, place = first.array.place, operand.array.place
    if home is None or place is None or not constraints.may_conflict(checker.ctx, home, place):
        return True
    violation = f"{name} is on {place.device}, but must be with {first.label}, on {home.device}"
    mismatch.report(checker, first, operand, node, violation)
    return False


def check_agreement(checker: Checker, first: Operand, second: Operand, node: ast.AST) -> None:
    """Report two objects unless they have the same framework and the same device."""
    if _same_framework(checker, first, second, node, second.label):
        _same_device(checker, first, second, node, second.label)


def promised(ctx: Context, hints: Signature, bindings: Bindings, result: Value, node: ast.AST) -> Value:
    """Return the result of a call, with the devices that its return annotation promises."""
    return _refined(ctx, hints.result, bindings, result, node) if hints.result.is_contract else result


def _refined(ctx: Context, hint: Hint, bindings: Bindings, value: Value, node: ast.AST) -> Value:
    """Return `value` on the devices that `hint` gives it."""
    if type(value) is Instance or is_none(value):
        return value
    if type(value) is Seq and hint.kind == "tuple" and value.items.exact and len(hint.inner) == len(value.items.values):
        pairs = zip(hint.inner, value.items.values, strict=True)
        return Seq(tuple(_refined(ctx, inner, bindings, item, node) for inner, item in pairs), kind=value.kind)
    if not hint.is_contract or isinstance(value, (Seq, Dict)):
        return value
    stated = conforming(ctx, hint, bindings, node)
    if type(value) is Array and type(known := ctx.state.present(stated)) is Array:
        keeps = known.place is None or (
            value.place is not None and not constraints.may_conflict(ctx, value.place, known.place)
        )
        return value if keeps else value.at(known.place)
    return stated


def conforming(ctx: Context, hint: Hint, bindings: Bindings, node: ast.AST, rank: int = 0) -> Value:
    """Return an abstract value of which nothing is known except that it meets `hint`."""
    value: Value = UNKNOWN
    if hint.tags and not hint.or_scalar:
        place, framework = _stated(ctx, hint, bindings, node)
        array = Array(place, rank, framework=framework)
        value = array if hint.kind == "array" else DeviceValue(place) if hint.kind == "device" else Symbolic(array)
    elif hint.kind in ("sequence", "tuple"):
        value = Seq(
            tuple(conforming(ctx, inner, bindings, node, rank) for inner in hint.inner), hint.kind == "tuple", hint.kind
        )
    elif hint.kind == "mapping":
        value = Dict({("key", ""): conforming(ctx, hint.inner[0], bindings, node, rank)})
    elif hint.kind == "record":
        fields = {name: conforming(ctx, inner, bindings, node, rank) for name, inner in hint.fields.items()}
        value = Dict.of(fields, is_open=True) if hint.cls is None else _record(hint.cls, fields)
    return Choice(Test(tick()), value, NONE) if hint.optional else value


def _record(cls: Class, fields: dict[str, Value]) -> Instance:
    record = Instance(cls)
    record.slots.update((name, Symbolic(name=name) if value is UNKNOWN else value) for name, value in fields.items())
    record.slots[CONTENTS] = Seq(tuple(record.slots.values()), kind="tuple")
    return record


def _stated(ctx: Context, hint: Hint, bindings: Bindings, node: ast.AST) -> tuple[Place | None, str | None]:
    place, framework = None, hint.framework
    for tag in hint.tags:
        bound = bindings.get(repr(tag))
        if isinstance(tag, FrameworkTag):
            framework = framework or (bound.array.framework if bound else tag.names[0] if len(tag.names) == 1 else None)
        elif len(tag.specs) == 1 and (device := device_for(tag.specs[0])):
            place = ctx.place(device, node, "contract")
        elif bound is not None and place is None:
            place = bound.array.place
    return place, framework
