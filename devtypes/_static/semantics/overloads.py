"""Matches a call's arguments to the parameters of one of an operation's overloads."""

from collections.abc import Sequence

from devtypes._ops import Parameter, Role, Rule
from devtypes._static.domain.queries import is_number
from devtypes._static.domain.structures import Call, Value

Arguments = list[tuple[Parameter, Value]]


def bind(rule: Rule, overloads: Sequence[Rule], call: Call) -> Arguments | None:
    """Return the call's arguments paired with the rule's parameters, or None if they do not fit it."""
    bound: Arguments = []
    args, kwargs, position, used = call.args, call.kwargs, 0, 0
    has_rivals = len(overloads) > 1
    for parameter in rule.parameters:
        if parameter.variadic:
            bound += [(parameter, value) for value in args[position:]]
            position = len(args)
            continue
        if position < len(args) and not parameter.keyword_only:
            value = args[position]
            position += 1
        elif parameter.name in kwargs:
            value = kwargs[parameter.name]
            used += 1
        elif parameter.default is None and _is_missing(parameter, call, has_rivals):
            return None
        else:
            continue
        if parameter.role is Role.ARRAY and has_rivals and is_number(value):
            return None
        bound.append((parameter, value))
    if has_rivals and position < len(args) and not _takes_sizes(rule):
        return None
    if has_rivals and used < len(kwargs) and _has_keyword_of_another(rule, overloads, call):
        return None
    return bound


def _is_missing(parameter: Parameter, call: Call, has_rivals: bool) -> bool:
    """Return whether a required parameter that got no argument rules out its overload."""
    if call.more_args or call.more_kwargs:
        return False
    return not call.kwargs or (has_rivals and not _is_synonym(parameter.name, call.kwargs))


def _has_keyword_of_another(rule: Rule, overloads: Sequence[Rule], call: Call) -> bool:
    """Return whether the call passes a keyword that `rule` lacks and another overload has."""
    unknown = call.kwargs.keys() - {parameter.name for parameter in rule.parameters}
    return any(parameter.name in unknown for other in overloads for parameter in other.parameters)


def _is_synonym(name: str, kwargs: dict[str, Value]) -> bool:
    return (name == "dim" and "axis" in kwargs) or (name == "size" and "shape" in kwargs)


def _takes_sizes(rule: Rule) -> bool:
    """Return whether a rule's last positional parameter is a list of sizes, which torch also takes as separate
    arguments.
    """
    positional = [parameter for parameter in rule.parameters if not parameter.keyword_only]
    return bool(positional) and positional[-1].name in ("size", "shape", "dims", "repeats")
