"""Reading a value as a device, and where a tensor sent there ends up."""

import ast

from devtypes._core.spellings import LEGACY_DTYPE_NAMES
from devtypes._rules import guesses
from devtypes._rules.guesses import Assumption
from devtypes._static.context import Context, guards
from devtypes._static.domain.devices import CHOSEN, CPU, CUDA, Device, parse_literal
from devtypes._static.domain.queries import integer, is_none, place_of
from devtypes._static.domain.structures import NUMBER, TEXT, Choice, Template, Value
from devtypes._static.domain.values import Const, DeviceValue, How, Place, Symbolic


def literal(ctx: Context, text: str, node: ast.AST) -> Place | None:
    """The place of a string literal, if it names a device."""
    device = parse_literal(text)
    return None if device is None else ctx.place(device, node, "literal")


def formatted(ctx: Context, template: Template, node: ast.AST) -> Value:
    """The value of a formatted string, which may name a device, as `f"cuda:{rank}"` does."""
    if not template.parts:
        return Const(template.pattern, literal(ctx, template.pattern, node))
    if template.pattern == "cuda:{}":
        return DeviceValue(indexed(ctx, template.parts[0], node))
    if template.pattern in ("{}", "{}:{}") and type(template.parts[0]) is DeviceValue:
        whole = template.pattern == "{}" or type(template.parts[1]) is not Const
        return DeviceValue(template.parts[0].place if whole else None)
    return template


def indexed(ctx: Context, index: Value | None, node: ast.AST) -> Place | None:
    """The GPU that `.cuda(index)` means."""
    index = index and ctx.state.present(index)
    if index is None or is_none(index):
        return ctx.place(CUDA, node, "literal")
    if (ordinal := integer(index)) is not None:
        return ctx.place(Device("fixed", "cuda", ordinal), node, "literal") if ordinal >= 0 else None
    if isinstance(index, (DeviceValue, Const)):
        return index.place
    return ctx.place(CHOSEN, node, "given")


def device_of_argument(ctx: Context, value: Value, node: ast.AST) -> Place | None:
    """The device that an argument names, given that it names one."""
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
    return None if value is TEXT or type(value) is Choice else place_of(value)


def destination(ctx: Context, named: Place | None, node: ast.AST, how: How) -> Place | None:
    """Where the operation `node` puts a tensor, when it is given the device `named`."""
    if named is None:
        return None
    device = named.device
    if device.kind == "fixed" and named.how == "literal":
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
    elif device.kind == "fixed" and device.name == "meta":
        return None
    written = named.site if named.how == "literal" else named.named_at
    if how == "given" and named.how == "literal":
        how = "literal"
    site = ctx.site(node)
    if written is None and not device.is_free:
        written = named.site
    is_followed = named.how in ("move", "literal") and named.named_at is not None and device.kind in ("fixed", "auto")
    is_followed |= device == CPU and (named.how == "default" or named.leader is not None)
    leader = (named.leader or named) if is_followed else None
    return Place(
        device,
        site,
        how,
        ctx.scope,
        written,
        root=named.root,
        loader=named.loader,
        leader=leader,
        assumption=named.assumption,
    )


def legacy_place(ctx: Context, name: str, node: ast.AST) -> DeviceValue | None:
    """The device of a legacy tensor type such as `torch.cuda.FloatTensor`."""
    module, _, short = name.rpartition(".")
    if module not in ("torch", "torch.cuda") or short not in LEGACY_DTYPE_NAMES:
        return None
    return DeviceValue(ctx.place(CPU if module == "torch" else CUDA, node, "literal"), "tensor type")
