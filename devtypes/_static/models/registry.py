"""Holds the table that maps a library function's dotted name to the Python function that models it."""

from collections.abc import Callable

from devtypes._static.domain.structures import Call, Value
from devtypes._static.semantics.evaluator import Evaluator

Model = Callable[[Evaluator, Call], Value]
MODELS: dict[str, Model] = {}


def models(*names: str) -> Callable[[Model], Model]:
    """Return a decorator that registers a function as the model of the library functions `names`."""

    def register(model: Model) -> Model:
        MODELS.update(dict.fromkeys(names, model))
        return model

    return register
