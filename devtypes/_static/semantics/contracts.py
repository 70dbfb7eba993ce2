"""Checks abstract values against their device and framework annotations: arguments, results, locals and attributes."""

import ast
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from devtypes._core import codes
from devtypes._core.tags import ANYWHERE, BATCH_VARIABLES, DeviceTag, FrameworkTag, framework_named
from devtypes._rules import guesses
from devtypes._rules.diagnoses import Refused
from devtypes._rules.guesses import Assumption
from devtypes._rules.phrases import excerpt, framework_name
from devtypes._static.checks import framework_mismatch, mismatch, proofs
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.context import Context, guards, placement
from devtypes._static.domain import objects
from devtypes._static.domain.devices import ANY_INDEX, CHOSEN
from devtypes._static.domain.queries import contents, integer, is_none, is_number, is_tensor, place_of, string
from devtypes._static.domain.references import OPEN, Dict, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Choice, Seq, Value
from devtypes._static.domain.values import NONE, NOWHERE, Array, Class, Function, Operand, Place, Scope, Symbolic
from devtypes._static.resolve import annotations, classes, hints, signatures
from devtypes._static.resolve.hints import Hint, Tag
from devtypes._static.resolve.signatures import Signature
from devtypes._static.semantics import constraints, symbols
from devtypes._static.semantics.conforming import Bindings, conforming, device_for, refined, with_declared_type
from devtypes._static.semantics.evaluator import Evaluator

_Part = tuple[Hint, Value, str]

SELF = repr(DeviceTag("self"))
_SELF_FRAMEWORK = repr(FrameworkTag("self"))

signature = signatures.contract_of


class _Use(NamedTuple):
    """The call, return or assignment at which values are checked against their annotations."""

    node: ast.AST
    callee: str = ""
    """The name of what takes them as arguments. It is empty for a result, a local or an attribute."""


def own_bindings(
    ev: Evaluator, function: Function, arguments: dict[Hashable, Value], node: ast.AST | None = None
) -> Bindings:
    """Return the devices that a method's `self` gives to `Device["self"]` and to its fields' device variables."""
    owner = next(iter(arguments.values()), None)
    is_static = any(
        getattr(decorator, "id", "") == "staticmethod" for decorator in getattr(function.node, "decorator_list", ())
    )
    if function.owner is None or owner is None or function.name == "__init__" or is_static:
        return {}
    return of_object(ev, owner, node or function.node)


def of_object(ev: Evaluator, owner: Value, node: ast.AST, but: str = "") -> Bindings:
    """Return the devices that `owner` gives to the device variables in its annotations, ignoring its field `but`."""
    if type(owner) is Symbolic:
        # What is merely assumed of an untagged argument binds nothing.
        is_stated = owner.array.place is None or owner.array.place.how != "parameter"
        array = _representative(ev, owner, node) if is_stated and owner.declared is not None else None
        if array is not None and array.place is None and _is_declared_module(ev, owner):
            assumption = Assumption(guesses.GPU_ARGUMENT, f'"{owner.name or "the module"}" can be on a GPU')
            array = array.at(ev.ctx.place(CHOSEN, node, "given")._replace(assumption=assumption))
    else:
        array = _representative(ev, owner, node) if type(owner) is Instance else None
    bindings: Bindings = {}
    if array is not None:
        operand = Operand(owner, array, label="the object itself")
        bindings = {key: operand for key, known in ((SELF, array.place), (_SELF_FRAMEWORK, array.framework)) if known}
    if type(owner) is Instance and owner.cls is not None:
        for name, tag in signatures.lasting_variables(ev.resolver, owner.cls).items():
            held = next(iter(contents(owner.slots.get(name, NONE))), NONE)
            if (
                name != but
                and (array := objects.representative_array(ev.state, held)) is not None
                and array.place is not None
            ):
                bindings.setdefault(repr(tag), Operand(held, array, label=f'"self.{name}"'))
    return bindings


def _is_declared_module(ev: Evaluator, value: Symbolic) -> bool:
    cls = value.declared.hint.cls if value.declared else None
    return cls is not None and classes.is_module(ev.resolver, cls)


def _representative(ev: Evaluator, value: Value, node: ast.AST) -> Array | None:
    """Return an array with the device and the framework of `value`, or None if they are unknown.

    An object's own `.device` and `.framework` take precedence.
    """
    array = objects.representative_array(ev.state, value)
    if type(value) is Symbolic and array is not None and value.declared is not None:
        return Array(array.place, 1, framework=value.array.framework if value.array.place else None)
    if (name := framework_named(string(value) or "")) is not None:
        return Array(None, 1, framework=name)
    if type(value) is not Instance or value.cls is None or value.is_module:
        return array
    device, framework = (_declared_by(ev, value, value.cls, name, node) for name in ("device", "framework"))
    place, name = None if device is None else place_of(device), framework_named(string(framework) or "")
    if array is not None:
        has_no_setting = _was_given_only_data(value)
        place = place or (array.place if device is None or has_no_setting else None)
        name = name or (array.framework if framework is None or has_no_setting else None)
    return Array(place, 1, framework=name) if place or name else None


def _was_given_only_data(instance: Instance, depth: int = 4) -> bool:
    """Return whether an object's constructor got only arrays, numbers and other such objects.

    No argument can then have chosen another device or framework than that of the arrays.
    """
    given = (part for argument in instance.built_with for part in contents(argument, 2))
    return all(
        type(part) is Array
        or is_number(part)
        or is_none(part)
        or (type(part) is Instance and depth > 0 and _was_given_only_data(part, depth - 1))
        for part in given
    )


def _declared_by(ev: Evaluator, instance: Instance, cls: Class, name: str, node: ast.AST) -> Value | None:
    """Return an object's `.device` or `.framework`, or None if it has none."""
    member = instance.slots.get(name) or classes.find(ev.resolver, cls, name)
    if type(member) is not Function:
        return None if is_none(member) else member
    if ev.ctx.is_running(member):
        return UNKNOWN
    value = ev.ctx.detached(ev.ctx.scope, lambda: ev.attribute(instance, name, node))
    return None if is_none(value) else value


def check_call(
    ev: Evaluator, function: Function, stated: Signature, arguments: dict[Hashable, Value], call: Call
) -> Bindings | None:
    """Check the arguments of a call against its annotations.

    Return the variables' bindings, or None after a violation.
    """
    bindings = own_bindings(ev, function, arguments, call.node)
    name = function.owner.node.name if function.owner and function.name == "__init__" else function.name
    given = [(hint, arguments[key], key) for key, hint in stated.parameters.items()]
    return bindings if check_arguments(ev, given, bindings, call.node, name) else None


def covers(stated: Signature, arguments: dict[Hashable, Value], is_method: bool) -> bool:
    """Return whether every argument known to hold a tensor goes to a parameter with a device or framework tag."""
    untagged = [name for name, hint in list(stated.parameters.items())[is_method:] if not hint.is_contract]
    held = (part for name in untagged for part in contents(arguments[name]))
    return not any(is_tensor(part) or (type(part) is Symbolic and part.array.place is not None) for part in held)


def check_arguments(ev: Evaluator, given: list[_Part], bindings: Bindings, node: ast.AST, callee: str) -> bool:
    """Check values, each with its hint and its name, and return whether all of them fit. `bindings` is added to."""
    return _check(ev, given, bindings, _Use(node, callee))


def check_result(ev: Evaluator, scope: Scope, value: Value, node: ast.AST) -> None:
    """Check a returned value against the device annotation on the result of the function being analysed."""
    stated = scope.function and signature(ev.resolver, scope.function)
    if stated and not ev.ctx.frames[-1].yielded:
        _check(ev, [(stated.result, value, "")], dict(scope.bindings), _Use(node))


def check_yielded(ev: Evaluator, scope: Scope, values: Sequence[Value], node: ast.AST) -> None:
    """Check yielded values against the device annotation on the result of the generator being analysed."""
    stated = scope.function and signature(ev.resolver, scope.function)
    if stated and stated.result.kind == "sequence":
        _check(ev, [(stated.result.inner[0], value, "[...]") for value in values], dict(scope.bindings), _Use(node))


def _bindings_here(ev: Evaluator) -> Bindings:
    scope = ev.ctx.scope
    if scope.function is not None and SELF not in scope.bindings:
        scope.bindings |= own_bindings(ev, scope.function, scope.arguments) | scope.bindings
    return scope.bindings


def annotated_assignment(ev: Evaluator, node: ast.AnnAssign, value: Value) -> Value:
    """Check the value in `target: hint = value`, and return what the target then holds."""
    if not ev.resolver.reads_devtypes:
        return value
    hint = annotations.read(ev.resolver, node.annotation, ev.ctx.scope)
    if not hint.is_contract:
        return refined(ev.ctx, hint, ev.ctx.scope.bindings, value, node)
    bindings, label = _bindings_here(ev), excerpt(ev.ctx.site(node.target))
    kept = _check(ev, [(hint, value, label)], bindings, _Use(node.value or node))
    return refined(ev.ctx, hint, bindings, value if kept else UNKNOWN, node)


def cast(ev: Evaluator, written: ast.expr, value: Value) -> Value:
    """Return the value of `typing.cast(written, value)`. As for types, a cast is believed and not checked."""
    if not ev.resolver.reads_devtypes:
        return value
    hint = annotations.read(ev.resolver, written, ev.ctx.scope)
    if hint.is_contract:
        ev.ctx.note_guess(written, "a cast is believed")
    is_container = hint.is_contract and isinstance(value, (Seq, Dict))
    return refined(
        ev.ctx, hint, _bindings_here(ev) if hint.is_contract else {}, UNKNOWN if is_container else value, written
    )


def check_attribute(ev: Evaluator, instance: Instance, cls: Class, name: str, value: Value, node: ast.AST) -> Value:
    """Check a value that is assigned to an attribute, and return what the attribute then holds."""
    hint = annotations.fields_of(ev.resolver, cls).get(name) if ev.resolver.reads_devtypes else None
    if hint is None:
        return value
    bindings: Bindings = {}
    is_own = instance is next(iter(ev.ctx.scope.arguments.values()), None)
    if hint.is_contract and is_own and annotations.is_module(ev.resolver, hint):
        ev.ctx.note_guess(node, "a module may be moved after it is assigned")  # `kept_modules` checks it later.
        return _as_declared(ev, hint, value)
    if hint.is_contract:
        bindings = {} if ev.ctx.constructing else of_object(ev, instance, node, but=name)
        per_call = {repr(DeviceTag(variable)) for variable in BATCH_VARIABLES}
        if is_own:
            bindings |= {key: bound for key, bound in ev.ctx.scope.bindings.items() if key not in per_call}
        _check(ev, [(hint, value, f"self.{name}")], bindings, _Use(node))
        return value
    return refined(ev.ctx, hint, bindings, value, node)


def _as_declared(ev: Evaluator, hint: Hint, value: Value) -> Value:
    """Return a value with the class that `hint` declares, on each path on which it is not known more exactly."""
    if type(value) is Choice:
        then, otherwise = (_as_declared(ev, hint, side) for side in (value.then, value.otherwise))
        return Choice(value.test, then, otherwise, value.size)
    if type(value) is Symbolic and value.declared is not None and hint.cls is not None:
        is_wider = value.declared.hint.cls in (None, *classes.lineage(ev.resolver, hint.cls))
        value.declared = None if is_wider else value.declared
    return with_declared_type(hint, {}, value)


def declared_attribute(ev: Evaluator, instance: Instance, cls: Class, name: str) -> Value | None:
    """Return the value of an attribute that unseen code has set, if its annotation has a tag or names a class."""
    hint = annotations.fields_of(ev.resolver, cls).get(name) if ev.resolver.reads_devtypes else None
    if hint is None or not (hint.is_contract or hint.declares_type):
        return None
    if not hint.is_contract:
        return refined(ev.ctx, hint, {}, Symbolic(name=name), cls.node)
    return ev.ctx.within(cls.scope, lambda: conforming(ev.ctx, hint, of_object(ev, instance, cls.node), cls.node, 1))


def check_fields(ev: Evaluator, instance: Instance, call: Call) -> None:
    """Check the fields of a new dataclass or named tuple against their device annotations.

    A device variable means one device across all the fields.
    """
    if instance.cls is not None and ev.resolver.reads_devtypes:
        fields = annotations.fields_of(ev.resolver, instance.cls)
        given = [(hint, instance.slots[name], name) for name, hint in fields.items() if name in instance.slots]
        _check(ev, given, {}, _Use(call.node, instance.cls.node.name))


def _parts(ev: Evaluator, hint: Hint, value: Value, label: str, node: ast.AST) -> Iterator[_Part]:
    """Yield each tagged part of `hint`, with the part of `value` that it applies to and that part's label."""
    value = ev.state.present(value)
    if ev.ctx.attempt is not None and not is_none(value) and _has_unchecked_callable(hint, value):
        ev.ctx.note_unknown(node, f"{_name(label)} is not compared with the tags of its Callable")
    if is_none(value) or not hint.is_contract:
        return
    if hint.has_own_variables:
        hint = hints.localized(hint, label or "the result")
    if hint.kind == "union" and not hint.tags and type(value) is not Choice:
        yield from _parts_of_union(ev, hint, value, label, node)
    elif type(value) is Choice or (hint.tags and not isinstance(value, (Seq, Dict))):
        yield hint, value, label
    elif members := list(_members(ev, hint, value, node)):
        for inner, item, suffix in members:
            yield from _parts(ev, inner, item, label + suffix, node)
    elif value is UNKNOWN or type(value) is Symbolic or (type(value) is Seq and not value.items.exact):
        ev.ctx.note_unknown(node, f"it is not known what {_name(label)} holds")


def _has_unchecked_callable(hint: Hint, value: Value) -> bool:
    """Return whether `hint` has a `Callable` with tags, and `value` was not declared with the same."""
    is_passed_on = type(value) is Symbolic and value.declared is not None and value.declared.hint.call == hint.call
    return not is_passed_on and any(part.call and not part.is_class for part in hints.parts(hint))


def _parts_of_union(ev: Evaluator, hint: Hint, value: Value, label: str, node: ast.AST) -> Iterator[_Part]:
    """Yield the tagged parts of those arms of a union whose type `value` may have."""
    arms = [arm for arm in hint.inner if _may_fit(arm, value)]
    if len(arms) == 1:
        yield from _parts(ev, arms[0], value, label, node)
    elif arms and all(arm.tags for arm in arms):
        yield replace(hint, inner=tuple(arms)), value, label
    elif type(value) is not Symbolic or len(arms) < len(hint.inner):
        ev.ctx.note_unknown(node, f"it is not known which type of its union {_name(label)} has")
    else:
        yield from _parts(ev, next(arm for arm in arms if arm.is_contract), UNKNOWN, label, node)


def _may_fit(hint: Hint, value: Value) -> bool:
    """Return whether a value may be of the type of `hint`, whatever its device."""
    if hint.kind in ("any", "parameter", "recursion", "union"):
        return True
    if type(value) is Array:
        return hint.kind == "array" and (None in (hint.framework, value.framework) or hint.framework == value.framework)
    if type(value) is Seq or type(value) is Dict:
        return hint.kind in (("sequence", "tuple") if type(value) is Seq else ("mapping", "record"))
    if is_number(value):
        return hint.kind in ("number", "device")
    return hint.kind == "array" and hint.framework in (None, "torch") if is_tensor(value) else True


def may_take(hint: Hint, value: Value) -> bool:
    """Return whether an argument may be of the type of a parameter, which is how an overload is chosen."""
    if is_none(value):
        return hint.optional or hint.kind in ("any", "none", "parameter")
    return any(_may_fit(arm, value) for arm in (hint.inner if hint.kind == "union" else (hint,)))


def _members(ev: Evaluator, hint: Hint, value: Value, node: ast.AST) -> Iterator[_Part]:
    """Yield the hint, the value and the label's suffix for each element or field of a container."""
    if hint.tags:
        yield from ((hint, item, "[...]") for item in contents(value))
    elif hint.cls is not None and (type(value) is Instance or (type(value) is Symbolic and value.declared is not None)):
        for name, field in hint.fields.items():
            held = value.slots.get(name, NONE) if type(value) is Instance else ev.attribute(value, name, node)
            yield field, held, f".{name}"
    elif type(value) is Seq and hint.inner:
        yield from _elements(hint, value)
    elif type(value) is Dict:
        for key, item in value.slots.items():
            inner = hint.inner[0] if hint.inner else hint.fields.get(str(key))
            if inner is not None:
                yield inner, UNKNOWN if key == OPEN else item, "[...]" if isinstance(key, tuple) else f"[{key!r}]"
    elif type(value) is Symbolic and hint.inner and hint.kind != "tuple":
        yield hint.inner[0], symbols.item(value, None), "[...]"


def _elements(hint: Hint, sequence: Seq) -> Iterator[_Part]:
    items = sequence.items
    if hint.kind == "tuple" and not items.exact:
        return  # which member has which hint is not known
    for position, item in enumerate(items.values):
        inner = hint.inner[position] if hint.kind == "tuple" and position < len(hint.inner) else hint.inner[0]
        yield inner, item, f"[{position}]" if items.exact else "[...]"


def _name(label: str) -> str:
    return f'"{label}"' if label[:1].isidentifier() else f"the result{label}"


def _check(ev: Evaluator, given: list[_Part], bindings: Bindings, use: _Use) -> bool:
    """Check values against their hints, and return whether none was reported."""
    reported = len(ev.evidence.candidates)
    parts = [part for hint, value, label in given for part in _parts(ev, hint, value, label, use.node)]
    # What can be one of several things binds no variable until the rest have.
    for hint, value, label in sorted(parts, key=lambda part: type(part[1]) is Choice or part[0].kind == "union"):
        if type(value) is Choice:

            def check_side(side: Value, hint: Hint = hint, label: str = label) -> Value:
                _check(ev, [(hint, side, label)], dict(bindings), use)
                return UNKNOWN

            ev.ctx.spread(value, check_side)
        elif hint.tags:
            _check_value(ev, hint, value, label, bindings, use)
        elif not any(_fits_quietly(ev, arm, value, bindings, use) for arm in hint.inner):
            _check_value(ev, hint.inner[0], value, label, bindings, use)
        else:
            ev.ctx.note_guess(use.node, f"{_name(label)} is taken to fit one of the types of its union")
    return len(ev.evidence.candidates) == reported


def _fits_quietly(ev: Evaluator, hint: Hint, value: Value, bindings: Bindings, use: _Use) -> bool:
    return ev.ctx.detached(ev.ctx.scope, lambda: _check_value(ev, hint, value, "", dict(bindings), use))


def _check_value(ev: Evaluator, hint: Hint, value: Value, label: str, bindings: Bindings, use: _Use) -> bool:
    """Check one value that is no container against the tags of `hint`, and return whether it fits."""
    array = _representative(ev, value, use.node)
    if hint.kind == "device" and integer(value) is not None:
        array = Array(placement.indexed(ev.ctx, value, use.node), 1, framework=None)
    if array is None and (value is UNKNOWN or type(value) is Instance):
        array = replace(NOWHERE, framework=None)
    if array is None or (hint.or_scalar and array.rank == 0):
        return True
    operand = Operand(value, array, label=_name(label))
    is_torch = hint.framework == "torch" and hint.kind == "array"
    tags = [*([FrameworkTag(names=("torch",))] if is_torch else []), *(tag for tag in hint.tags if tag != ANYWHERE)]
    # A wrong framework is the deeper fault, so it is looked for first.
    return all(
        _meets(ev.checker, tag, operand, bindings, use)
        for tag in sorted(tags, key=lambda tag: isinstance(tag, DeviceTag))
    )


def _meets(checker: Checker, tag: Tag, operand: Operand, bindings: Bindings, use: _Use) -> bool:
    name = f'{operand.label} of "{use.callee}"' if use.callee else operand.label
    if isinstance(tag, FrameworkTag):
        return _meets_framework(checker, tag, operand, bindings, use.node, name)
    ctx, place = checker.ctx, operand.array.place
    if place is None:
        proofs.is_known(ctx, operand, use.node)
        return True
    if place.assumption is not None and (not use.callee or place.assumption.guess is guesses.MODEL_KEEPS_DEVICE):
        # The annotation beats the guess. It still binds a variable that nothing surer binds.
        proofs.is_known(ctx, operand, use.node)
        if tag.variable:
            bindings.setdefault(repr(tag), operand)
        return True
    if tag.variable:
        first = bindings.setdefault(repr(tag), operand)
        if (
            (home := first.array.place) is not None
            and home.assumption
            and home.assumption.guess is guesses.MODEL_KEEPS_DEVICE
        ):
            first = bindings[repr(tag)] = operand
        proofs.note_pair(ctx, first, operand, use.node)
        return _was_moved(checker, tag, first, operand, use) and _same_device(checker, first, operand, use.node, name)
    return _meets_fixed_device(checker, tag, operand, place, use, name)


def _meets_fixed_device(checker: Checker, tag: DeviceTag, operand: Operand, place: Place, use: _Use, name: str) -> bool:
    """Return whether an operand at `place` may be on one of the devices that `tag` lists, and report it if not."""
    ctx = checker.ctx
    demanded = [ctx.place(device, use.node, "contract") for spec in tag.specs if (device := device_for(spec))]
    if len(demanded) < len(tag.specs):
        ctx.note_unknown(use.node, f"only a run can judge {tag!r}")
        return True
    if not any(_is_exactly(place, home) for home in demanded):
        ctx.note_guess(use.node, f"{name} is taken to be {tag!r}")
    annotation = Operand(UNKNOWN, Array(demanded[0]), label="the annotation")
    if place.how == "parameter" and not (place.device.kind == "own" and ctx.own_is_declared):
        return _was_moved(checker, tag, annotation, operand, use)
    if any(_satisfies(ctx, place, home) for home in demanded):
        return True
    violation = f"{name} is on {place.device}, but must be on {' or '.join(str(home.device) for home in demanded)}"
    mismatch.report(checker, annotation, operand, use.node, violation)
    return False


def _was_moved(checker: Checker, tag: DeviceTag, wanted: Operand, result: Operand, use: _Use) -> bool:
    """Report a result left on an untagged parameter's device despite its return annotation; return False if so."""
    place, home, ctx = result.array.place, wanted.array.place, checker.ctx
    if not isinstance(use.node, ast.Return) or place is None or home is None or ctx.attempt is None:
        return True
    if home.how != "contract" and home.device.kind != "own":
        return True
    if place.how != "parameter" or place.root is None or not is_tensor(result.value):
        return True
    if ctx.scope.function is None or place.root not in ast.walk(ctx.scope.function.node.args):
        return True  # What the constructor was given is the object's own.
    if place.root in ctx.attempt.combined or any(test.about_device for test in ctx.state.tests):
        return True
    if guards.known_to_agree(ctx.state, place.device, home.device) or isinstance(guards.on_cpu(ctx.state, place), bool):
        return True
    name = place.root.arg
    reason = f'{result.label} is wherever "{name}" is, but must be {tag!r}'
    advice = f'move it, or give "{name}" that tag too'
    diagnosis = Refused(site=ctx.site(use.node), code=codes.MISMATCH, reason=reason, operator_advice=advice)
    checker.propose(Candidate(diagnosis), use.node)
    return False


def _meets_framework(
    checker: Checker, tag: FrameworkTag, operand: Operand, bindings: Bindings, node: ast.AST, name: str
) -> bool:
    framework = operand.array.framework
    if framework is None:
        if tag.names != ("torch",):
            checker.ctx.note_unknown(node, f"the framework of {name} is not known")
        return True
    if tag.variable:
        return _same_framework(checker, bindings.setdefault(repr(tag), operand), operand, node, name)
    if framework not in tag.names:
        other = Operand(UNKNOWN, Array(None, framework=tag.names[0]))
        wanted = " or ".join(map(framework_name, tag.names))
        framework_mismatch.report(
            checker, operand, other, node, f"{name} is from {framework_name(framework)}, but must be from {wanted}"
        )
    return framework in tag.names


def _is_exactly(place: Place, demanded: Place) -> bool:
    found, wanted = place.device, demanded.device
    return found[:2] == wanted[:2] and wanted.ordinal in (found.ordinal, ANY_INDEX)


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
