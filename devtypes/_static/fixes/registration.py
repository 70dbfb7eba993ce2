"""Edits that make `Module.to()` reach what a module holds."""

import ast
from collections.abc import Iterator

from devtypes._diagnostics import safety
from devtypes._source import edits, imports, syntax
from devtypes._source.edits import Edits
from devtypes._source.parsed import ParsedFile
from devtypes._source.sites import Site
from devtypes._source.syntax import last_name
from devtypes._static.context import Context
from devtypes._static.domain import objects
from devtypes._static.domain.queries import alternatives, contents, is_none
from devtypes._static.domain.references import Dict, Instance
from devtypes._static.domain.structures import Seq, Value
from devtypes._static.domain.values import Array, Place, Stuck
from devtypes._static.fixes import flow, origins
from devtypes._static.fixes.repair import Repair

_NO_TENSORS = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp, ast.JoinedStr)


def register(ctx: Context, stuck: Stuck, fault: Place, at_use: Edits) -> Repair:
    """`at_use` moves the tensor in the operation that fails, which serves where registering would not."""
    is_forced = fault.device.kind != "cpu"
    fallback = Repair(at_use=() if is_forced else at_use)
    path = ctx.source.ancestors(stuck.site.node) if stuck.site.source is ctx.source else []
    cls = next((node for node in reversed(path) if isinstance(node, ast.ClassDef)), None)
    module = _owner(ctx, stuck)
    if cls is None or module is None or getattr(flow.path_to(stuck.site)[0], "name", "") != "__init__":
        return fallback
    uses = ctx.source.attributes(stuck.name, cls)
    value = module.slots[stuck.name]
    release = origins.remove_move(fault.site) if is_forced and fault.site.source is ctx.source else ()
    if is_forced and not release:
        return fallback
    if is_forced and not objects.parameters(module).members and stuck.holder == "tensor":
        # A module with nothing to train is often never moved, and works only because of the `.cuda()`.
        is_read_once = sum(isinstance(use.ctx, ast.Load) for use in uses) == 1
        return Repair(release + at_use if is_read_once and at_use else ())
    if stuck.holder == "tensor":
        made = _as_buffer(ctx.source, cls, stuck, uses) if _is_plain_tensor(value, stuck) else ()
    else:
        made = () if is_forced else _as_container(ctx.source, stuck, value, uses)
    return fallback._replace(edits=made and made + release)


def move_data_first(site: Site) -> Repair:
    """Turn `nn.Parameter(data).to(device)` into `nn.Parameter(data.to(device))`."""
    move = site.node
    if not isinstance(move, ast.Call) or not isinstance(made := getattr(move.func, "value", None), ast.Call):
        return Repair()
    text = f".{last_name(move.func)}({', '.join(map(ast.unparse, [*move.args, *move.keywords]))})"
    data = next(iter(made.args), None) or syntax.keyword(made, "data")
    removed = edits.replace_method(site.source, move, "")
    return Repair(removed + edits.append(data, text) if removed and data and not isinstance(data, ast.Starred) else ())


def _owner(ctx: Context, stuck: Stuck) -> Instance | None:
    receivers = (next(iter(frame.scope.arguments.values()), None) for frame in reversed(ctx.frames))
    modules = (each for each in receivers if type(each) is Instance and each.is_module and stuck.name in each.slots)
    return next((each for each in modules if each.sites.get(stuck.name) == stuck.site), None)


def _is_plain_tensor(value: Value, stuck: Stuck) -> bool:
    options = list(alternatives(value))
    is_plain = all(is_none(each) or (type(each) is Array and not each.grad) for each in options)
    return is_plain and not stuck.name.startswith("__")


def _assignments(source: ParsedFile, uses: list[ast.Attribute]) -> Iterator[tuple[ast.Attribute, list[ast.AST]]]:
    for use in sorted(uses, key=syntax.start):
        if not isinstance(use.ctx, ast.Load):
            yield use, flow.path_to(Site(source, use))


def _as_buffer(source: ParsedFile, cls: ast.ClassDef, stuck: Stuck, uses: list[ast.Attribute]) -> Edits:
    """A buffer that is not persistent leaves the keys of `state_dict` as they are."""
    stores = list(_assignments(source, uses))
    members = {getattr(each, "name", "") for each in cls.body}
    members |= {last_name(target) for each in cls.body for target in getattr(each, "targets", ())}
    has_own_base = any(imports.meaning(source, base) != "torch.nn.Module" for base in cls.bases)
    # `register_buffer` refuses a name that the object already has.
    if stuck.name in members or (has_own_base and source.stores(stuck.name) > len(stores)):
        return ()
    if any(_makes_leaf(source.ancestors(use)[-1]) for use in uses):
        return ()
    made: Edits = ()
    registered: list[list[ast.AST]] = []
    for target, path in stores:
        statement, value = path[-2], getattr(path[-2], "value", None)
        if isinstance(statement, ast.AugAssign):
            continue
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or value is None or _is_no_tensor(value, path[0]):
            return ()
        is_covered = any(earlier[-3] in path and earlier[-3] is earlier[0] for earlier in registered)
        if getattr(path[0], "name", "") != "__init__" or is_covered:
            continue
        if len(getattr(statement, "targets", [target])) != 1 or not isinstance(target.value, ast.Name):
            return ()
        head = f'{target.value.id}.register_buffer("{stuck.name}", '
        line = source.lines[statement.lineno - 1].encode()
        written = line[syntax.end(getattr(statement, "annotation", target))[1] :]
        # Parentheses around the value are no part of its node, so the edit ends after the "=".
        offset = len(line) - len(written.partition(b"=")[2].lstrip())
        if b"=" not in written or not _has_initialized(source, path[0], statement):
            return ()
        made += edits.between(syntax.start(statement), (statement.lineno, offset), head)
        made += edits.between(syntax.end(statement), syntax.end(statement), ", persistent=False)")
        registered.append(path)
    return made


def _makes_leaf(parent: ast.AST) -> bool:
    """A moved buffer is a copy, which is no leaf and which an optimizer does not train."""
    return isinstance(parent, ast.Attribute) and parent.attr in ("requires_grad", "requires_grad_", "grad")


def _is_no_tensor(value: ast.expr, function: ast.AST) -> bool:
    """Whether a value is one that a buffer refuses, or a constructor's argument, which could be."""
    if isinstance(value, ast.IfExp):
        return _is_no_tensor(value.body, function) or _is_no_tensor(value.orelse, function)
    if isinstance(value, ast.Name) and isinstance(function, ast.FunctionDef) and function.name == "__init__":
        return any(isinstance(each, ast.arg) and each.arg == value.id for each in ast.walk(function.args))
    is_parameter = last_name(getattr(value, "func", None)) == "Parameter"
    return (
        is_parameter or isinstance(value, _NO_TENSORS) or (isinstance(value, ast.Constant) and value.value is not None)
    )


def _has_initialized(source: ParsedFile, constructor: ast.AST, statement: ast.stmt) -> bool:
    """Nothing can be registered before `Module.__init__` has run."""
    return all(node.lineno < statement.lineno for node in source.attributes("__init__", constructor))


def _as_container(source: ParsedFile, stuck: Stuck, value: Value, uses: list[ast.Attribute]) -> Edits:
    """Registered layers add keys to `state_dict`, which the checkpoints that a file loads would lack."""
    layers = list(contents(value, 1))
    if (
        not layers
        or source.mentions("load_state_dict")
        or not all(getattr(each, "is_module", False) for each in layers)
    ):
        return ()
    has_names = type(value) is Dict and all(map(safety.is_module_key, value.slots))
    kind = "ModuleList" if type(value) is Seq else "ModuleDict" if has_names else None
    container = kind and imports.spelling(source, f"torch.nn.{kind}")
    stores = list(_assignments(source, uses))
    assigned = [path for _, path in stores if not isinstance(path[-2], ast.AugAssign)]
    is_suited = all(safety.suits_module_container(source.ancestors(use)[-1]) for use in uses)
    if not container or len(assigned) != 1 or not is_suited:
        return ()
    statement = assigned[0][-2]
    if not isinstance(statement, ast.Assign) or not _has_initialized(source, assigned[0][0], statement):
        return ()
    if ast.unparse(statement.value) in ("[]", "{}", "list()", "dict()"):
        return edits.replace(statement.value, f"{container}()")
    is_display = isinstance(statement.value, (ast.List, ast.ListComp, ast.Dict, ast.DictComp))
    # A list with a name of its own may be filled after it is stored.
    is_finished = isinstance(statement.value, ast.Name) and not any(
        isinstance(node, ast.Name) and node.id == statement.value.id and node.lineno > statement.lineno
        for node in ast.walk(assigned[0][0])
    )
    return edits.surround(statement.value, f"{container}(", ")") if is_display or is_finished else ()
