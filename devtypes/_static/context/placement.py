"""Reads abstract values as devices, and works out where a tensor that is sent to such a device ends up."""

import ast

from devtypes._core.spellings import LEGACY_DTYPE_NAMES
from devtypes._rules import guesses
from devtypes._rules.guesses import Assumption
from devtypes._static.context import Context, guards
from devtypes._static.domain.devices import CHOSEN, CPU, CUDA, AbstractDevice, parse_literal
from devtypes._static.domain.queries import integer, is_none, place_of
from devtypes._static.domain.structures import NUMBER, TEXT, Choice, Template, Value
from devtypes._static.domain.values import Const, DeviceValue, How, Place, Symbolic


def literal(ctx: Context, text: str, node: ast.AST) -> Place | None:
    """Return the device that a string literal names, with `node` as its origin, or None if it names none."""
    device = parse_literal(text)
    return None if device is None else ctx.place(device, node, "literal")


def formatted(ctx: Context, template: Template, node: ast.AST) -> Value:
    """Return the abstract value of a formatted string, which may name a device, as `f"cuda:{rank}"` does."""
    if not template.parts:
        return Const(template.pattern, literal(ctx, template.pattern, node))
    if template.pattern == "cuda:{}":
        return DeviceValue(indexed(ctx, template.parts[0], node))
    if template.pattern in ("{}", "{}:{}") and type(template.parts[0]) is DeviceValue:
        whole = template.pattern == "{}" or type(template.parts[1]) is not Const
        return DeviceValue(template.parts[0].place if whole else None)
    return template


def indexed(ctx: Context, index: Value | None, node: ast.AST) -> Place | None:
    """Return the GPU that `.cuda(index)` means, or None if that is not known."""
    index = index and ctx.state.present(index)
    if index is None or is_none(index):
        return ctx.place(CUDA, node, "literal")
    if (ordinal := integer(index)) is not None:
        return ctx.place(AbstractDevice("fixed", "cuda", ordinal), node, "literal") if ordinal >= 0 else None
    if isinstance(index, (DeviceValue, Const)):
        return index.place
    return ctx.place(CHOSEN, node, "given")


def device_of_argument(ctx: Context, value: Value, node: ast.AST) -> Place | None:
    """Return the device that a value names when it is passed as a `device` argument, or None if that is not known."""
    value = ctx.state.present(value)
    if type(value) is Symbolic:
        if not guesses.names_device(value.name):
            return None
        place = place_of(value)
        root = place and place.root
        return ctx.place(CHOSEN, node, "given")._replace(
            root=root, assumption=None if root else Assumption(guesses.names_device, f'"{value.name}" can be a GPU')
        )
    if integer(value) is not None or value is NUMBER:
        return indexed(ctx, value, node)
    is_type = type(value) is DeviceValue and value.part in ("type", "tensor type")
    if is_type and (place := place_of(value)) is not None and place.device != CPU:
        ctx.note_guess(node, "a device's type, which has no index, is taken for that device")
    return None if value is TEXT or type(value) is Choice else place_of(value)


def destination(ctx: Context, named: Place | None, node: ast.AST, how: How) -> Place | None:
    """Return the device on which the operation `node` puts a tensor when asked for `named`, or None if unknown."""
    if named is None:
        return None
    device = named.device
    if device[:2] == ("fixed", "meta") and (named.how != "literal" or ctx.scope.source is not ctx.source):
        return None  # It stands in for a tensor that is made or loaded later.
    if device.kind == "fixed" and named.how == "literal":
        if (meant := _meant_by_literal(ctx, device)) is None:
            return None
        device = meant

    if how == "given" and named.how == "literal":
        how = "literal"
    written = named.site if named.how == "literal" else named.named_at
    if written is None and not device.is_free:
        written = named.site
    return Place(
        device,
        ctx.site(node),
        how,
        ctx.scope,
        written,
        root=named.root,
        loader=named.loader,
        leader=_leader(named, device),
        assumption=named.assumption,
    )


def _meant_by_literal(ctx: Context, device: AbstractDevice) -> AbstractDevice | None:
    """Return the device that a hard-coded GPU such as "cuda" means here, or None if that is unknown.

    It depends on the current GPU and on the enclosing branch conditions.
    """
    current = ctx.settings.slots.get("current")
    if device == CUDA and current is not None:
        if (chosen := place_of(current)) is None:
            return None
        device = chosen.device
    if guards.is_callers_choice(ctx.state, device):
        device = CHOSEN
    for guard in (guards.GPU_WANTED, guards.GPU_AVAILABLE):
        if device.kind == "fixed" and not device.ordinal and guard.stands_for and ctx.state.known(guard.key):
            device = guard.stands_for
    return device


def _leader(named: Place, device: AbstractDevice) -> Place | None:
    """Return the origin of the tensor whose device `named` was read from, if the program chose that device."""
    if device == CPU:
        is_followed = named.how == "default" or named.leader is not None
    else:
        is_chosen = named.how in ("move", "literal") and named.named_at is not None
        is_followed = is_chosen and device.kind in ("fixed", "auto")
    return (named.leader or named) if is_followed else None


def legacy_place(ctx: Context, name: str, node: ast.AST) -> DeviceValue | None:
    """Return the device of a legacy tensor type such as "torch.cuda.FloatTensor", or None for any other name."""
    module, _, short = name.rpartition(".")
    if module not in ("torch", "torch.cuda") or short not in LEGACY_DTYPE_NAMES:
        return None
    return DeviceValue(ctx.place(CPU if module == "torch" else CUDA, node, "literal"), "tensor type")
