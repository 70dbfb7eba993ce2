"""Models the built-in and standard-library functions that convert, wrap or print one value."""

import ast

from devtypes._static.checks import sync
from devtypes._static.checks.naming import describe
from devtypes._static.context import guards
from devtypes._static.domain import objects
from devtypes._static.domain.queries import is_number, string
from devtypes._static.domain.references import CONTENTS, Alias, Bound, Dict, External, Instance
from devtypes._static.domain.structures import NUMBER, TEXT, UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import NONE, Const, DeviceValue
from devtypes._static.models import containers
from devtypes._static.models.registry import models
from devtypes._static.resolve import annotations
from devtypes._static.semantics import conditions, contracts, subscripts
from devtypes._static.semantics.evaluator import Evaluator

_MAKE = "collections.namedtuple.__new__"


@models("builtins.len", "builtins.float", "builtins.int", "builtins.round", "math.sqrt", "math.log", "math.ceil")
def _number(ev: Evaluator, call: Call) -> Value:
    value = call.first()
    if getattr(getattr(call.node, "func", None), "id", "") != "len":
        sync.check(ev.checker, value, call.node)
    return value if type(value) is DeviceValue else NUMBER


@models("builtins.bool")
def _bool(ev: Evaluator, call: Call) -> Value:
    return guards.as_value(conditions.truth(ev.checker, call.first(), call.node))


@models("builtins.str", "builtins.repr")
def _text(ev: Evaluator, call: Call) -> Value:
    value = ev.state.present(call.first())
    sync.check(ev.checker, value, call.node)
    return value if type(value) is DeviceValue or string(value) is not None else TEXT


@models("builtins.print")
def _print(ev: Evaluator, call: Call) -> Value:
    for value in call.args:
        sync.check(ev.checker, value, call.node)
    return NONE


@models("builtins.abs", "tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm", "tqdm.autonotebook.tqdm")
def _first_argument(ev: Evaluator, call: Call) -> Value:
    value = call.first("iterable")
    return NUMBER if is_number(value) else value


@models(*annotations.DECLARERS)
def _declared_type(ev: Evaluator, call: Call) -> Value:
    return Alias(call.node, ev.ctx.scope) if isinstance(call.node, ast.Call) else UNKNOWN


@models("typing.cast")
def _cast(ev: Evaluator, call: Call) -> Value:
    value, written = call.get(1) or UNKNOWN, getattr(call.node, "args", None)
    return contracts.cast(ev, written[0], value) if written and len(written) == 2 else value


@models("builtins.min", "builtins.max")
def _extreme(ev: Evaluator, call: Call) -> Value:
    return NUMBER if len(call.args) > 1 and all(map(is_number, call.args)) else UNKNOWN


@models("builtins.dict", "collections.OrderedDict")
def _dict(ev: Evaluator, call: Call) -> Value:
    return containers.from_arguments(ev, call)


@models("collections.defaultdict")
def _default_dict(ev: Evaluator, call: Call) -> Value:
    """Return the result of `defaultdict(dict)` as a dictionary whose entries are all alike.

    Other factories give unknown.
    """
    factory = call.first()
    is_of_records = type(factory) is External and factory.name == "builtins.dict" and len(call.values()) == 1
    return Dict({subscripts.dictionary_key(UNKNOWN): Dict({})}) if is_of_records else UNKNOWN


@models("types.SimpleNamespace", "argparse.Namespace")
def _namespace(ev: Evaluator, call: Call) -> Value:
    namespace = Instance(None)
    namespace.slots.update(call.kwargs.items())
    return namespace


@models("collections.namedtuple")
def _named_tuple(ev: Evaluator, call: Call) -> Value:
    given = call.get(1, "field_names")
    if type(given) is Seq and given.items.exact:
        names = [string(name) for name in given.items.values]
    else:
        names = [*(string(given) or "").replace(",", " ").split()]
    return Bound(External(_MAKE), (Const(tuple(names)),)) if names and all(names) else UNKNOWN


@models(_MAKE)
def _make_named_tuple(ev: Evaluator, call: Call) -> Value:
    names = getattr(call.first(), "value", ())
    given = dict(zip(names, call.args[1:], strict=False)) | call.kwargs
    if call.more_args or call.more_kwargs or set(given) != set(names):
        return UNKNOWN
    record = Instance(None)
    record.slots.update(given.items())
    record.slots[CONTENTS] = Seq(tuple(given[name] for name in names), kind="tuple")
    return record


@models("dataclasses.field")
def _field(ev: Evaluator, call: Call) -> Value:
    factory = call.kwargs.get("default_factory")
    return ev.call(factory, Call(call.node, [])) if factory else call.kwargs.get("default", UNKNOWN)


@models("functools.partial")
def _partial(ev: Evaluator, call: Call) -> Value:
    if call.more_args or call.more_kwargs or not call.args:
        return UNKNOWN
    return Bound(call.args[0], tuple(call.args[1:]), call.kwargs)


@models("devtypes.reveal_device")
def _reveal_device(ev: Evaluator, call: Call) -> Value:
    value = call.first()
    if ev.ctx.scope.source is ev.ctx.source and isinstance(call.node, ast.expr):
        shown = objects.representative_array(ev.state, value) if type(value) is Instance else value
        ev.evidence.revealed.setdefault(call.node, []).append(describe(shown or UNKNOWN))
    return value
