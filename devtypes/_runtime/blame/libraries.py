"""Finds the user's line that caused a device error inside a library, and not the loop or `fit` that ran into it."""

import ast
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from devtypes._rules.diagnoses import UnsupportedData, WrongGenerator
from devtypes._runtime.base import mode
from devtypes._runtime.blame.context import FaultContext
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.objects import is_a, stored, tensors_and_modules_in
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy, Placement, on_record, recorded, tensors_in
from devtypes._source.instructions import site_at, site_of_function
from devtypes._source.sites import Site

_DEPTH = 3


def wrong_generator(context: FaultContext, operands: tuple[FaultOperand, FaultOperand]) -> WrongGenerator | None:
    """Return a diagnosis if a library drew random numbers from a generator on the wrong device.

    It blames the line that made the generator, or else the loader that lacks one.
    """
    generator, drawn = operands if operands[0].label == "the generator" else operands[::-1]
    if generator.label != "the generator" or not frames.is_author_a_library():
        return None
    site = _users_site(generator.place)
    is_given = site is not None and site.callee == "Generator"
    if not is_given:
        owners = (frame.f_locals.get("self") for frame in frames.stack())
        built = next(
            filter(None, (on_record(owner, "built") for owner in owners if is_a(owner, torch.utils.data.Sampler))), None
        )
        site = site_at(built) if built is not None and frames.is_users(built) else None
    if site is None:
        return None
    devices = {"device": generator.place.device.type, "wanted": drawn.place.device.type}
    return WrongGenerator(site=site, use=context.use, is_given=is_given, **devices)


def unsupported_data(context: FaultContext, result: FaultOperand) -> UnsupportedData | None:
    """Return a diagnosis that blames the line which made data of a dtype the GPU lacks, if a library moved it there."""
    if result.tensor is None or not frames.is_author_a_library():
        return None
    dtype = result.tensor.dtype
    sources = (recorded(tensor) for tensor in tensors_in(mode.running_arguments()) if tensor.dtype is dtype)
    place = next((source for source in sources if source is not None and not source.on_gpu), None)
    if place is None or (place.batch is not None and place.line is None):
        return None
    site = _users_site(place)
    if place.dataset is not None and (site is None or place.line == place.batch):  # The loader itself made the tensor.
        site = _in_dataset(place.dataset, dtype)
    if site is None or site.shares_line(context.use):
        return None
    name = str(dtype).removeprefix("torch.")
    return UnsupportedData(site=site, use=context.use, dtype=name, device=result.place.device.type)


def _users_site(place: Placement) -> Site | None:
    is_known = place.line is not None and place.cause is not PlacedBy.UNKNOWN and frames.is_users(place.line)
    return site_at(place.line) if place.line is not None and is_known else None


def _in_dataset(dataset: Any, dtype: torch.dtype) -> Site | None:
    """Return the line that made a dataset's tensor or array of this dtype, or else the one that returns its items."""
    for found in tensors_and_modules_in(dataset, _DEPTH):
        place = recorded(found) if is_a(found, Tensor) and found.dtype is dtype else None
        if place is not None and (site := _users_site(place)) is not None:
            return site
    while "dataset" in stored(dataset) and type(dataset).__module__.startswith("torch."):  # A Subset wraps another.
        dataset = stored(dataset)["dataset"]
    getter, constructor = (_method(type(dataset), name) for name in ("__getitem__", "__init__"))
    if getter is None:
        return None
    name = str(dtype).removeprefix("torch.")
    arrays = {
        key for key, value in stored(dataset).items() if type(value).__name__ == "ndarray" and value.dtype == name
    }
    read = {node.attr for node in ast.walk(getter.node) if isinstance(node, ast.Attribute)} & arrays
    if constructor is not None and len(read) == 1:
        for node in ast.walk(constructor.node):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr in read:
                return constructor.on(node)
    returns = [node.value for node in ast.walk(getter.node) if isinstance(node, ast.Return) and node.value is not None]
    return getter.on(returns[-1]) if returns else None


def _method(kind: type, name: str) -> Site | None:
    function = getattr(kind, name, None)
    if not isinstance(function, FunctionType) or function.__module__.startswith("torch."):
        return None
    return site_of_function(function.__code__)
