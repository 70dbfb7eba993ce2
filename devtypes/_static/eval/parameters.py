"""Makes up abstract arguments for a function that is analysed without a known caller."""

import ast
from collections.abc import Hashable, Mapping

from devtypes._core.tags import DeviceTag
from devtypes._rules import guesses
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.domain.devices import CHOSEN, AbstractDevice
from devtypes._static.domain.references import OPEN, Dict, Instance
from devtypes._static.domain.structures import DTYPE, NUMBER, Choice, Seq, Test, Value, tick
from devtypes._static.domain.values import (
    ARRAY_LIKE,
    FALSE,
    NONE,
    NOT_TORCH,
    TRUE,
    Array,
    DeviceValue,
    Function,
    Operand,
    Place,
    Symbolic,
)
from devtypes._static.resolve import signatures
from devtypes._static.resolve.hints import ANY, Hint, holds_only_numpy, on_entry, parts
from devtypes._static.semantics import contracts
from devtypes._static.semantics.conforming import Bindings, conforming, device_for, with_declared_type
from devtypes._static.semantics.evaluator import Evaluator
from devtypes._static.source import cpu_code
from devtypes._static.source.index import Source

_VAGUE = ("union", "recursion")
"""The kinds of hint that say no more of an untagged argument than no annotation does."""


def made_up(
    ev: Evaluator,
    function: Function,
    receiver: Value | None,
    device: AbstractDevice | None,
    has_distinct_variables: bool = True,
) -> tuple[dict[Hashable, Value], Bindings]:
    """Return made-up arguments for `function`, and the bindings of its annotations' device variables.

    The arguments are on `device`, apart from those that their annotations place. Without `has_distinct_variables`, as
    when the call only builds an object for another, its device variables are all taken to be one device.
    """
    resolver, spec, scope = ev.resolver, function.node.args, function.scope
    positional = spec.posonlyargs + spec.args
    defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults + spec.kw_defaults
    parameters = list(zip(positional + spec.kwonlyargs, defaults, strict=True))
    arguments: dict[Hashable, Value] = {}
    if receiver is not None and positional:
        arguments[parameters.pop(0)[0].arg] = receiver
    written = signatures.written(resolver, function)  # Reading it may show that the project uses devtypes.
    contract = contracts.signature(resolver, function)
    hints = (contract or written).parameters
    bindings = contracts.own_bindings(ev, function, arguments) if contract else {}

    def value_for(parameter: ast.arg, hint: Hint, default: ast.expr | None) -> Value:
        site = Site(scope.source, parameter)
        is_flag = getattr(default, "value", None) is False
        if is_flag and cpu_code.selects_numpy(Site(scope.source, function.node), parameter.arg):
            return FALSE
        if hint.is_contract:
            hint = on_entry(hint, parameter.arg)
            bind_variables(hint, bindings, site, has_distinct_variables)
            return resolver.ctx.within(scope, lambda: conforming(resolver.ctx, hint, bindings, parameter, rank=1))
        place = None
        if device is not None and not _may_stay_on_cpu(parameter.arg, hint, hints):
            place = Place(device, site, "parameter", root=parameter)
        value = _unannotated(parameter.arg, hint, default, place, site)
        if type(value) is Symbolic and _is_declared_module(scope.source, parameter):
            value.role = "declared model"
        return with_declared_type(hint, bindings, value)

    for parameter, default in parameters:
        arguments[parameter.arg] = ev.evidence.made_up[parameter] = value_for(parameter, hints[parameter.arg], default)
    if spec.vararg:
        hint = hints[spec.vararg.arg]
        hint = hint if hint.is_unpacked else hint.inner[0]
        value = value_for(spec.vararg, hint, None)
        arguments[spec.vararg.arg] = value if hint.is_unpacked else Seq((value,), False, "tuple")
    if spec.kwarg:
        hint = hints[spec.kwarg.arg]
        arguments[spec.kwarg.arg] = value_for(spec.kwarg, hint, None) if hint.is_contract else Dict({OPEN: TRUE})
    if contract and type(receiver) is Instance and function.name != "__init__" and mentions_self(contract.result):
        # The object is somewhere, even if the analysis does not know where.
        own = Array(Place(AbstractDevice("variable", "self"), Site(scope.source, function.node), "contract"), 1)
        bindings.setdefault(contracts.SELF, Operand(own, own, label="the object itself"))
    return arguments, bindings


def _is_declared_module(source: Source, parameter: ast.arg) -> bool:
    written = parameter.annotation
    return written is not None and last_name(written) == "Module" and _is_from_torch(source, written)


def _is_from_torch(source: Source, written: ast.expr) -> bool:
    """Return whether the first name of a dotted name is imported from torch."""
    while isinstance(written, ast.Attribute):
        written = written.value
    statements = (node for node in source.bound(last_name(written)) if isinstance(node, (ast.Import, ast.ImportFrom)))
    return any("torch" in ast.unparse(statement) for statement in statements)


def mentions_self(hint: Hint) -> bool:
    return any(DeviceTag("self") in leaf.tags for leaf in parts(hint))


def bind_variables(hint: Hint, bindings: Bindings, site: Site, has_distinct_variables: bool = True) -> None:
    """Add to `bindings` a symbolic device for each unbound device variable in `hint`, such as "d" in `Device["d"]`."""
    for leaf in parts(hint):
        tags = [tag for tag in leaf.tags if isinstance(tag, DeviceTag)]
        fixed = next((device_for(tag.specs[0]) for tag in tags if len(tag.specs) == 1), None)
        for tag in tags:
            if tag.variable is not None:
                device = fixed or (AbstractDevice("variable", tag.variable) if has_distinct_variables else CHOSEN)
                array = Array(Place(device, site, "contract"), 1)
                bindings.setdefault(repr(tag), Operand(array, array, label=f'"{getattr(site.node, "arg", "")}"'))


def _may_stay_on_cpu(name: str, hint: Hint, hints: Mapping[str, Hint]) -> bool:
    """Return whether a parameter looks like one that callers keep on the CPU. `hints` are those of all parameters."""
    if guesses.names_dataset(name) and not guesses.names_loader(name):
        return True
    # A mapping beside the tensors holds options or random draws that come with the data.
    return hint.kind == "mapping" and any(other.kind == "array" for other in hints.values())


def _unannotated(name: str, hint: Hint, default: ast.expr | None, place: Place | None, site: Site) -> Value:
    literal = default.value if isinstance(default, ast.Constant) else ...
    names_device = guesses.names_device(name)
    if hint.kind in _VAGUE:
        hint = Hint("plain" if holds_only_numpy(hint) and not names_device else "any", optional=hint.optional)
    if hint.kind == "device" or (names_device and guesses.concerns_device(name) and hint.kind in ("any", "plain")):
        assert isinstance(site.node, ast.arg)
        chosen = Place(CHOSEN, site, "given", root=site.node)
        value: Value = DeviceValue(chosen if names_device else None)
        optional = hint.optional or literal is None
        return Choice(Test(("given", site.node), about_device=True), value, NONE) if optional else value
    hint = ANY if hint.kind == "parameter" else hint
    if hint.kind == "any" and isinstance(literal, (int, float, str)):
        hint = Hint("plain" if isinstance(literal, str) else "number")
    value = _of_kind(name, hint, place)
    optional = hint.optional or literal is None
    if type(value) is Symbolic:
        value.is_optional = optional
        return value
    return Choice(Test(tick()), value, NONE) if optional else value


def _of_kind(name: str, hint: Hint, place: Place | None) -> Value:
    if guesses.names_dtype(name):
        return DTYPE
    if hint.kind == "array":
        return Array(place if hint.framework == "torch" else None, 1, framework=hint.framework)
    if hint.kind in ("sequence", "tuple") and all(inner.kind not in ("any", *_VAGUE) for inner in hint.inner):
        members = (NUMBER if inner.kind == "number" else _of_kind("", inner, place) for inner in hint.inner)
        return Seq(tuple(members), hint.kind == "tuple", hint.kind)
    if hint.kind in ("number", "plain"):
        value = Symbolic(name=name)
        value.evidence, value.is_number = NOT_TORCH, hint.kind == "number"
        return value
    value = Symbolic(place and Array(place, 1), name)
    if hint.kind == "any" and guesses.names_tensor(name):
        value.evidence = ARRAY_LIKE
    return value
