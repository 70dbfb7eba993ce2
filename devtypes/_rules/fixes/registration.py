"""Source edits that register a module's plain attributes, so that `Module.to()` moves them."""

import ast

from devtypes._rules.diagnoses import LeftBehind
from devtypes._rules.fixes import origins, uses
from devtypes._rules.rulings import Repair
from devtypes._source import edits, imports, syntax
from devtypes._source.edits import Edits
from devtypes._source.sites import Site
from devtypes._source.syntax import callee_name, end, last_name, start

_NO_TENSORS = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp, ast.JoinedStr)
_DISPLAYS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp)
_CONTAINER_METHODS = ("append", "extend", "insert", "items", "keys", "values", "update")
_MODULE_DICT_NAMES = frozenset(
    """add_module apply bfloat16 buffers call_super_init children clear compile cpu cuda double dump_patches eval
    extra_repr float forward half ipu items keys load_state_dict modules mtia parameters pop requires_grad_ share_memory
    state_dict to to_empty train training type update values xpu zero_grad T_destination""".split()  # noqa: SIM905
)
_MODULE_DICT_PREFIXES = ("_", "get_", "set_", "named_", "register_")


def register(diagnosis: LeftBehind) -> list[Repair]:
    """Return the ways to fix a plain attribute: register it, or else move it where it is used."""
    site, at_use = diagnosis.site, uses.move_operand(diagnosis)
    owner = next((node for node in site.ancestors() if isinstance(node, ast.ClassDef)), None)
    is_forced = diagnosis.wrong.device.kind != "cpu"
    if owner is None or getattr(site.nesting()[0], "name", "") != "__init__":
        return [] if is_forced else at_use
    mentions = [site.on(node) for node in sorted(site.source.attributes(diagnosis.attribute, owner), key=start)]
    if is_forced:
        return _release_from_gpu(diagnosis, owner, mentions, at_use)
    made = (
        _as_buffer(diagnosis, owner, mentions) if diagnosis.holder == "tensor" else _as_container(diagnosis, mentions)
    )
    return [Repair(site.source, made, changes_checkpoint=diagnosis.holder != "tensor"), *at_use]


def move_data_first(site: Site) -> Edits:
    """Return the source edits that turn `nn.Parameter(data).to(device)` into `nn.Parameter(data.to(device))`."""
    move, made = site.call, syntax.receiver(site.node)
    if move is None or not isinstance(made, ast.Call) or callee_name(made) != "Parameter":
        return ()
    data = next(iter(made.args), None) or syntax.keyword(made, "data")
    removed = edits.replace_method(site.source, move, "")
    if not removed or data is None or isinstance(data, ast.Starred):
        return ()
    arguments = ", ".join(map(ast.unparse, [*move.args, *move.keywords]))
    return removed + edits.append(data, f".{site.callee}({arguments})")


def is_module_key(key: object) -> bool:
    """Return whether `nn.ModuleDict` takes a key. It makes an attribute of each, so it refuses its own names."""
    if type(key) is not str or not key or "." in key:
        return False
    return key not in _MODULE_DICT_NAMES and not key.startswith(_MODULE_DICT_PREFIXES)


def _release_from_gpu(
    diagnosis: LeftBehind, owner: ast.ClassDef, mentions: list[Site], at_use: list[Repair]
) -> list[Repair]:
    """Return the fixes that remove a tensor attribute's `.cuda()`, and make it a buffer or move it where it is used."""
    source = diagnosis.site.source
    release = origins.remove_cuda_call(diagnosis.made_at) if diagnosis.made_at.source is source else ()
    if not release or diagnosis.holder != "tensor":
        return []
    if diagnosis.owner_has_parameters:
        buffer = _as_buffer(diagnosis, owner, mentions)
        return [Repair(source, buffer and buffer + release)]
    # A module with nothing to train is often never moved, and works only because of the `.cuda()`.
    is_read_once = sum(map(_is_read, mentions)) == 1
    return [Repair(source, release + way.edits) for way in at_use if is_read_once and way.source is source]


def _is_read(mention: Site) -> bool:
    return isinstance(getattr(mention.node, "ctx", None), ast.Load)


def _as_buffer(diagnosis: LeftBehind, owner: ast.ClassDef, mentions: list[Site]) -> Edits:
    """Return the source edits that make a tensor attribute a non-persistent buffer, which adds no `state_dict` key."""
    stores = [mention for mention in mentions if not _is_read(mention)]
    if diagnosis.contents != "tensors" or _is_name_taken(diagnosis, owner, mentions, stores):
        return ()
    if any(_is_about_gradient(mention.parent) for mention in mentions) or _is_set_from_outside(diagnosis, owner):
        return ()
    made: Edits = ()
    is_registered = False  # Whether a statement that always runs has made it a buffer, which assignments then keep.
    for store in stores:
        statement, function = store.parent, store.nesting()[0]
        if isinstance(statement, ast.AugAssign):
            continue
        if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or statement.value is None:
            return ()
        if _may_be_refused(statement.value, function):
            return ()
        if getattr(function, "name", "") != "__init__" or is_registered:
            continue
        if not (registration := _registration(store, statement, diagnosis.attribute)):
            return ()
        made += registration
        is_registered = store.on(statement).parent is function
    return made


def _is_name_taken(diagnosis: LeftBehind, owner: ast.ClassDef, mentions: list[Site], stores: list[Site]) -> bool:
    """Return whether the object may have the attribute before it is registered, which `register_buffer` refuses."""
    name, source = diagnosis.attribute, diagnosis.site.source
    members = {getattr(statement, "name", "") for statement in owner.body}
    members |= {last_name(target) for statement in owner.body for target in getattr(statement, "targets", ())}
    if diagnosis.is_set_by_base or name in members or name.startswith("__"):
        return True
    has_own_base = any(imports.meaning(source, base) != "torch.nn.Module" for base in owner.bases)
    if has_own_base and source.stores(name) > len(stores):
        return True
    constructor = diagnosis.site.nesting()[0]
    inside = [mention for mention in mentions if mention.nesting()[0] is constructor]
    first = next((mention.statement for mention in inside if not _is_read(mention)), None)
    return first is not None and any(_is_read(mention) and start(mention.node) < end(first) for mention in inside)


def _is_set_from_outside(diagnosis: LeftBehind, owner: ast.ClassDef) -> bool:
    """Return whether a subclass or another object's code may assign the attribute, perhaps what a buffer refuses."""
    for node in diagnosis.site.source.mentions_of(diagnosis.attribute):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            classes = [outer for outer in diagnosis.site.on(node).ancestors() if isinstance(outer, ast.ClassDef)]
            is_in_subclass = any(last_name(base) == owner.name for outer in classes for base in outer.bases)
            if owner not in classes and (is_in_subclass or last_name(node.value) != "self"):
                return True
    return False


def _registration(store: Site, statement: ast.Assign | ast.AnnAssign, name: str) -> Edits:
    """Return the edits that turn `self.name = value` into `self.register_buffer("name", value, persistent=False)`."""
    target = store.node
    if not isinstance(target, ast.Attribute) or not isinstance(target.value, ast.Name):
        return ()
    if len(getattr(statement, "targets", [target])) != 1 or not _follows_super_init(store):
        return ()
    # Parentheses around the value are no part of its node, so the edit ends after the "=".
    line = store.source.lines[statement.lineno - 1].encode()
    rest = line[end(getattr(statement, "annotation", target))[1] :]
    if b"=" not in rest:
        return ()
    value_offset = len(line) - len(rest.partition(b"=")[2].lstrip())
    head = f'{target.value.id}.register_buffer("{name}", '
    opening = edits.between(start(statement), (statement.lineno, value_offset), head)
    return opening + edits.insert(end(statement), ", persistent=False)")


def _is_about_gradient(parent: ast.AST | None) -> bool:
    """Return whether code trains the attribute. A moved buffer is a copy, which an optimizer does not train."""
    return isinstance(parent, ast.Attribute) and parent.attr in ("requires_grad", "requires_grad_", "grad")


def _may_be_refused(value: ast.expr, function: ast.AST) -> bool:
    """Return whether a value is one that a buffer refuses, or a constructor's argument, which could be."""
    if isinstance(value, ast.IfExp):
        return _may_be_refused(value.body, function) or _may_be_refused(value.orelse, function)
    if isinstance(value, ast.Name) and isinstance(function, ast.FunctionDef) and function.name == "__init__":
        return any(isinstance(node, ast.arg) and node.arg == value.id for node in ast.walk(function.args))
    if isinstance(value, ast.Constant):
        return value.value is not None
    return callee_name(value) == "Parameter" or isinstance(value, _NO_TENSORS)


def _follows_super_init(store: Site) -> bool:
    """Return whether an assignment comes after `super().__init__()`, before which nothing can be registered."""
    return all(node.lineno < store.line for node in store.source.attributes("__init__", store.nesting()[0]))


def _as_container(diagnosis: LeftBehind, mentions: list[Site]) -> Edits:
    """Return the source edits that wrap a list or dict attribute in `nn.ModuleList`, `nn.ParameterDict` or the like."""
    container = _container_name(diagnosis)
    stores = [m for m in mentions if not _is_read(m) and not isinstance(m.parent, ast.AugAssign)]
    if container is None or len(stores) != 1 or not all(_suits_container(mention.parent) for mention in mentions):
        return ()
    statement = stores[0].parent
    if not isinstance(statement, ast.Assign) or not _follows_super_init(stores[0]):
        return ()
    value = statement.value
    if ast.unparse(value) in ("[]", "{}", "list()", "dict()"):
        return edits.replace(value, f"{container}()")
    if isinstance(value, ast.Name):
        # A list with a name of its own may be filled after it is stored.
        later = (node for node in ast.walk(stores[0].nesting()[0]) if start(node) > end(statement))
        is_complete = not any(isinstance(node, ast.Name) and node.id == value.id for node in later)
    else:
        is_complete = isinstance(value, _DISPLAYS)
    return edits.surround(value, f"{container}(", ")") if is_complete else ()


def _container_name(diagnosis: LeftBehind) -> str | None:
    """Return the class, such as `nn.ModuleList`, that would register a list or dict, as the file can spell it."""
    source = diagnosis.site.source
    # Registered layers and parameters add keys to `state_dict`, which the checkpoints that the file loads would lack.
    if diagnosis.contents not in ("layers", "parameters") or source.mentions("load_state_dict"):
        return None
    member = "Module" if diagnosis.contents == "layers" else "Parameter"
    if diagnosis.holder == "list":
        return imports.spelling(source, f"torch.nn.{member}List")
    if diagnosis.holder == "dict" and all(map(is_module_key, diagnosis.keys)):
        return imports.spelling(source, f"torch.nn.{member}Dict")
    return None


def _suits_container(parent: ast.AST | None) -> bool:
    """Return whether a use of a list or a dict would work the same on an `nn.ModuleList` or an `nn.ModuleDict`."""
    if isinstance(parent, ast.Attribute):
        return parent.attr in _CONTAINER_METHODS
    if isinstance(parent, ast.Call):
        return callee_name(parent) not in ("isinstance", "type")
    if isinstance(parent, ast.Compare):
        return not any(isinstance(operator, ast.Eq | ast.NotEq) for operator in parent.ops)
    return not isinstance(parent, ast.BinOp | ast.Match)
