"""Edits that put a tensor or a layer on the right device in the first place."""

import ast

from devtypes._ops import Role, RuleBook
from devtypes._source import edits, imports, syntax
from devtypes._source.edits import Edits
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.domain.values import Place
from devtypes._static.fixes import flow

_DTYPES = {
    "FloatTensor": "float32",
    "DoubleTensor": "float64",
    "HalfTensor": "float16",
    "BFloat16Tensor": "bfloat16",
    "ByteTensor": "uint8",
    "CharTensor": "int8",
    "ShortTensor": "int16",
    "IntTensor": "int32",
    "LongTensor": "int64",
    "BoolTensor": "bool",
}


def takes_device(rules: RuleBook, call: ast.Call) -> bool:
    name = last_name(call.func)
    if name in ("Generator", "generate_square_subsequent_mask"):
        return True
    return any(parameter.role is Role.DEVICE for rule in rules.lookup(f"torch.{name}") for parameter in rule.parameters)


def place_on(rules: RuleBook, fault: Place, device: str) -> Edits:
    """Make the origin of `fault` give its result on `device`."""
    source, call = fault.site.source, fault.site.node
    if not isinstance(call, ast.Call):
        return ()
    if fault.how == "layer":
        return edits.append(call, f".to({device})")
    if fault.how == "move":
        return _redirect(fault, call, device)
    if fault.how not in ("default", "literal", "given"):
        return ()
    if (given := syntax.keyword(call, "device")) is not None:
        return edits.replace(given, device)
    if fault.device.kind != "cpu":
        return _modernize(fault, call, device)
    name = imports.meaning(source, call.func)
    if not name.startswith("torch."):
        return ()
    is_tied = any(syntax.keyword(call, each) for each in (None, "generator", "out", "pin_memory"))
    if takes_device(rules, call) and not is_tied and (added := edits.add_keywords(source, call, f"device={device}")):
        return added
    # A moved copy of a leaf is no leaf, and a generator cannot move.
    cannot_move = syntax.keyword(call, "requires_grad") or syntax.keyword(call, "out") or name == "torch.Generator"
    return () if cannot_move else edits.append(call, f".to({device})")


def follow_guard(fault: Place) -> Edits:
    """Turn `"cuda" if x.is_cuda else "cpu"` into `x.device`, which mends every use of it."""
    named = fault.named_at
    if named is None or named.source is not fault.site.source:
        return ()
    path = flow.path_to(named)
    choice = next((node for node in path[-3:] if isinstance(node, ast.IfExp)), None)
    if choice is None or not isinstance(choice.test, ast.Attribute) or choice.test.attr != "is_cuda":
        return ()
    sides = [ast.unparse(side).removeprefix("torch.device(").strip("')") for side in (choice.body, choice.orelse)]
    statement = flow.statement_of(named)
    names = {last_name(target) for target in getattr(statement, "targets", ())}
    # A device object equals no string, and has none of its methods.
    uses = (node for node in ast.walk(path[0]) if isinstance(node, (ast.Compare, ast.Attribute, ast.BinOp)))
    if sides != ["cuda", "cpu"] or any(last_name(part) in names for use in uses for part in ast.iter_child_nodes(use)):
        return ()
    return edits.replace(choice, f"{ast.unparse(choice.test.value)}.device")


def remove_move(site: Site) -> Edits:
    """Take away a `.cuda()` that does nothing else."""
    call = site.node
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute) or call.func.attr != "cuda":
        return ()
    statement = flow.statement_of(site)
    is_whole = isinstance(statement, ast.Assign) and statement.value is call
    if statement and is_whole and ast.unparse(statement).rpartition(" = ")[0] == ast.unparse(call.func.value):
        return edits.between(syntax.start(statement), syntax.end(statement), "pass")
    return edits.replace_method(site.source, call, "")


def _redirect(fault: Place, call: ast.Call, device: str) -> Edits:
    source, method = fault.site.source, last_name(call.func)
    if any(isinstance(each, ast.Starred) for each in call.args) or syntax.keyword(call, None):
        return ()
    options = [ast.unparse(each) for each in call.keywords if each.arg not in ("device", "dtype")]
    options += [f"non_blocking={ast.unparse(each)}" for each in call.args[1:2]]
    if method == "cuda":
        return edits.replace_method(source, call, f".to({', '.join([device, *options])})")
    if method == "type" and (dtype := _dtype(fault, syntax.keyword(call, "dtype") or call.args[0])):
        return edits.replace_method(source, call, f".to({', '.join([device, dtype, *options])})")
    given = syntax.keyword(call, "device") or next(iter(call.args), None)
    # `.to(other)` takes the other's dtype too, and a move to the CPU is made for a reason.
    if method == "to" and given is not None and fault.device.kind != "cpu" and _names_no_tensor(fault, given):
        return edits.replace(given, device)
    return ()


def _names_no_tensor(fault: Place, given: ast.expr) -> bool:
    held = fault.scope and flow.peek(fault.scope, given)
    return not hasattr(held, "rank") and not hasattr(held, "members")


def _dtype(fault: Place, written: ast.expr) -> str | None:
    """The dtype of a legacy tensor type, which may have been given a name elsewhere."""
    for node in (written, fault.named_at.node if fault.named_at else None):
        name = str(node.value).rpartition(".")[2] if isinstance(node, ast.Constant) else last_name(node)
        is_direct = isinstance(node, ast.Constant) or (isinstance(node, ast.Attribute) and "." in ast.unparse(node))
        if name in _DTYPES and (is_direct or fault.named_at is None):
            return imports.spelling(fault.site.source, f"torch.{_DTYPES[name]}")
    return None


def _modernize(fault: Place, call: ast.Call, device: str) -> Edits:
    """Replace a call of `torch.cuda.FloatTensor` or its kin, which takes either sizes or data."""
    source, dtype = fault.site.source, _dtype(fault, call.func)
    torch = imports.spelling(source, "torch")
    if dtype is None or torch is None or call.keywords or not call.args:
        return ()
    first = call.args[0]
    is_size = last_name(getattr(first, "func", first)) in ("size", "shape") or isinstance(first, ast.Constant)
    if len(call.args) > 1 or is_size or isinstance(first, (ast.List, ast.ListComp)):
        factory = "empty" if len(call.args) > 1 or is_size else "tensor"
        renamed = edits.replace(call.func, f"{torch}.{factory}")
        if renamed and (added := edits.add_keywords(source, call, f"dtype={dtype}, device={device}")):
            return renamed + added
    legacy = next(name for name, short in _DTYPES.items() if dtype.endswith(f".{short}"))
    renamed = edits.replace(call.func, f"{torch}.{legacy}")
    return renamed and renamed + edits.append(call, f".to({device})")
