"""Models datasets and `DataLoader`, to work out which device their batches are on."""

import ast

from devtypes._static.checks import host_only, mismatch
from devtypes._static.context import Context
from devtypes._static.domain.devices import CPU
from devtypes._static.domain.joins import blend
from devtypes._static.domain.queries import array_of, contents, is_none, is_number, place_of
from devtypes._static.domain.references import CONTENTS, OPEN, Dict, Instance
from devtypes._static.domain.structures import NUMBER, UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import Array, Const, Operand, Symbolic
from devtypes._static.models.registry import models
from devtypes._static.semantics import subscripts, symbols
from devtypes._static.semantics.evaluator import Evaluator

LOADER = "torch.utils.data.DataLoader"


def _dataset_of(item: Value) -> Instance:
    dataset = Instance(None, "torch.utils.data.Dataset")
    dataset.slots[CONTENTS] = Seq((item,), False)
    return dataset


@models("torch.utils.data.TensorDataset")
def _tensor_dataset(ev: Evaluator, call: Call) -> Value:
    rows = (
        subscripts.row(array) if (array := array_of(ev.state.present(value))) else Array(None) for value in call.args
    )
    return UNKNOWN if call.more_args else _dataset_of(Seq(tuple(rows), kind="tuple"))


@models("torch.utils.data.Subset")
def _subset(ev: Evaluator, call: Call) -> Value:
    return call.first("dataset")


@models("torch.utils.data.random_split", "torch.utils.data.dataset.random_split")
def _random_split(ev: Evaluator, call: Call) -> Value:
    return Seq((call.first("dataset"),), False)


@models(LOADER)
def _loader(ev: Evaluator, call: Call) -> Value:
    loader = Instance(None, LOADER)
    loader.slots.update([("dataset", call.first("dataset")), *call.kwargs.items()])
    loader.sites["dataset"] = ev.ctx.site(call.node)
    if call.more_kwargs:
        loader.slots.setdefault("collate_fn", UNKNOWN)
    return loader


def batch(ev: Evaluator, loader: Instance, node: ast.AST) -> Value:
    """Return the abstract batch that iterating over a DataLoader yields, and check its pinning and shuffling."""
    dataset, collate = ev.state.present(loader.slots["dataset"]), loader.slots.get("collate_fn")
    if OPEN in loader.slots:
        return symbols.batch(ev.ctx, node, sure=False)
    if type(dataset) is Instance and dataset.cls is not None and dataset.cls.defines("__getitem__"):
        item = ev.call_method(dataset, "__getitem__", node, NUMBER)
    else:
        item = UNKNOWN if type(dataset) is Symbolic else blend(ev.items_of(dataset, node).values)
    # A dataset that the caller supplies may keep its tensors on the GPU; a library's does not.
    is_library = place_of(dataset) is None
    mismatch.check_shuffling(ev.checker, loader)
    if collate is None or is_none(collate):
        result = _collated(ev.ctx, item, node, is_library)
    else:
        result = ev.call(collate, Call(node, [Seq((item,), False)]))
        result = symbols.batch(ev.ctx, node, sure=False) if result is UNKNOWN else result
    if type(pins := loader.slots.get("pin_memory")) is Const and pins.value:
        site = loader.sites["dataset"]
        for part in contents(result) if site.source is ev.ctx.scope.source else ():
            if type(part) is Array:
                advice = "keep the batches on the CPU until they leave the loader, or drop pin_memory"
                host_only.check(
                    ev.checker, Operand(part, part, label="its batch"), site.node, "pin_memory=True", advice
                )
    return result


def _collated(ctx: Context, item: Value, node: ast.AST, is_library: bool, depth: int = 3) -> Value:
    item = ctx.state.present(item)
    if type(item) is Seq and item.items.exact and depth:
        return Seq(tuple(_collated(ctx, part, node, is_library, depth - 1) for part in item.items.values))
    if type(item) is Dict and depth:
        return Dict({key: _collated(ctx, part, node, is_library, depth - 1) for key, part in item.slots.items()})
    on_cpu = ctx.place(CPU, node, "batch")
    if type(item) is Array:
        stays = item.framework == "torch" and (item.place is None or item.place.device.kind != "cpu")
        return Array(item.place if stays else on_cpu, item.rank + 1, item.exact)
    if is_number(item):
        return Array(on_cpu, 1, exact=True)
    return symbols.batch(ctx, node, sure=is_library and place_of(item) is None)
