"""Finds the model for a library's function, class or method by its dotted name."""

from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Call, Value
from devtypes._static.models import (
    autograd,
    constructors,
    copies,
    data,
    distributions,
    foreign,
    iterables,
    layers,
    modules,
    optimizers,
    plots,
    python,
    reflection,
    runtime,
)
from devtypes._static.models.registry import MODELS, Model
from devtypes._static.semantics.evaluator import Evaluator

# Importing a module registers its models.
_REGISTERED = (autograd, constructors, copies, data, foreign, iterables, plots, python, reflection, runtime)


def find(name: str) -> Model | None:
    return MODELS.get(name)


def construct(ev: Evaluator, name: str, call: Call) -> Value | None:
    """Return a new abstract object of the library class `name`, or None if no such class is known."""
    short = name.rpartition(".")[2]
    if not short[:1].isupper():
        return None
    if name == f"torch.optim.{short}" and "LR" not in short and "Schedul" not in short:
        return optimizers.construct(ev.checker, name, call)
    if name == f"torch.distributions.{short}":
        return distributions.construct(ev.checker, name, call)
    return layers.construct(ev, name, call)


def method(ev: Evaluator, instance: Instance, name: str, call: Call) -> Value:
    """Evaluate a call of a method that `instance` has from a library class, and return its result."""
    if instance.library.startswith("torch.optim."):
        return optimizers.method(ev, instance, name, call)
    if instance.library.startswith("torch.distributions."):
        return distributions.method(ev.checker, instance, name, call)
    if instance.library == foreign.DEVICES and name == "__getitem__":
        return foreign.jax_device(ev.ctx, instance, call.first(), call.node)
    return modules.method(ev, instance, name, call)
