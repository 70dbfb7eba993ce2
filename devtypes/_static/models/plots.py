"""Models the functions of Matplotlib that return axes, whose drawing methods have stubs."""

from devtypes._static.domain.references import CONTENTS, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Value
from devtypes._static.models.registry import models
from devtypes._static.semantics.evaluator import Evaluator

_AXES = "matplotlib.axes.Axes"


@models("matplotlib.pyplot.gca", "matplotlib.pyplot.subplot", "matplotlib.pyplot.axes")
def _axes(ev: Evaluator, call: Call) -> Value:
    return Instance(None, _AXES)


@models("matplotlib.pyplot.subplots")
def _subplots(ev: Evaluator, call: Call) -> Value:
    """Return a figure and its axes. One value stands for a single axes object, a row of them and a grid."""
    grid = Instance(None, _AXES)
    for _ in range(2):
        inner, grid = grid, Instance(None, _AXES)
        grid.slots[CONTENTS] = Seq((inner,), False)
    return Seq((UNKNOWN, grid), kind="tuple")
