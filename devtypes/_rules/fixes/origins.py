"""Source edits that put a tensor or a layer on the right device at the line that creates, loads or moves it."""

import ast
from typing import Literal

from devtypes._core.spellings import LEGACY_DTYPE_NAMES
from devtypes._ops import Role
from devtypes._rules.diagnoses import Misplaced, OmittedDevice
from devtypes._rules.fixes import aliases, proofs
from devtypes._rules.fixes.expressions import built_in_rules
from devtypes._source import edits, imports, syntax, variables
from devtypes._source.edits import Edits
from devtypes._source.sites import Site
from devtypes._source.syntax import callee_name, keyword, last_name

_SHARES_ARGUMENT = ("from_numpy", "as_tensor", "asarray", "frombuffer", "from_dlpack")


def takes_device(call: ast.Call) -> bool:
    """Return whether the torch function that a call names has a parameter `device`."""
    name = callee_name(call)
    if name in ("Generator", "generate_square_subsequent_mask"):
        return True
    overloads = built_in_rules().lookup(f"torch.{name}")
    return any(parameter.role is Role.DEVICE for rule in overloads for parameter in rule.parameters)


def is_tied_to_cpu(call: ast.Call) -> bool:
    """Return whether a factory call has an argument that a GPU may refuse beside `device=`."""
    return any(keyword(call, name) for name in (None, "generator", "out", "pin_memory"))


def place_on(diagnosis: Misplaced, device: str) -> Edits:
    """Return the source edits that make the line which created, loaded or moved a tensor put it on `device`."""
    site, call = diagnosis.site, diagnosis.site.call
    if call is None or diagnosis.origin in ("batch", "state"):
        return ()
    if diagnosis.origin in ("layer", "layer in call"):
        return edits.append(call, f".to({device})") if diagnosis.is_value_of_site else ()
    if diagnosis.origin == "move":
        return _redirect_move(diagnosis, call, device)
    if diagnosis.origin == "load":
        return _load_onto(site, call, device)
    if diagnosis.wrong.device.kind == "cpu" and _shares_for_a_reason(site, call):
        return ()
    if (given := keyword(call, "device")) is not None:
        return () if keyword(call, "pin_memory") or site.text(given) == device else edits.replace(given, device)
    if diagnosis.wrong.device.kind != "cpu":
        return _replace_legacy_constructor(diagnosis, call, device)
    return _create_on(site, call, device)


def place_result(site: Site, device: str) -> Edits:
    """Return the source edits that put on `device` the result of a factory that names none, or of a bare `.cuda()`."""
    call = site.call
    if call is None or keyword(call, "device") is not None or _shares_for_a_reason(site, call):
        return ()
    if site.callee == "cuda":
        return () if call.args or call.keywords else edits.replace_method(site.source, call, f".to({device})")
    return () if "cuda" in site.text(call.func) else _create_on(site, call, device)


def pass_device(diagnosis: OmittedDevice, device: str) -> Edits:
    """Return the source edits that add the omitted device keyword to a call, unless it may be given in another way."""
    call, callee = diagnosis.site.call, diagnosis.callee or diagnosis.made_at.function
    if call is None or callee is None or not syntax.certainly_omits(call, callee, diagnosis.parameter):
        return ()
    if any(parameter.arg == diagnosis.parameter for parameter in callee.args.posonlyargs):
        return ()
    return edits.add_keywords(diagnosis.site.source, call, f"{diagnosis.parameter}={device}")


def follow_guard(diagnosis: Misplaced) -> Edits:
    """Return the source edits that turn `"cuda" if x.is_cuda else "cpu"` into `x.device`, fixing all of its uses."""
    named = diagnosis.named_at
    if named is None or named.source is not diagnosis.site.source:
        return ()
    nesting = named.nesting()
    choice = next((node for node in nesting[-3:] if isinstance(node, ast.IfExp)), None)
    if choice is None or not isinstance(choice.test, ast.Attribute) or choice.test.attr != "is_cuda":
        return ()
    sides = [ast.unparse(side).removeprefix("torch.device(").strip("')") for side in (choice.body, choice.orelse)]
    if sides != ["cuda", "cpu"]:
        return ()
    # A device object equals no string, and has none of its methods.
    names = {last_name(target) for target in getattr(named.statement, "targets", ())}
    uses = (node for node in ast.walk(nesting[0]) if isinstance(node, (ast.Compare, ast.Attribute, ast.BinOp)))
    if any(last_name(part) in names for use in uses for part in ast.iter_child_nodes(use)):
        return ()
    return edits.replace(choice, f"{ast.unparse(choice.test.value)}.device")


def remove_needless_move(diagnosis: Misplaced) -> Edits:
    """Return the source edits that remove a `.cuda()` or `.cpu()` which takes a tensor off the right device.

    A `.cpu()` goes only if the failing operation is its sole use.
    """
    site = diagnosis.site
    if site.call is not None and site.callee == "cpu" and diagnosis.use.node in site.ancestors():
        return edits.replace_method(site.source, site.call, "")
    return remove_cuda_call(site)


def remove_cuda_call(site: Site) -> Edits:
    """Return the source edits that remove a `.cuda()` call. The statement `x = x.cuda()` becomes `pass`."""
    call, moved = site.call, syntax.receiver(site.node)
    if call is None or moved is None or site.callee != "cuda":
        return ()
    match site.parent:
        case ast.Assign([target]) as statement if ast.unparse(target) == ast.unparse(moved):
            return edits.replace(statement, "pass")
    return edits.replace_method(site.source, call, "")


def _shares_for_a_reason(site: Site, call: ast.Call) -> bool:
    """Return whether a tensor is made on an array's memory, and the code writes to one of the two."""
    if not call.args or not (site.callee in _SHARES_ARGUMENT or site.callee.endswith("Tensor")):
        return False
    data = call.args[0]
    is_size = site.callee.endswith("Tensor") and _legacy_argument_kind(site, data) == "size"
    return not is_size and aliases.copy_loses_write(site, data)


def _create_on(site: Site, call: ast.Call, device: str) -> Edits:
    """Return the source edits that add `device=` to a torch factory call, or `.to()` if it takes no device."""
    name = imports.meaning(site.source, call.func)
    if not name.startswith("torch."):
        return ()
    if takes_device(call) and not is_tied_to_cpu(call):
        return edits.add_keywords(site.source, call, f"device={device}") or edits.append(call, f".to({device})")
    # A moved copy of a leaf is no leaf, and a generator cannot move.
    if keyword(call, "requires_grad") or keyword(call, "out") or name in ("torch.Generator", "torch.nn.Parameter"):
        return ()
    return edits.append(call, f".to({device})")


def _load_onto(site: Site, call: ast.Call, device: str) -> Edits:
    if imports.meaning(site.source, call.func) != "torch.load" or len(call.args) > 1 or keyword(call, None):
        return ()
    if (given := keyword(call, "map_location")) is not None:
        return edits.replace(given, device)
    return edits.add_keywords(site.source, call, f"map_location={device}")


def _redirect_move(diagnosis: Misplaced, call: ast.Call, device: str) -> Edits:
    """Return the source edits that point `.cuda()`, `.type()` or `.to()` at `device`, keeping its other options."""
    source, method = diagnosis.site.source, callee_name(call)
    if any(isinstance(argument, ast.Starred) for argument in call.args) or keyword(call, None):
        return ()
    options = [ast.unparse(given) for given in call.keywords if given.arg not in ("device", "dtype")]
    options += [f"non_blocking={ast.unparse(argument)}" for argument in call.args[1:2]]
    if method == "cuda":
        return edits.replace_method(source, call, f".to({', '.join([device, *options])})")
    if method == "type":
        kind = keyword(call, "dtype") or next(iter(call.args), None)
        dtype = _dtype_of(diagnosis, _legacy_type(diagnosis, kind))
        return edits.replace_method(source, call, f".to({', '.join([device, dtype, *options])})") if dtype else ()
    # `.to(other)` takes the other's dtype too, and a move to the CPU is made for a reason.
    given = syntax.device_argument(call)
    if method != "to" or given is None or diagnosis.wrong.device.kind == "cpu" or diagnosis.moves_to_tensor:
        return ()
    return () if diagnosis.site.text(given) == device else edits.replace(given, device)


def _legacy_type(diagnosis: Misplaced, written: ast.expr | None) -> str | None:
    """Return a name such as "FloatTensor" for a legacy type, which may have been given another name elsewhere."""
    for node in (written, diagnosis.named_at.node if diagnosis.named_at else None):
        name = str(node.value).rpartition(".")[2] if isinstance(node, ast.Constant) else last_name(node)
        is_direct = isinstance(node, ast.Constant | ast.Attribute)
        if name in LEGACY_DTYPE_NAMES and (is_direct or diagnosis.named_at is None):
            return name
    return None


def _dtype_of(diagnosis: Misplaced, legacy_type: str | None) -> str | None:
    """Return the dtype of a legacy type such as "FloatTensor", spelled with the imports of the file to fix."""
    return imports.spelling(diagnosis.site.source, f"torch.{LEGACY_DTYPE_NAMES[legacy_type]}") if legacy_type else None


def _replace_legacy_constructor(diagnosis: Misplaced, call: ast.Call, device: str) -> Edits:
    """Return the source edits that rewrite a call such as `torch.cuda.FloatTensor(...)` to create on `device`."""
    site, legacy_type = diagnosis.site, _legacy_type(diagnosis, call.func)
    dtype, torch = _dtype_of(diagnosis, legacy_type), imports.spelling(site.source, "torch")
    if dtype is None or torch is None or call.keywords or not call.args:
        return ()
    kind = "size" if len(call.args) > 1 else _legacy_argument_kind(site, call.args[0])
    if any(target.expression == f"{site.text(call.args[0])}.device" for target in diagnosis.targets):
        kind = kind or "tensor"
    if kind == "array":
        renamed = edits.replace(call.func, f"{torch}.{legacy_type}")
        return renamed and renamed + edits.append(call, f".to({device})")
    if not kind:
        return ()  # No other function takes both a number as a size, and a tensor on any device as data.
    factory = {"size": "empty", "list": "tensor", "tensor": "as_tensor"}[kind]
    renamed = edits.replace(call.func, f"{torch}.{factory}")
    added = edits.add_keywords(site.source, call, f"dtype={dtype}, device={device}")
    return renamed + added if renamed and added else ()


def _legacy_argument_kind(site: Site, argument: ast.expr) -> Literal["size", "list", "array", "tensor", ""]:
    """Return what the only argument of a legacy constructor is, or "" if the text does not tell."""
    if isinstance(argument, ast.Name) and not proofs.is_always_tensor(argument, site):
        values = variables.assigned_values(argument.id, site)
        known = values[0] if len(values) == 1 and not isinstance(values[0], ast.Name) else None
        return _legacy_argument_kind(site.on(known), known) if known else ""
    sized = argument.value if isinstance(argument, ast.Subscript) else argument
    if isinstance(argument, ast.Constant | ast.Starred) or last_name(sized) == "shape":
        return "size"
    if callee_name(sized) in ("size", "len", "numel"):
        return "size"
    if isinstance(argument, ast.List | ast.ListComp):
        return "list"
    if isinstance(argument, ast.Call) and imports.meaning(site.source, argument.func).startswith("numpy."):
        return "array"
    if callee_name(argument) in ("numpy", "tolist", "astype"):
        return "array"
    return "tensor" if proofs.is_always_tensor(argument, site) else ""
