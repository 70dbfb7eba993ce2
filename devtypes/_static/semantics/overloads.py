"""Which of an operation's overloads fits a call."""

from collections.abc import Sequence

from devtypes._ops import Parameter, Role, Rule
from devtypes._static.domain.queries import is_number
from devtypes._static.domain.structures import Call, Value

Arguments = list[tuple[Parameter, Value]]


def bind(rule: Rule, overloads: Sequence[Rule], call: Call) -> Arguments | None:
    """Pair the arguments with the rule's parameters; None if they do not fit."""
    bound: Arguments = []
    args, kwargs, position, used = call.args, call.kwargs, 0, 0
    for parameter in rule.parameters:
        if parameter.variadic:
            bound += [(parameter, value) for value in args[position:]]
            position = len(args)
            continue
        if position < len(args) and not parameter.keyword_only:
            value = args[position]
            position += 1
        elif kwargs and parameter.name in kwargs:
            value = kwargs[parameter.name]
            used += 1
        elif parameter.default is None and not (call.more_args or call.more_kwargs or kwargs):
            return None
        elif parameter.default is None and len(overloads) > 1 and not (call.more_args or call.more_kwargs):
            if not _is_synonym(parameter.name, kwargs):
                return None
            continue
        else:
            continue
        if parameter.role is Role.ARRAY and len(overloads) > 1 and is_number(value):
            return None
        bound.append((parameter, value))
    if position < len(args) and len(overloads) > 1 and not _takes_sizes(rule):
        return None
    if used < len(kwargs) and len(overloads) > 1:
        strange = kwargs.keys() - {parameter.name for parameter in rule.parameters}
        if any(parameter.name in strange for other in overloads for parameter in other.parameters):
            return None
    return bound


def _is_synonym(name: str, kwargs: dict[str, Value]) -> bool:
    return (name == "dim" and "axis" in kwargs) or (name == "size" and "shape" in kwargs)


def _takes_sizes(rule: Rule) -> bool:
    """Torch lets a last list of integers be spelled out as separate arguments."""
    positional = [parameter for parameter in rule.parameters if not parameter.keyword_only]
    return bool(positional) and positional[-1].name in ("size", "shape", "dims", "repeats")
