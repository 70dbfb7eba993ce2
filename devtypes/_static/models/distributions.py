"""Models `torch.distributions`: a distribution is on the device of its parameters, and
`Module.to()` does not move it.
"""

from devtypes._ops import Exemption
from devtypes._static.checks.checker import Checker
from devtypes._static.domain import ranks
from devtypes._static.domain.queries import array_of, contents, is_none, is_number
from devtypes._static.domain.references import CONTENTS, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import Array, Operand, Symbolic
from devtypes._static.models.registry import models
from devtypes._static.semantics import constraints
from devtypes._static.semantics.evaluator import Evaluator

_SUMMARIES = ("entropy", "mean", "mode", "stddev", "variance", "loc", "scale", "probs", "logits")


def construct(checker: Checker, name: str, call: Call) -> Value:
    distribution = Instance(None, name)
    given = [
        checker.state.present(value)
        for key, value in (*enumerate(call.args), *call.kwargs.items())
        if key != "validate_args"
    ]
    parts = [part for value in given for part in _parameters(value) if not _is_plain(part)]
    if call.more_args or call.more_kwargs:
        parts.append(UNKNOWN)
    # Numbers alone become CPU scalars.
    distribution.slots[CONTENTS] = Seq(tuple(parts) or (Array(checker.ctx.default_place(call.node), 0, exact=True),))
    _home(checker, [distribution], call)
    return distribution


def _is_plain(value: Value) -> bool:
    return is_number(value) or is_none(value) or (type(value) is Symbolic and value.is_number)


def _parameters(value: Value) -> list[Value]:
    is_distribution = type(value) is Instance and value.library.startswith("torch.distributions.")
    return (
        list(contents(value.slots.get(CONTENTS, UNKNOWN))) if type(value) is Instance and is_distribution else [value]
    )


def _home(checker: Checker, values: list[Value], call: Call) -> Array:
    parts = [part for value in values for part in _parameters(checker.state.present(value))]
    operands = [
        operand for part in parts if (operand := constraints.operand(checker.state, part, Exemption.CPU_SCALAR))
    ]
    anchor: Operand | None = constraints.constrain(checker, operands, call.node) if operands else None
    rank = max(((array := array_of(part)) and array.rank) or 0 for part in parts) if parts else 0
    return Array(None if anchor is None or anchor.doubts else anchor.array.place, rank)


def method(checker: Checker, distribution: Instance, name: str, call: Call) -> Value:
    if name in ("sample", "rsample"):
        home, shape = _home(checker, [distribution], call), call.get(0, "sample_shape")
        drops_one = distribution.library.endswith(".Categorical")
        return Array(home.place, max(home.rank - drops_one, 0) + (ranks.of_size([shape])[0] if shape else 0))
    if name in ("log_prob", "cdf", "icdf"):
        return Array(_home(checker, [distribution, call.first("value")], call).place)
    if name in _SUMMARIES:
        return Array(_home(checker, [distribution], call).place)
    return distribution if name == "expand" else UNKNOWN


@models("torch.distributions.kl_divergence", "torch.distributions.kl.kl_divergence")
def _divergence(ev: Evaluator, call: Call) -> Value:
    return Array(_home(ev.checker, call.values(), call).place)
