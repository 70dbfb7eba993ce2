"""Blames a module that is never moved, or an attribute that `Module.to()` does not move."""

import ast
from collections.abc import Iterable
from types import FunctionType

from torch import Tensor, nn

from devtypes._core import codes
from devtypes._diagnostics import safety
from devtypes._runtime.blame import holders
from devtypes._runtime.blame.holders import Attribute
from devtypes._runtime.blame.origins import expression, missing
from devtypes._runtime.blame.scene import Blame, Scene
from devtypes._runtime.blame.syntax import Site, after, before
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Cause, Placement
from devtypes._source.edits import Edit

_DISPLAYS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp)


def in_module(scene: Scene, suspect: Party, other: Party) -> Blame | None:
    place, modules = suspect.place, holders.running_modules()
    attribute = holders.plain_attribute(place, modules)
    # A view of a parameter may be kept in a plain attribute as well.
    if attribute is not None and (attribute.holds_layers or not holders.is_registered(place, modules)):
        return _unregistered(scene, attribute, place)
    if (lines := suspect.left_behind) is not None and other.place.on_gpu:
        site, move = Site.at(lines[0] or lines[1]), Site.at(lines[1])
        advice = "move the module before anything copies its tensors or builds state from them"
        if lines[0] is None:
            message = f"{site.quoted('this move')} leaves on the CPU a tensor that was made from the module's before it"
            return Blame(codes.MISMATCH, site, message, advice)
        message = f"{site.quoted()} comes before the module is moved, so what it makes stays on the CPU"
        return Blame(codes.MISMATCH, site, message, advice, notes=[move.note("the module is moved here")])
    if scene.evidence is None or (module := holders.unmoved_module(place, modules, scene.evidence.builds)) is None:
        return None
    if (line := scene.evidence.builds.line_of(module)) is None:
        return None
    site, choice = Site.at(line), scene.device_at(line)
    message = f"{site.quoted('the module')} is never moved from the CPU, but is used on {other.place.device}"
    text, is_call = f".to({expression(choice)})", site.callee == type(module).__name__
    edits = [after(site.call, text)] if choice and site.call and is_call else []
    return Blame(codes.MISMATCH, site, message, f'move it with "{text}"{missing(choice)}', edits)


def _unregistered(scene: Scene, attribute: Attribute, place: Placement) -> Blame | None:
    if (found := _assignment(attribute, place)) is None:
        return None
    site, value = found
    name, is_built = attribute.name, site.function is not None and site.function.name == "__init__"
    target, edits = site.node, list[Edit]()
    assert isinstance(target, ast.Attribute)
    statement = site.statement
    is_simple = isinstance(statement, ast.Assign) and statement.targets == [target]
    members = list(_members(attribute.value))
    if attribute.holds_layers or (members and all(isinstance(each, nn.Parameter) for each in members)):
        member, what = (nn.Module, "layers") if attribute.holds_layers else (nn.Parameter, "parameters")
        kind = f"nn.{member.__name__}{'Dict' if isinstance(attribute.value, dict) else 'List'}"
        message = f'"{name}" is a plain {type(attribute.value).__name__}, so Module.to() leaves its {what} on the CPU'
        advice = f'write "self.{name} = {kind}(...)"'
        keys = attribute.value if isinstance(attribute.value, dict) else ()
        fits = all(isinstance(each, member) for each in members) and all(map(safety.is_module_key, keys))
        parents = (parent for node, parent in site.file.parents.items() if getattr(node, "attr", None) == name)
        fits = fits and all(map(safety.suits_module_container, parents))
        if fits and is_simple and isinstance(value, _DISPLAYS) and _imports_nn(site):
            edits = [before(value, f"{kind}("), after(value, ")")]
        return Blame(codes.UNREGISTERED, site, message, advice, edits)
    # A tensor that a later method makes, with the right device at hand, is best made there.
    is_stale = place.cause is Cause.CHOSEN
    if not (is_built or is_stale) and place.line is not None and scene.device_at(place.line) is not None:
        return None
    message = f'"{name}" is a plain attribute, so Module.to() leaves it on the CPU'
    if not isinstance(attribute.value, Tensor):
        advice = f'keep the tensors of "{name}" in buffers, and take them from there each time that they are used'
        return Blame(codes.UNREGISTERED, site, message, advice)
    if attribute.value.requires_grad and attribute.value.is_leaf:
        return Blame(codes.UNREGISTERED, site, message, f'write "self.{name} = nn.Parameter(...)", since it is trained')
    # A buffer cannot take the name of an attribute that is there already.
    mentions = [
        each for each in ast.walk(site.function or target) if isinstance(each, ast.Attribute) and each.attr == name
    ]
    is_first = min(mentions, key=lambda each: each.lineno) is target and not hasattr(type(attribute.owner), name)
    if (
        is_first
        and is_simple
        and is_built
        and statement
        and statement.lineno == value.lineno
        and _is_bare(site, target, value)
    ):
        head = f'self.register_buffer("{name}", '
        edits = [Edit(target.lineno, target.col_offset, value.lineno, value.col_offset, head)]
        edits.append(after(value, ", persistent=False)"))
    return Blame(
        codes.UNREGISTERED, site, message, f'write self.register_buffer("{name}", ..., persistent=False)', edits
    )


def _assignment(attribute: Attribute, place: Placement) -> tuple[Site, ast.expr] | None:
    """The `self.name = value` of the user's that is nearest to where the tensor was made."""
    constructors = [vars(kind).get("__init__") for kind in type(attribute.owner).__mro__]
    lines = [
        place.via,
        place.line,
        place.caller,
        *((each.__code__, 0) for each in constructors if isinstance(each, FunctionType)),
    ]
    for line in lines:
        if line is None or not frames.is_users(line):
            continue
        site = Site.of_function(line[0])
        found = []
        for statement in ast.walk(site.node) if site.node else ():
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                for each in (node for target in targets for node in ast.walk(target)):
                    is_ours = isinstance(each, ast.Attribute) and site.text(each) == f"self.{attribute.name}"
                    if is_ours and isinstance(each, ast.Attribute) and not isinstance(statement.value, ast.Constant):
                        found.append((site.on(each), statement.value))
        if found:
            made = frames.number_of(line) if line[1] else 0
            return min(found, key=lambda each: ((each[1].end_lineno or 0) < made, each[0].line))
    return None


def _members(container: object) -> Iterable[object]:
    return (
        container.values() if isinstance(container, dict) else container if isinstance(container, list | tuple) else ()
    )


def _is_bare(site: Site, target: ast.expr, value: ast.expr) -> bool:
    """Whether no bracket stands between the two."""
    return b"(" not in site.file.lines[target.lineno - 1].encode()[target.end_col_offset : value.col_offset]


def _imports_nn(site: Site) -> bool:
    return any(isinstance(each, ast.alias) and (each.asname or each.name) == "nn" for each in ast.walk(site.file.tree))
