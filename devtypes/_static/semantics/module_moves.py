"""Models `Module.to()`: it moves the registered parameters and buffers, and marks the tensors that it leaves behind."""

import ast
from collections.abc import Callable

from devtypes._core.private_names import MODULE_APPLY
from devtypes._static.context import Context
from devtypes._static.context.escapes import escape
from devtypes._static.domain import objects
from devtypes._static.domain.devices import can_differ
from devtypes._static.domain.queries import alternatives, place_of
from devtypes._static.domain.references import CONTENTS, HOME, OPEN, Dict, Instance, Method
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import Call, Choice, Items, Seq, Value
from devtypes._static.domain.values import Array, Class, DeviceValue, Param, Place, Symbolic, UnregisteredAttribute
from devtypes._static.semantics.evaluator import Evaluator
from devtypes._static.source.index import Source

_Change = Callable[[Place | None], Place | None]
_MAX_DEPTH = 4


def _changed(value: Value, change: _Change) -> Value:
    """Return a buffer's value with `change` applied to its device."""
    if type(value) is Choice:
        return Choice(value.test, _changed(value.then, change), _changed(value.otherwise, change), value.size)
    if type(value) is Array:
        return value.at(change(value.place))
    if isinstance(value, (Symbolic, Param)):
        return value.array.at(change(value.array.place))
    return value


def _change_registered(state: State, module: Instance, change: _Change) -> list[Instance]:
    """Apply `change` to the device of each parameter and buffer, and return the module with all its submodules."""
    reached = [module]
    for owner, key, value in list(objects.registered(module)):
        if key in owner.buffers and value is owner.slots.get(key):
            state.write(owner, key, _changed(value, change))
        elif type(value) is Param:
            state.write(value, "array", value.array.at(change(value.array.place)))
        elif type(value) is Instance:
            reached.append(value)
    return reached


def move(ev: Evaluator, module: Instance, place: Place | None, node: ast.AST, change: _Change | None = None) -> None:
    """Move a module's parameters and buffers to `place`, and mark its unregistered tensors as left behind."""

    def to_place(old: Place | None) -> Place | None:
        return place and place._replace(previous=old and old._replace(previous=None))

    reached = _change_registered(ev.state, module, change or to_place)
    seen: set[Value] = {value for _, _, value in objects.registered(module)} | {module}
    for submodule in reached:
        ev.state.write(submodule, HOME, DeviceValue(place))
        if (
            submodule.is_built
            and submodule.cls is not None
            and submodule.cls.defines(MODULE_APPLY)
            and not _is_applying(ev.ctx, submodule)
        ):
            mover = Method(DeviceValue(place, "mover"), "__call__")
            ev.call(ev.attribute(submodule, MODULE_APPLY, node), Call(node, [mover]))
        if place is not None:
            _mark_left_behind(ev.state, submodule, place, seen)


def files_of(instance: Instance) -> tuple[Source, ...]:
    """Return the files that define an object's class and the bases of that class."""
    lineage = instance.cls.lineage or [instance.cls] if instance.cls else []
    return tuple(base.scope.source for base in lineage if type(base) is Class)


def _is_applying(ctx: Context, module: Instance) -> bool:
    scopes = (frame.scope for frame in ctx.frames)
    return any(s.function and s.function.name == MODULE_APPLY and module in s.arguments.values() for s in scopes)


def _mark_left_behind(state: State, module: Instance, destination: Place, seen: set[Value]) -> None:
    for key, value in list(module.slots.items()):
        if key in module.buffers or key not in module.sites or value in seen:
            continue
        if not isinstance(value, (Array, Seq, Dict, Instance, Choice)):
            continue
        first = next((option for option in alternatives(value) if isinstance(option, (Seq, Dict, Instance))), None)
        holder = "list" if type(first) is Seq else "dict" if type(first) is Dict else "object" if first else "tensor"
        if type(first) is Seq and first.kind == "tuple" and all(type(item) is Array for item in first.items.values):
            holder = "tuple"
        name = key if isinstance(key, str) else "the attribute"
        left_behind = UnregisteredAttribute(module.sites[key], name, holder, files_of(module))  # type: ignore[arg-type]

        def mark(place: Place | None, left_behind: UnregisteredAttribute = left_behind) -> Place | None:
            stays = place is not None and place.left_behind is None and can_differ(place.device, destination.device)
            return place._replace(left_behind=left_behind) if place is not None and stays else place

        if (marked := _marked(state, value, mark, seen, _MAX_DEPTH)) is not value:
            state.write(module, key, marked)


def _forget(place: Place | None) -> None:
    return None


def _marked(state: State, value: Value, mark: _Change, seen: set[Value], depth: int) -> Value:
    """Return `value` with `mark` applied to the place of each tensor that it holds. A container is changed in place."""
    if type(value) is Array:
        place = mark(value.place)
        return value if place is value.place else value.at(place)
    if type(value) is Choice:
        then, otherwise = (_marked(state, side, mark, seen, depth) for side in (value.then, value.otherwise))
        return value if then is value.then and otherwise is value.otherwise else Choice(value.test, then, otherwise)
    if not depth or not isinstance(value, (Param, Seq, Dict, Instance)) or value in seen:
        return value
    seen.add(value)
    if isinstance(value, Seq):
        items = tuple(_marked(state, item, mark, seen, depth - 1) for item in value.items.values)
        if any(new is not old for new, old in zip(items, value.items.values, strict=True)):
            state.write(value, "items", Items(items, value.items.exact))
    else:
        _mark_slots(state, value, mark, seen, depth)
    return value


def _mark_slots(state: State, owner: Param | Dict | Instance, mark: _Change, seen: set[Value], depth: int) -> None:
    is_module = type(owner) is Instance and owner.is_module
    if type(owner) is Instance and owner.cls is not None and OPEN in owner.slots and owner.library and not is_module:
        mark = _forget  # its base class is not read, and may well be a module
    for key, held in list(owner.slots.items()):
        depth_left = depth if is_module or key == CONTENTS else depth - 1
        if (marked := _marked(state, held, mark, seen, depth_left)) is not held:
            state.write(owner, key, marked)


def set_origin_to_call(ctx: Context, module: Instance, node: ast.AST) -> None:
    """Make the call that built a module the origin of its parameters' device, since a missing move belongs there."""
    built = ctx.default_place(node, "layer")
    if built is not None and built.how == "layer":
        _change_registered(ctx.state, module, lambda old: built if old and old.how in ("default", "layer") else old)


def replay_move(ev: Evaluator, module: Instance, place: Place | None) -> None:
    """Redo a `.to(place)` on a module whose constructor was only analysed after that move."""
    if place is None:
        escape(ev.ctx, module)
    elif place.device.kind == "own":
        move_made_up_module(ev, module, place)
    elif place.how == "layer":
        _change_registered(ev.state, module, lambda old: place if old and old.how in ("default", "layer") else old)
    elif place.how == "move":
        move(ev, module, place, place.site.node, lambda _: place)


def move_made_up_module(ev: Evaluator, module: Instance, place: Place) -> bool:
    """Move a module that the analysis made up to `place`, as its user would.

    Return False if it puts itself on a fixed GPU, so that its user has no say.
    """
    on_fixed_gpu = False

    def unless_placed(old: Place | None) -> Place | None:
        nonlocal on_fixed_gpu
        if old is None or old.device.is_free or old.how in ("default", "layer"):
            return place
        on_fixed_gpu |= old.device.kind != "cpu"
        return None

    homes = [place_of(module.slots.get(HOME))]
    if homes[0] is not None and not homes[0].device.is_free and homes[0].device.kind != "cpu":
        escape(ev.ctx, module)
        return False
    if module.cls is not None and (module.cls.defines("to") or module.cls.defines("cuda")):
        # Its own move may well see to the plain attributes, so they are given the benefit of the doubt.
        escape(ev.ctx, module)
    move(ev, module, place, place.site.node, unless_placed)
    return not on_fixed_gpu
