"""Evaluates a call of any kind of abstract value: a function, a method, a class, an object or a library name."""

from devtypes._source.syntax import callee_name
from devtypes._static.context import placement
from devtypes._static.context.escapes import escape, unfollowed
from devtypes._static.domain.queries import alternatives, place_of
from devtypes._static.domain.references import PENDING, Alias, Bound, External, Instance, Method
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import UNKNOWN, Call, Choice, Test, Value
from devtypes._static.domain.values import ARRAY_LIKE, Array, Class, DeviceValue, Function, Param, Symbolic
from devtypes._static.eval import functions, inlining, instances
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.models import (
    autograd,
    constructors,
    containers,
    dispatch,
    foreign,
    layers,
    modules,
    tensors,
    unread,
)
from devtypes._static.resolve import classes
from devtypes._static.semantics import declared, operations, symbols
from devtypes._static.semantics.evaluator import Evaluator
from devtypes._static.source import api_names

# These libraries never move what they are given, whichever of their functions is called.
_HARMLESS = frozenset(
    {"builtins", "math", "logging", "warnings", "typing", "os", "time", "json", "re", "numpy", "jax", "tensorflow"}
)
_HARMLESS_IN_TORCH = ("torch.nn.init.", "torch.nn.utils.", "torch.nn.functional.", "torch.optim.", "torch.jit.is_")


def call(ev: Interpreter, callee: Value, arguments: Call) -> Value:
    """Evaluate a call of `callee`, and return its abstract result."""
    if type(callee) is External:
        return _external(ev, callee.name, arguments)
    if type(callee) is Method:
        return _method(ev, callee.receiver, callee.name, arguments)
    if type(callee) is Bound:
        bound = arguments.with_args([*callee.args, *arguments.args])
        bound.kwargs = callee.kwargs | arguments.kwargs
        return call(ev, callee.callee, bound)
    if type(callee) is Function:
        return functions.invoke(ev, callee, arguments)
    if type(callee) is Instance:
        return _instance(ev, callee, arguments)
    if type(callee) is Class:
        return instances.instantiate(ev, callee, arguments)
    if type(callee) is Choice:
        callee = ev.state.present(callee)
        if type(callee) is Choice:
            # Which of NumPy's and torch's functions is called usually goes with what it is called on.
            libraries = {side.name.partition(".")[0] for side in alternatives(callee) if type(side) is External}
            if len(libraries) > 1:
                return UNKNOWN
            if any(map(_moves_a_module, alternatives(callee))):
                return _call_all_sides(ev, callee, arguments)
            return ev.ctx.spread(callee, lambda side: call(ev, side, arguments))
        return call(ev, callee, arguments)
    if type(callee) is DeviceValue and callee.part == "tensor type":
        return constructors.legacy_constructor(ev.ctx, callee.place, arguments)
    if type(callee) is Alias:
        return arguments.first() if callee_name(callee.node) == "NewType" else unfollowed(ev.ctx, arguments)
    if (
        type(callee) is Symbolic
        and callee.declared
        and (result := declared.call(ev, callee, callee.declared, arguments))
    ):
        return result
    return symbols.call(ev.checker, callee, arguments)


def _moves_a_module(callee: Value) -> bool:
    return type(callee) is Method and type(callee.receiver) is Instance and api_names.is_move(callee.name)


def _call_all_sides(ev: Interpreter, callee: Value, arguments: Call) -> Value:
    """Call a method like `.to()` on every module that `callee` may belong to, and return the possible results.

    All calls run on the current path: on separate paths, each module would seem to be moved only at times.
    """
    if type(callee) is not Choice:
        return call(ev, callee, arguments)
    then, otherwise = _call_all_sides(ev, callee.then, arguments), _call_all_sides(ev, callee.otherwise, arguments)
    return Choice(callee.test, then, otherwise, callee.size)


def _external(ev: Interpreter, name: str, arguments: Call) -> Value:
    model = dispatch.find(name)
    if model is not None:
        return model(ev, arguments)
    if name.endswith("Tensor") and (legacy := placement.legacy_place(ev.ctx, name, arguments.node)) is not None:
        return constructors.legacy_constructor(ev.ctx, legacy.place, arguments)
    if rules := ev.rules.lookup(name):
        if name.startswith("torch.Tensor.") and arguments.args:
            return _method(ev, arguments.args[0], name.rpartition(".")[2], arguments.with_args(arguments.args[1:]))
        return operations.apply(ev.checker, rules, arguments)
    if (built := dispatch.construct(ev, name, arguments)) is not None:
        return built
    if (layer := unread.construct(ev, name, arguments)) is not None:
        return layer
    owner, _, method = name.rpartition(".")
    if method == "__init__" and arguments.args and type(instance := arguments.args[0]) is Instance:
        layers.initialize(ev, instance, owner, arguments.with_args(arguments.args[1:]))
        return UNKNOWN
    if api_names.converts_to_numpy(name):
        foreign.check_conversion(ev, name, arguments)
    if name.partition(".")[0] in _HARMLESS or name.startswith(_HARMLESS_IN_TORCH):
        for value in arguments.values():
            if type(value) is Array:
                escape(ev.ctx, value)
                if value.framework == "torch" and name.startswith(("numpy.", "torch.")):
                    ev.ctx.note_unknown(arguments.node, "no stub has a rule for this call")
        return UNKNOWN
    if len(arguments.args) == 1 and not arguments.kwargs and _is_test_of_tensor(ev, name, arguments):
        return Test(("special", arguments.args[0], name))
    ev.evidence.calls.note_callbacks(ev.ctx, arguments)
    return unfollowed(ev.ctx, arguments)


def _is_test_of_tensor(ev: Interpreter, name: str, arguments: Call) -> bool:
    """Return whether a call is an `if` condition that passes a possible tensor to an unanalysed library."""
    if name.startswith("torch.") or place_of(arguments.args[0]) is None or ev.ctx.attempt is not None:
        return False
    return ev.ctx.scope.source.is_branch_test(arguments.node)


def _method(ev: Evaluator, receiver: Value, name: str, arguments: Call) -> Value:
    if isinstance(receiver, (Array, Param, Symbolic)):
        return tensors.method(ev, receiver, name, arguments)
    if type(receiver) is Instance:
        return dispatch.method(ev, receiver, name, arguments)
    if type(receiver) is Class:
        return autograd.apply(ev, receiver, arguments)
    return containers.method(ev, receiver, name, arguments)


def _instance(ev: Interpreter, instance: Instance, arguments: Call) -> Value:
    if (
        not instance.is_built
        and ev.ctx.attempt is None
        and inlining.is_routine(ev.ctx, arguments.with_args([instance, *arguments.args]))
    ):
        return _assumed_output(ev.state, instance, arguments)
    for name in ("__call__", "forward") if instance.is_module else ("__call__",):
        if name in instance.slots or (
            instance.cls is not None and classes.find(ev.resolver, instance.cls, name) is not None
        ):
            return call(ev, ev.attribute(instance, name, arguments.node), arguments)
    if instance.is_module:
        return modules.method(ev, instance, "forward", arguments)
    return dispatch.method(ev, instance, "__call__", arguments)


def _assumed_output(state: State, module: Instance, arguments: Call) -> Value:
    """Return the assumed result of calling a module whose constructor was never analysed: a tensor on its device."""
    result = Symbolic(Array(place_of(module.slots[PENDING]), 1))
    result.evidence = ARRAY_LIKE
    return result
