"""Models the attributes and methods of tensors, and of values that may be tensors."""

import ast
from collections.abc import Callable, Hashable

from devtypes._rules import guesses
from devtypes._static.checks import hardcoded, host_only, sync
from devtypes._static.context import Context, guards
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain import ranks
from devtypes._static.domain.devices import CHOSEN, CPU
from devtypes._static.domain.queries import array_of, place_of, string
from devtypes._static.domain.references import Method
from devtypes._static.domain.structures import DTYPE, NUMBER, TEXT, UNKNOWN, Call, Seq, Test, Value, tick
from devtypes._static.domain.values import (
    ARRAY_LIKE,
    NOT_TORCH,
    TENSOR,
    Array,
    Const,
    DeviceValue,
    Operand,
    Param,
    Symbolic,
)
from devtypes._static.models import constructors
from devtypes._static.semantics import constraints, operations, symbols, transfers
from devtypes._static.semantics.evaluator import Evaluator

SHAPE = Seq((NUMBER,), False, "tuple")
_METADATA = frozenset(
    {"shape", "ndim", "dtype", "device", "is_cuda", "is_cpu", "is_mps", "is_xpu", "is_xla", "is_meta"}
)
_VIEWS = frozenset({"data", "grad", "T", "mT", "H", "mH", "real", "imag"})
# Methods that NumPy arrays, modules or Python's own types have too, and that are therefore no sign of a tensor.
_SHARED = frozenset(
    "all any argmax argmin argsort clip conj cumprod cumsum diagonal dot flatten item max mean min nonzero prod ravel"  # noqa: SIM905
    " repeat reshape round squeeze std sum swapaxes take tolist trace transpose var abs median quantile unique".split()
)
_AMBIGUOUS = frozenset(
    "add split sort index count copy put resize select fill float half double bfloat16 values indices log where"  # noqa: SIM905
    " backward requires_grad_ clone norm mode stride type apply_ map_ set_ equal expand stack roll flip diff chunk"
    " register_hook share_memory_ pin_memory to cuda cpu align_to rename scatter gather sub mul div pow new".split()
)
_NOT_TORCH = frozenset({"astype", "copy", "tobytes", "iloc", "loc", "convert"})


def attribute(ev: Evaluator, value: Value, name: str, node: ast.AST) -> Value | None:
    """Return an attribute of an array, or of what may be one, or None if arrays have no such attribute."""
    array = array_of(value)
    assert array is not None
    symbolic = value if type(value) is Symbolic else None
    if name in _METADATA:
        if symbolic is not None:
            _note_metadata_read(symbolic, name)
        return _metadata(ev, array, name, node)
    if symbolic is not None and name in _NOT_TORCH and symbolic.certainty < TENSOR:
        symbolic.note(NOT_TORCH if name == "astype" else 0)
        return None
    is_result = name in ("values", "indices") and symbolic is None
    if name in _VIEWS or (is_result and not ev.ctx.scope.source.is_called(node)):
        if symbolic is None:
            return Array(array.place, array.rank, array.exact, array.framework)
        return symbols.field(symbolic, name) if name == "data" else symbols.item(symbolic, (name,))
    if name == "batch_sizes":
        return Array(ev.ctx.place(CPU, node, "default"), 1)
    if symbolic is None or ev.rules.lookup(f"torch.Tensor.{name}") or name in _METHODS:
        return Method(value, name)
    return None


def _note_metadata_read(value: Symbolic, name: str) -> None:
    """Record the evidence that reading an attribute such as `.shape` gives of a value being a tensor."""
    if name == "is_cuda":
        value.note(TENSOR)
    elif name in ("shape", "ndim") or (name == "device" and not value.has_fields):
        value.note(ARRAY_LIKE)


def _metadata(ev: Evaluator, array: Array, name: str, node: ast.AST) -> Value:
    """Return one of the attributes that describe an array's shape, dtype or device."""
    if name == "shape":
        return Seq((NUMBER,) * array.rank, kind="tuple") if array.exact else SHAPE
    if name == "device":
        hardcoded.check_default_query(ev.checker, array, node)
        return DeviceValue(array.place)
    if name == "dtype":
        return DTYPE
    if name == "ndim":
        return NUMBER
    if name == "is_cuda":
        return guards.as_value(guards.negate(guards.on_cpu(ev.state, array.place)))
    if name == "is_cpu":
        return guards.as_value(guards.on_cpu(ev.state, array.place))
    return Test(tick(), about_device=True)


def store(ev: Evaluator, owner: Value, name: Hashable, value: Value, node: ast.AST) -> None:
    """Evaluate an assignment to a tensor's `.grad` or `.data`. Other attributes are ignored."""
    array, given = array_of(owner), array_of(value)
    if array is None:
        return
    if name == "grad" and given is not None:
        constraints.constrain(ev.checker, [Operand(owner, array), Operand(value, given)], node)
    elif name == "data" and isinstance(owner, (Param, Symbolic)):
        for member in (owner.members if type(owner) is Param else ()) or (owner,):
            ev.state.write(member, "array", member.array.at(place_of(given)))
    elif name == "data" and isinstance(node, ast.Attribute) and isinstance(node.value, (ast.Name, ast.Attribute)):
        ev.assign(node.value, array.at(place_of(given)))


def method(ev: Evaluator, receiver: Value, name: str, call: Call) -> Value:
    array = array_of(receiver)
    assert array is not None
    if array.framework not in ("torch", None):
        return _foreign_method(ev, receiver, array, name, call)
    is_move = transfers.is_move(ev.rules, name)
    if type(receiver) is Symbolic:
        if (result := _container_method(ev.ctx, receiver, name, call)) is not None:
            return result
        if name in _AMBIGUOUS and not is_move and receiver.certainty <= 0 and name != "clone":
            if name in ("float", "half", "double", "bfloat16"):
                return Symbolic(array, receiver.name, (receiver,))
            return symbols.call(ev.checker, symbols.field(receiver, name), call)
        if not is_move:
            is_shared = name in _SHARED or name in _AMBIGUOUS
            # What is moved is no NumPy array, but may be a batch or a graph, and those can be cloned too.
            receiver.note(ARRAY_LIKE if name == "clone" or (is_shared and not receiver.moved) else TENSOR)
    if is_move:
        return transfers.move(ev, receiver, array, name, call)
    if type(receiver) is Param and name in ("float", "contiguous"):
        return receiver  # as a rule there is nothing to change, and then no copy is made
    if name in _METHODS:
        return _METHODS[name](ev, receiver, array, call)
    rules = ev.rules.lookup(f"torch.Tensor.{name}")
    result = operations.apply(ev.checker, rules, call.with_args([receiver, *call.args]))
    is_in_place = bool(rules) and rules[0].is_in_place and name not in _RESHAPING_IN_PLACE
    return receiver if is_in_place and type(result) is Array else result


_RESHAPING_IN_PLACE = frozenset({"squeeze_", "unsqueeze_", "resize_", "resize_as_", "requires_grad_"})


def _foreign_method(ev: Evaluator, receiver: Value, array: Array, name: str, call: Call) -> Value:
    owner = {"numpy": "numpy.ndarray", "jax": "jax.Array", "tensorflow": "tensorflow.Tensor"}[array.framework or ""]
    return operations.apply(ev.checker, ev.rules.lookup(f"{owner}.{name}"), call.with_args([receiver, *call.args]))


def _container_method(ctx: Context, receiver: Symbolic, name: str, call: Call) -> Value | None:
    """Return the result of a dictionary's or a model's method on a value of unknown type, or None for other methods."""
    if receiver.certainty > ARRAY_LIKE:
        return None
    if name in ("get", "pop"):
        key = string(call.get(0))
        if key is not None and guesses.names_device(key):
            return Symbolic(name=key)
        return symbols.item(receiver, key or "")
    if name == "update":
        ctx.state.write(receiver, "array", receiver.array.at(None))
        return unfollowed(ctx, call)
    if name in ("items", "values"):
        entry = symbols.item(receiver, "")
        return Seq((entry if name == "values" else Seq((TEXT, entry), kind="tuple"),), False)
    if name in ("parameters", "named_parameters", "eval"):
        receiver.role = receiver.role or "model"
    if name in ("parameters", "named_parameters"):
        place = receiver.array.place
        weights = Param(Array(place and place._replace(device=CHOSEN) if place and place.device.is_free else place, 1))
        return Seq((weights if name == "parameters" else Seq((TEXT, weights), kind="tuple"),), False)
    return receiver if name in ("eval", "train") else None


def _size(ev: Evaluator, receiver: Value, array: Array, call: Call) -> Value:
    return NUMBER if call.args or call.kwargs else attribute(ev, array, "shape", call.node) or SHAPE


def _numpy(ev: Evaluator, receiver: Value, array: Array, call: Call) -> Value:
    force = call.kwargs.get("force")
    if force is None or (type(force) is Const and not force.value):
        chain = getattr(getattr(call.node, "func", None), "value", None)
        was_detached = getattr(getattr(chain, "func", None), "attr", "") == "detach"
        if was_detached and array.place is not None and array.place.device.kind == "caller":
            array = array.at(array.place._replace(device=CHOSEN))  # only a model's output needs detaching
        host_only.check(ev.checker, Operand(receiver, array), call.node, "numpy()")
    return Array(ev.ctx.place(CPU, call.node, "default"), array.rank, array.exact, "numpy")


def _to_list(ev: Evaluator, receiver: Value, array: Array, call: Call) -> Value:
    sync.check(ev.checker, receiver, call.node)
    return Seq((NUMBER if array.rank < 2 else SHAPE,), False) if array.rank else UNKNOWN


def _new_tensor(ev: Evaluator, receiver: Value, array: Array, call: Call) -> Value:
    place = constructors.given_place(ev.ctx, call) if "device" in call.kwargs or call.more_kwargs else array.place
    return Array(place, *ranks.of_data(call.first("data")))


def _requires_grad(ev: Evaluator, receiver: Value, array: Array, call: Call) -> Value:
    return Array(array.place, array.rank, array.exact, grad="leaf") if type(receiver) is Array else receiver


def _backward(ev: Evaluator, receiver: Value, array: Array, call: Call) -> Value:
    if (gradient := call.get(0, "gradient")) is not None and (given := array_of(gradient)) and given.rank:
        constraints.constrain(ev.checker, [Operand(receiver, array), Operand(gradient, given)], call.node)
    return UNKNOWN


_METHODS: dict[str, Callable[[Evaluator, Value, Array, Call], Value]] = {
    "size": _size,
    "numpy": _numpy,
    "tolist": _to_list,
    "new_tensor": _new_tensor,
    "new": lambda ev, receiver, array, call: Array(array.place, 1),
    "requires_grad_": _requires_grad,
    "backward": _backward,
    "get_device": lambda ev, receiver, array, call: DeviceValue(array.place, "index"),
}
