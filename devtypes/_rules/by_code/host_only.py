"""`device-host-only`: a tensor that can be on a GPU goes where only a CPU tensor may."""

import ast

from devtypes._rules import phrases
from devtypes._rules.diagnoses import IndexOnGpu, NeedsCpu, Operand
from devtypes._rules.fixes import aliases, proofs, uses
from devtypes._rules.rulings import Repair, Ruling
from devtypes._source import edits, syntax
from devtypes._source.sites import Site

_SHARED_MEMORY = (
    "this code relies on memory that is shared with the tensor, and a copy from .cpu() would lose a write: "
    "work on the tensor itself, or copy the values back"
)


def needs_cpu(diagnosis: NeedsCpu) -> Ruling:
    """Return the message, advice and fix for a GPU tensor that is given to CPU-only code, such as `.numpy()`.

    The fix adds the missing `.cpu()`, unless the code writes through to the tensor.
    """
    advice, repairs = _advice_and_repairs(diagnosis)
    return Ruling(_message(diagnosis.consumer, diagnosis.wrong), phrases.history(diagnosis.wrong), advice, repairs)


def index_on_gpu(diagnosis: IndexOnGpu) -> Ruling:
    """Return the message, advice and fix for a GPU index into a tensor that is meant to be on the CPU."""
    site, index = diagnosis.site, diagnosis.index or _only_index(diagnosis.site.node)
    message = _message("indexing a tensor on the CPU", diagnosis.wrong)
    remarks = phrases.history(diagnosis.wrong) + phrases.history(diagnosis.reference)
    if index is None:
        return Ruling(message, remarks, "call .cpu() on the index first")
    return Ruling(message, remarks, _write_cpu(site, index), [Repair(site.source, edits.append(index, ".cpu()"))])


def _only_index(node: ast.AST) -> ast.expr | None:
    """Return the one part of a subscript that can be a tensor, if there is just one."""
    if not isinstance(node, ast.Subscript):
        return None
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    indices = [part for part in parts if not isinstance(part, ast.Slice | ast.Constant)]
    return indices[0] if len(indices) == 1 and not isinstance(indices[0], ast.List | ast.Starred) else None


def _message(consumer: str, wrong: Operand) -> str:
    where = f"is on {wrong.device}" if wrong.device.kind == "fixed" else "can be on a GPU"
    return f"{consumer} needs a CPU tensor, but {wrong.name} {where}"


def _advice_and_repairs(diagnosis: NeedsCpu) -> tuple[str, list[Repair]]:
    site, operand = diagnosis.site, diagnosis.operand
    general = diagnosis.operator_advice or "call .cpu() on it first"
    if site.callee == "pin_memory":
        return diagnosis.operator_advice or "pin it before it is moved to a GPU, or do not pin it", []
    if site.callee == "numpy" and (tensor := syntax.receiver(site.node)) is not None:
        if aliases.copy_loses_write(site, tensor):
            return _SHARED_MEMORY, []
        is_tensor = diagnosis.is_always_tensor or proofs.is_always_tensor(tensor, site)
        is_safe = is_tensor and aliases.copy_is_unnoticed(site, tensor)
        return 'add ".cpu()" before ".numpy()"', [Repair(site.source, edits.append(tensor, ".cpu()"), is_safe)]
    if operand is not None and operand in uses.movable_operands(site.node):
        if aliases.copy_loses_write(site.on(operand), operand):
            return _SHARED_MEMORY, []
        return _write_cpu(site, operand), [Repair(site.source, edits.append(operand, ".cpu()"))]
    if aliases.written_argument(site.node) is not None and diagnosis.collected_at is None:
        return _SHARED_MEMORY, []
    return general, _fetch_when_collected(diagnosis.collected_at)


def _write_cpu(site: Site, operand: ast.expr) -> str:
    is_short = isinstance(operand, ast.Name | ast.Attribute)
    return f'write "{site.text(operand)}.cpu()"' if is_short else "call .cpu() on it first"


def _fetch_when_collected(collected_at: Site | None) -> list[Repair]:
    """Return the fix that turns `losses.append(loss)` into `losses.append(loss.cpu())`, if there is one."""
    if collected_at is None or collected_at.call is None or collected_at.callee != "append":
        return []
    item = collected_at.call.args[0] if len(collected_at.call.args) == 1 else None
    if item is None or isinstance(item, ast.Starred) or aliases.copy_loses_write(collected_at.on(item), item):
        return []
    return [Repair(collected_at.source, edits.append(item, ".cpu()"))]
