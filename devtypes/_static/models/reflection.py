"""Models the built-in functions that inspect an object's class or attributes, such as `isinstance` and `getattr`."""

from devtypes._static.context.escapes import escape
from devtypes._static.domain.queries import contents, is_number, is_tensor, string
from devtypes._static.domain.references import OPEN, Dict, External, Instance, Super
from devtypes._static.domain.structures import UNKNOWN, Call, Choice, Seq, Test, Value, tick
from devtypes._static.domain.values import FALSE, TRUE, Array, Class, Const, Param, Symbolic
from devtypes._static.models.registry import models
from devtypes._static.resolve import classes
from devtypes._static.resolve.resolver import Resolver
from devtypes._static.semantics import subscripts
from devtypes._static.semantics.evaluator import Evaluator

_ARRAY_CLASSES = {"torch.Tensor": "torch", "numpy.ndarray": "numpy", "jax.Array": "jax"}
_PLAIN_CLASSES = {"builtins.int": int, "builtins.float": float, "builtins.str": str, "builtins.bool": bool}
_NO_TENSORS = frozenset({"numpy.ndarray", "builtins.list", "builtins.tuple", *_PLAIN_CLASSES})


@models("builtins.super")
def _super(ev: Evaluator, call: Call) -> Value:
    if len(call.args) == 2:
        return Super(call.args[1], call.args[0]) if type(call.args[0]) is Class else UNKNOWN
    scope = ev.ctx.scope
    while scope.parent is not None and not scope.arguments:
        scope = scope.parent
    owner = scope.function and scope.function.owner
    return Super(next(iter(scope.arguments.values())), owner) if owner and scope.arguments else UNKNOWN


@models("builtins.type")
def _type(ev: Evaluator, call: Call) -> Value:
    value = call.first()
    if type(value) is Symbolic:
        value.type_tested = True
    if type(value) is Seq and value.kind in ("list", "tuple"):
        return External(f"builtins.{value.kind}")
    if type(value) is Const and type(value.value) in _PLAIN_CLASSES.values():
        return External(f"builtins.{type(value.value).__name__}")
    if type(value) is Array and value.framework == "torch":
        return External("torch.Tensor")
    return (value.cls or UNKNOWN) if type(value) is Instance else UNKNOWN


@models("builtins.getattr")
def _getattr(ev: Evaluator, call: Call) -> Value:
    owner, name = ev.state.present(call.first()), call.get(1) or UNKNOWN
    if (text := string(name)) is None:
        if type(owner) is External and owner.name == "torch.nn":
            layer_class = Symbolic()
            layer_class.role = "layer class"
            return layer_class
        key = subscripts.dictionary_key(name)
        return owner.slots.get(key, UNKNOWN) if type(owner) is Instance else UNKNOWN
    may_lack = len(call.args) > 2 and type(owner) is not Array and not (type(owner) is Instance and text in owner.slots)
    return Symbolic(name=text) if may_lack else ev.attribute(owner, text, call.node)


@models("builtins.setattr")
def _setattr(ev: Evaluator, call: Call) -> Value:
    owner, key, value = ev.state.present(call.first()), subscripts.dictionary_key(call.get(1) or UNKNOWN), call.get(2)
    if isinstance(key, tuple) and not key[1]:
        escape(ev.ctx, owner)  # any attribute may have been replaced
    return ev.set_attribute(owner, key, value or UNKNOWN, call.node)


@models("builtins.vars")
def _vars(ev: Evaluator, call: Call) -> Value:
    escape(ev.ctx, call.first())
    return UNKNOWN


@models("builtins.hasattr")
def _hasattr(ev: Evaluator, call: Call) -> Value:
    owner, name = ev.state.present(call.first()), string(call.get(1))
    if type(owner) is Instance and name in owner.slots and OPEN not in owner.slots:
        return TRUE
    if is_tensor(owner) and name in ("to", "cuda", "cpu", "device", "detach", "shape"):
        return TRUE
    if type(owner) is Symbolic:
        owner.type_tested = True
    return Test(("hasattr", owner, name)) if isinstance(owner, (Symbolic, Instance)) and name else Test(tick())


@models("builtins.isinstance")
def _isinstance(ev: Evaluator, call: Call) -> Value:
    return _instance_test(ev, call.first(), list(contents(call.get(1) or UNKNOWN)))


@models("torch.is_tensor")
def _is_tensor(ev: Evaluator, call: Call) -> Value:
    return _instance_test(ev, call.first(), [External("torch.Tensor")])


@models("numpy.isscalar")
def _is_scalar(ev: Evaluator, call: Call) -> Value:
    value = ev.state.resolve(call.first())
    if type(value) is Symbolic:
        value.type_tested = True
    return FALSE if isinstance(value, (Seq, Dict, Instance)) or is_tensor(value) else Test(tick())


def _instance_test(ev: Evaluator, value: Value, kinds: list[Value]) -> Value:
    value = ev.state.resolve(value)
    if type(value) is Choice:
        sides = (_instance_test(ev, side, kinds) for side in (value.then, value.otherwise))
        return Choice(value.test, *sides)  # type: ignore[arg-type]
    names = tuple(kind.name if type(kind) is External else kind for kind in kinds)
    if "numpy.ndarray" in names and ev.ctx.scope.function is not None:
        ev.evidence.polymorphic.add(ev.ctx.scope.function)
    if type(value) is Symbolic:
        for tested in (value, *(value.parents if value.is_entry else ())):
            tested.type_tested = True
        is_no_array_of_torch = all(name in _NO_TENSORS for name in names)
        return Test(
            ("tensor", value) if names == ("torch.Tensor",) else ("isinstance", value, names, is_no_array_of_torch)
        )
    answers = {_is_a(ev.resolver, value, kind) for kind in kinds}
    return TRUE if True in answers else FALSE if answers == {False} else Test(tick())


def _is_a(resolver: Resolver, value: Value, kind: Value) -> bool | None:
    """Return the outcome of `isinstance(value, kind)`, or None if it is not known."""
    name = kind.name if type(kind) is External else ""
    short = name.rpartition(".")[2]
    is_builtin = name.startswith("builtins.") or name in _ARRAY_CLASSES or short in ("Mapping", "Sequence", "Number")
    if isinstance(value, (Array, Param)):
        framework = value.framework if type(value) is Array else "torch"
        if name in _ARRAY_CLASSES:
            return None if framework is None else framework == _ARRAY_CLASSES[name]
        return False if (is_builtin or type(kind) is Class) and framework == "torch" else None
    if type(value) is Instance:
        if type(kind) is Class:
            return value.cls is not None and kind in classes.lineage(resolver, value.cls)
        if name == "torch.nn.Module":
            return value.is_module
        return False if name in _ARRAY_CLASSES else None
    return _is_of_builtin_class(value, name) if is_builtin else None


def _is_of_builtin_class(value: Value, name: str) -> bool | None:
    """Return whether a literal or a container is of the built-in or array class `name`, or None if not known."""
    short = name.rpartition(".")[2]
    if type(value) is Const:
        if name in _PLAIN_CLASSES:
            return isinstance(value.value, _PLAIN_CLASSES[name])
        return None if short in ("Sequence", "Number") and value.value is not None else False
    if type(value) is Seq:
        if value.kind in ("list", "tuple"):
            return short in (value.kind, "Sequence")
        return None if short in ("list", "tuple", "set", "Sequence") else False
    if type(value) is Dict:
        return short in ("dict", "Mapping")
    return False if is_number(value) and name in _ARRAY_CLASSES else None
