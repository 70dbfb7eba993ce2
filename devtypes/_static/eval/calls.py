"""Calling a value of any kind."""

from devtypes._static.context import placement
from devtypes._static.context.escapes import escape, unfollowed
from devtypes._static.domain.queries import alternatives, place_of
from devtypes._static.domain.values import (
    ARRAY_LIKE,
    PENDING,
    UNKNOWN,
    Alias,
    Array,
    Bound,
    Call,
    Choice,
    Class,
    DeviceValue,
    External,
    Function,
    Instance,
    Method,
    Param,
    Symbolic,
    Value,
)
from devtypes._static.eval import functions, inlining, instances
from devtypes._static.machine import Machine
from devtypes._static.models import autograd, constructors, containers, dispatch, layers, modules, tensors
from devtypes._static.resolve import classes
from devtypes._static.semantics import operations, symbols

# These libraries never move what they are given, whichever of their functions is called.
_HARMLESS = frozenset(
    {"builtins", "math", "logging", "warnings", "typing", "os", "time", "json", "re", "numpy", "jax", "tensorflow"}
)
_HARMLESS_IN_TORCH = ("torch.nn.init.", "torch.nn.utils.", "torch.nn.functional.", "torch.optim.", "torch.jit.is_")


def call(m: Machine, callee: Value, arguments: Call) -> Value:
    if type(callee) is External:
        return _external(m, callee.name, arguments)
    if type(callee) is Method:
        return _method(m, callee.receiver, callee.name, arguments)
    if type(callee) is Bound:
        bound = arguments.with_args([*callee.args, *arguments.args])
        bound.kwargs = callee.kwargs | arguments.kwargs
        return call(m, callee.callee, bound)
    if type(callee) is Function:
        return functions.invoke(m, callee, arguments)
    if type(callee) is Instance:
        return _instance(m, callee, arguments)
    if type(callee) is Class:
        return instances.instantiate(m, callee, arguments)
    if type(callee) is Choice:
        callee = m.present(callee)
        if type(callee) is Choice:
            # Which of NumPy's and torch's functions is called usually goes with what it is called on.
            libraries = {side.name.partition(".")[0] for side in alternatives(callee) if type(side) is External}
            if len(libraries) > 1:
                return UNKNOWN
            return m.spread(callee, lambda side: call(m, side, arguments))
        return call(m, callee, arguments)
    if type(callee) is DeviceValue and callee.part == "tensor type":
        return constructors.legacy_constructor(m, callee.place, arguments)
    return unfollowed(m, arguments) if type(callee) is Alias else symbols.call(m, callee, arguments)


def _external(m: Machine, name: str, arguments: Call) -> Value:
    model = dispatch.find(name)
    if model is not None:
        return model(m, arguments)
    if name.endswith("Tensor") and (legacy := placement.legacy_place(m, name, arguments.node)) is not None:
        return constructors.legacy_constructor(m, legacy.place, arguments)
    if rules := m.rules.lookup(name):
        if name.startswith("torch.Tensor.") and arguments.args:
            return _method(m, arguments.args[0], name.rpartition(".")[2], arguments.with_args(arguments.args[1:]))
        return operations.apply(m, rules, arguments)
    if (built := dispatch.construct(m, name, arguments)) is not None:
        return built
    owner, _, method = name.rpartition(".")
    if method == "__init__" and arguments.args and type(instance := arguments.args[0]) is Instance:
        layers.initialize(m, instance, owner, arguments.with_args(arguments.args[1:]))
        return UNKNOWN
    if name.partition(".")[0] in _HARMLESS or name.startswith(_HARMLESS_IN_TORCH):
        for value in arguments.values():
            if type(value) is Array:
                escape(m, value)
        return UNKNOWN
    return unfollowed(m, arguments)


def _method(m: Machine, receiver: Value, name: str, arguments: Call) -> Value:
    if isinstance(receiver, Array | Param | Symbolic):
        return tensors.method(m, receiver, name, arguments)
    if type(receiver) is Instance:
        return dispatch.method(m, receiver, name, arguments)
    if type(receiver) is Class:
        return autograd.apply(m, receiver, arguments)
    return containers.method(m, receiver, name, arguments)


def _instance(m: Machine, instance: Instance, arguments: Call) -> Value:
    if not instance.is_built and inlining.is_routine(m, arguments.with_args([instance, *arguments.args])):
        return _summary(m, instance, arguments)
    for name in ("__call__", "forward") if instance.is_module else ("__call__",):
        if name in instance.slots or (instance.cls is not None and classes.find(m, instance.cls, name) is not None):
            return call(m, m.attribute(instance, name, arguments.node), arguments)
    if instance.is_module:
        return modules.method(m, instance, "forward", arguments)
    return dispatch.method(m, instance, "__call__", arguments)


def _summary(m: Machine, module: Instance, arguments: Call) -> Value:
    """The result of a routine call to a module that was never looked into: tensors on the module's device."""
    result = Symbolic(Array(place_of(module.slots[PENDING]), 1))
    result.evidence = ARRAY_LIKE
    return result
