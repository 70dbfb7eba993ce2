"""Defines an interpreter that also follows float64 data, for a GPU that has no such dtype."""

import ast

from devtypes._core import codes
from devtypes._ops import RuleBook
from devtypes._rules import guesses
from devtypes._rules.diagnoses import Refused
from devtypes._source.sites import Site
from devtypes._static.checks.evidence import Candidate
from devtypes._static.domain.queries import is_number, place_of
from devtypes._static.domain.references import External, Method
from devtypes._static.domain.structures import Call, Value
from devtypes._static.domain.values import Array, Place
from devtypes._static.eval import calls
from devtypes._static.eval.walker import Walker
from devtypes._static.source import api_names
from devtypes._static.source.index import Source
from devtypes._static.source.sources import Sources

_FLOAT64 = frozenset({"torch.float64", "torch.double", "numpy.float64", "numpy.double", "builtins.float"})
_ADVICE = 'convert it first, with "dtype=torch.float32" or ".float()"'


class Float64Walker(Walker):
    """An interpreter that reports float64 data which reaches an MPS device. Where it loses a dtype, it says nothing."""

    def __init__(self, source: Source, sources: Sources, rules: RuleBook) -> None:
        self._doubles: dict[Value, Site] = {}
        """The arrays that are known to be float64, each with the expression that made it so."""
        self._latest: dict[ast.AST, Value] = {}
        """The value that each expression had when it last ran."""
        super().__init__(source, sources, rules)

    def evaluate(self, node: ast.expr) -> Value:
        value = self._latest[node] = super().evaluate(node)
        if type(value) is Array and isinstance(node, (ast.Subscript, ast.BinOp)):
            parts = (node.value,) if isinstance(node, ast.Subscript) else (node.left, node.right)
            for operand in filter(None, map(self._latest.get, parts)):
                # A tensor with no dimensions does not widen the other operand.
                if operand in self._doubles and type(operand) is Array and operand.rank:
                    self._doubles.setdefault(value, self._doubles[operand])
        return value

    def call(self, callee: Value, arguments: Call) -> Value:
        result = calls.call(self, callee, arguments)
        if type(result) is Array and (origin := self._origin(callee, arguments)) is not None:
            if result.framework == "torch" and (place := result.place) is not None and self._may_be_mps(place):
                self._report(origin, place, arguments.node)
            else:
                self._doubles[result] = origin
        return result

    def _origin(self, callee: Value, call: Call) -> Site | None:
        """Return the expression that makes a call's result float64, or None if that is not known to be."""
        dtypes = [value for value in call.args if type(value) is External]
        if (dtype := call.kwargs.get("dtype") or next(iter(dtypes), None)) is not None:
            is_library = isinstance(callee, (External, Method))
            return self.ctx.site(call.node) if is_library and getattr(dtype, "name", "") in _FLOAT64 else None
        if call.more_args or call.more_kwargs:
            return None
        if type(callee) is Method:
            if callee.name == "double":
                return self.ctx.site(call.node)
            is_plain_move = callee.name == "to" and len(call.args) < 2 and all(map(_is_device, call.args))
            keeps = is_plain_move or api_names.keeps_dtype(callee.name)
            return self._doubles.get(callee.receiver) if keeps else None
        if type(callee) is not External:
            return None
        if api_names.makes_float64(callee.name):
            takes_dtype_second = not callee.name.startswith(("numpy.random.", "numpy.l"))
            may_have_dtype = takes_dtype_second and not all(map(is_number, call.args[1:]))
            return None if may_have_dtype else self.ctx.site(call.node)
        keeps = api_names.keeps_dtype(callee.name.rpartition(".")[2]) and len(call.args) == 1
        return self._doubles.get(call.first()) if keeps else None

    def _may_be_mps(self, place: Place) -> bool:
        """Return whether a device can be a Mac's GPU, on a path that has not asked which device it is."""
        if any(test.about_device for test in self.state.tests):
            return False
        if place.device.kind == "auto":
            return place.named_at is not None and "mps" in ast.unparse(place.named_at.node)
        return place.device.is_free or place.device.name == "mps"

    def _report(self, origin: Site, place: Place, node: ast.AST) -> None:
        site = self.ctx.site(node)
        where = f", from line {origin.line}," if origin.source is site.source and origin.line != site.line else ""
        reason = f"float64 data{where} is put on the GPU, but MPS has no float64"
        diagnosis = Refused(site=site, code=codes.UNSUPPORTED, reason=reason, operator_advice=_ADVICE)
        self.checker.propose(Candidate(diagnosis, places=(place,)), node)


def _is_device(value: Value) -> bool:
    """Return whether the argument of `.to()` names a device, and so leaves the dtype as it is."""
    return type(value) is not Array and (
        place_of(value) is not None or guesses.names_device(getattr(value, "name", ""))
    )
