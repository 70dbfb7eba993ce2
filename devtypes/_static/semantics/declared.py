"""Evaluates attributes and calls of a value known only by its annotation: a class, a torch module or a `Callable`."""

import ast

from devtypes._rules import guesses
from devtypes._rules.guesses import Assumption
from devtypes._source.syntax import last_name, parameters
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain.devices import AbstractDevice
from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.references import Bound, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Value
from devtypes._static.domain.values import (
    ARRAY_LIKE,
    Array,
    Class,
    Declared,
    DeviceValue,
    Function,
    Operand,
    Param,
    Symbolic,
)
from devtypes._static.resolve import annotations, classes, signatures
from devtypes._static.resolve.hints import Hint
from devtypes._static.resolve.resolver import Resolver
from devtypes._static.semantics import constraints, contracts, symbols
from devtypes._static.semantics.conforming import Bindings, conforming, refined, with_declared_type
from devtypes._static.semantics.evaluator import Evaluator
from devtypes._static.source import api_names

_KEEPS_INPUT = Assumption(guesses.MODEL_KEEPS_DEVICE, "the module does not move its input")
_STARTS_ON_CPU = Assumption(guesses.NEW_MODULE, "the class that is called leaves a new module on the CPU")


def method(resolver: Resolver, declared: Declared, name: str) -> Function | None:
    """Return the declared class's method `name`, if it has a contract.

    The object may be of a subclass, so only the method's annotations count, and not its body.
    """
    cls = declared.hint.cls
    member = classes.find(resolver, cls, name) if cls is not None and resolver.reads_devtypes else None
    if type(member) is not Function:
        return None
    has_contract = signatures.contract_of(resolver, member) is not None or signatures.overloads_of(resolver, member)
    return member if has_contract else None


def forget_what_it_moves(ev: Evaluator, owner: Symbolic, declared: Declared, name: str) -> None:
    """Forget where an object's tagged fields are, if `name` is a method with no contract that may replace them."""
    cls, fields = declared.hint.cls, declared.hint.fields
    member = classes.find(ev.resolver, cls, name) if cls is not None and ev.resolver.reads_devtypes else None
    if type(member) is not Function or isinstance(node := member.node, ast.Lambda):
        return
    member.scope.source.read_body(node)
    parts = list(ast.walk(node))
    stored = {part.attr for part in parts if type(part) is ast.Attribute and type(part.ctx) is ast.Store}
    sets_any = any(last_name(part) in ("setattr", "__dict__") for part in parts)
    returns_copy = isinstance(last := node.body[-1], ast.Return) and isinstance(last.value, ast.Call)
    moves_whole = sets_any or (api_names.is_move(name) and bool(stored or not returns_copy))
    for changed in fields if moves_whole else stored & fields.keys():
        ev.state.write(owner, ("field", changed), Symbolic(name=changed))
    if moves_whole:
        ev.state.write(owner, "array", owner.array.at(None))


def field(ev: Evaluator, owner: Symbolic, declared: Declared, name: str, node: ast.AST) -> Value | None:
    """Return an attribute as the declared class annotates it, or None if that says nothing of use."""
    cls = declared.hint.cls
    if cls is None or not ev.resolver.reads_devtypes:
        return None
    if name in declared.hint.fields:
        return conforming(ev.ctx, declared.hint.fields[name], declared.bindings, node, rank=1)
    hint = annotations.fields_of(ev.resolver, cls).get(name)
    if hint is None or not (hint.is_contract or hint.declares_type):
        return None
    if not hint.is_contract:
        return with_declared_type(hint, {}, symbols.field(owner, name))
    return conforming(ev.ctx, hint, contracts.of_object(ev, owner, node), node, rank=1)


def call(ev: Evaluator, callee: Symbolic, declared: Declared, arguments: Call) -> Value | None:
    """Check a call of a value with a declared type and return its result, or None if the type says nothing of calls."""
    hint = declared.hint
    if hint.is_class:
        return _new_module(ev, hint.call[-1], arguments)
    if hint.call:
        return _call_callable(ev, callee, declared, arguments)
    is_a_module = annotations.is_module(ev.resolver, hint)
    for name in ("__call__", "forward") if is_a_module else ("__call__",):
        if (found := method(ev.resolver, declared, name)) is not None:
            return ev.call(Bound(found, (callee,)), arguments)
    home = place_of(callee)
    if is_a_module and home is not None and (home.how == "contract" or home.device.kind == "own") and arguments.args:
        if _may_move_input(ev.resolver, hint):
            return unfollowed(ev.ctx, arguments)
        return _call_module(ev, callee, hint, arguments)
    return None


def _may_move_input(resolver: Resolver, module: Hint) -> bool:
    """Return whether the `forward` of a module's declared class moves something that names its first argument."""
    forward = classes.find(resolver, module.cls, "forward") if module.cls else None
    if type(forward) is not Function:
        return False
    forward.scope.source.read_body(forward.node)
    first = parameters(forward.node)[1:2]
    methods = (node for node in ast.walk(forward.node) if type(node) is ast.Attribute and api_names.is_move(node.attr))
    return any(type(node) is ast.Name and node.id in first for move in methods for node in ast.walk(move.value))


def place_lasting_fields(ev: Evaluator, instance: Instance, cls: Class) -> None:
    """Put each field of a synthetic object that is annotated like `Device["d"]` on the symbolic device "d"."""
    if not ev.resolver.reads_devtypes:
        return
    bindings: Bindings = {}
    for name, tag in signatures.lasting_variables(ev.resolver, cls).items():
        home = Array(ev.ctx.place(AbstractDevice("variable", tag.variable or ""), cls.node, "contract"), 1)
        bindings.setdefault(repr(tag), Operand(home, home))
        value = conforming(ev.ctx, annotations.fields_of(ev.resolver, cls)[name], bindings, cls.node, rank=1)
        if type(value) is Symbolic:
            value.name = name
        ev.state.write(instance, name, value)


def _new_module(ev: Evaluator, cls: Hint, arguments: Call) -> Value:
    """Return what a call of a `type[...]` builds. A module is on the default device, unless it is told of another."""
    built = Symbolic()
    built.declared = Declared(cls, {})
    given = [part for value in arguments.values() for part in contents(value, 2)]
    constructor = classes.find(ev.resolver, cls.cls, "__init__") if cls.cls else None
    spec = constructor.node.args if type(constructor) is Function else None
    names = [*arguments.kwargs, *(parameter.arg for parameter in (spec.args + spec.kwonlyargs if spec else ()))]
    may_be_told = any(map(guesses.names_device, names)) or any(map(_may_place, given))
    place = ev.ctx.default_place(arguments.node, "layer")
    if place is not None and annotations.is_module(ev.resolver, cls) and not may_be_told and _STARTS_ON_CPU.guess.is_on:
        built.slots["array"] = Array(place._replace(assumption=_STARTS_ON_CPU), 1)
    unfollowed(ev.ctx, arguments)
    return built


def _may_place(argument: Value) -> bool:
    """Return whether a constructor's argument may bring a device with it."""
    if type(argument) is Symbolic:
        return argument.certainty > ARRAY_LIKE or guesses.names_device(argument.name)
    if type(argument) is Instance:
        return argument.is_module or any(map(guesses.names_device, map(str, argument.slots)))
    return isinstance(argument, (Array, Param, DeviceValue)) or place_of(argument) is not None


def _call_callable(ev: Evaluator, callee: Symbolic, declared: Declared, arguments: Call) -> Value:
    *parameters, result = declared.hint.call
    pairs = enumerate(zip(parameters, arguments.args, strict=False), 1)
    given = [(hint, value, f"argument {position}") for position, (hint, value) in pairs]
    bindings = dict(declared.bindings)
    if not contracts.check_arguments(ev, given, bindings, arguments.node, callee.name or "the callable"):
        return UNKNOWN
    return refined(ev.ctx, result, bindings, UNKNOWN, arguments.node)


def _call_module(ev: Evaluator, module: Symbolic, hint: Hint, arguments: Call) -> Value:
    """Check that the first argument of a call of a device-annotated `nn.Module` is on its device; return the result.

    Later arguments may be indices or lengths.
    """
    home = module.array.place
    assert home is not None
    # Only a layer of torch's own is known not to move what it is given.
    if not ev.rules.lookup(f"{hint.name}.forward"):
        home = home._replace(assumption=_KEEPS_INPUT)
    given = ev.state.present(arguments.args[0])
    operand = constraints.operand(ev.state, given)
    if operand is not None and operand.array.holds != "positions":
        weights = Operand(UNKNOWN, Array(home, 1), label=f'"{module.name}"' if module.name else "the module")
        constraints.constrain(ev.checker, [weights, operand], arguments.node)
    if len(arguments.values()) > 1:
        ev.ctx.note_unknown(arguments.node, "it is not known what the module does with its further arguments")
    result = Symbolic(Array(home, 1))
    result.evidence = ARRAY_LIKE
    return result
