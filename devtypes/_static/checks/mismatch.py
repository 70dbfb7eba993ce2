"""Turning a failed meeting into a candidate: whose fault it is, the line to change, and what to write."""

import ast

from devtypes._core import codes
from devtypes._static.checks import fixes
from devtypes._static.checks.evidence import Candidate, Remark
from devtypes._static.checks.phrases import excerpt, subject
from devtypes._static.domain.devices import Place, Stuck
from devtypes._static.domain.values import TENSOR, Instance, Operand, Scope, Symbolic, Value, contents, place_of
from devtypes._static.machine import Machine
from devtypes._static.semantics import conditions
from devtypes._static.source.sources import Site

_FRAMEWORK_NAMES = {"torch": "torch", "numpy": "NumPy", "jax": "JAX", "tensorflow": "TensorFlow"}
_REGISTER = {
    "tensor": 'register it with self.register_buffer("{name}", ...), or make it an nn.Parameter',
    "list": "hold them in an nn.ModuleList or an nn.ParameterList, or register each tensor as a buffer",
    "tuple": "register each tensor as a buffer, or create them in the call, on the device of its input",
    "dict": "hold them in an nn.ModuleDict or an nn.ParameterDict, or register each tensor as a buffer",
    "object": "keep its tensors as buffers, and build it where it is used",
}


def propose(m: Machine, candidate: Candidate, node: ast.AST) -> None:
    """Record a candidate about the failure at `node`."""
    if not m.muted:
        candidate.path = [frame.called_at for frame in m.frames if frame.called_at] + [m.site(node)]
        candidate.assumed = m.seen.made_up_self
        m.seen.candidates.append(candidate)


def name_of(m: Machine, operand: Operand, node: ast.AST) -> str:
    """The variable or attribute in `node` that holds the operand, else a description."""
    if operand.label:
        return operand.label
    for inner in ast.walk(node) if isinstance(node, ast.expr | ast.AugAssign) else ():
        if _peek(m, inner) is operand.value:
            return f'"{excerpt(m.site(inner))}"'
    return "a tensor"


def _peek(m: Machine, node: ast.AST) -> Value | None:
    if isinstance(node, ast.Name):
        return m.scope.slots.get(node.id)
    if isinstance(node, ast.Attribute) and type(owner := _peek(m, node.value)) is Instance:
        return owner.slots.get(node.attr)
    return None


def _blame(place: Place) -> int:
    """Of two places that differ, the one with more is the one to change."""
    if place.how == "contract" or place.device.is_free:
        return 0 if place.stuck is None else 4
    if place.stuck is not None:
        return 4
    return {"cpu": 3, "fixed": 2}.get(place.device.kind, 1)


def origin_remarks(name: str, place: Place, skip: Site | None = None) -> list[Remark]:
    """Where a value got its device."""
    remarks = []
    if place.site != skip:
        name = name.replace("a tensor", "that tensor")
        if place.how == "contract":
            remarks.append(Remark(place.site, f"{name} is declared to be on {place.device} here"))
        else:
            which = "" if place.device.is_free else f", {place.device},"
            remarks.append(Remark(place.site, f"the device of {name}{which} is decided here"))
    if place.named_at is not None and place.named_at.line != place.site.line:
        remarks.append(Remark(place.named_at, f"{place.device} is named here"))
    return remarks


def clash(m: Machine, one: Operand, other: Operand, node: ast.AST, breach: str = "") -> None:
    """Report two operands on different devices. `breach` describes the contract that this breaks, if any."""
    first, second = one.array.place, other.array.place
    if m.muted or first is None or second is None:
        return
    if _blame(first) > _blame(second):
        one, other, first, second = other, one, second, first
    culprit, fault, victim, home = other, second, one, first
    if home.how == "parameter" and fault.how == "contract" and fault.device.kind == "fixed":
        return
    if fault.how == "move" and m.spreads and fault.scope and fault.scope.function in m.seen.polymorphic:
        return  # it was taken to the host on the path for NumPy arrays
    met, here = name_of(m, victim, node), m.site(node)
    use = Remark(here, breach or f"it meets {met}, on {home.device}, here")
    candidate = _cause(m, fault, home, victim, node, use)
    if candidate is None or (breach and candidate.code == codes.MISMATCH.name):
        guilty = name_of(m, culprit, node)
        message = breach or f"{guilty}, on {fault.device}, meets {met}, on {home.device}"
        remarks = origin_remarks(guilty, fault) + origin_remarks(met, home)
        device = fixes.device_expression(m, victim, node)
        advice = Remark(here, "move one of them " + (f"with .to({device})" if device else "to the other's device"))
        candidate = Candidate(codes.MISMATCH.name, here, message, [*remarks, advice])
    elif home.how != "parameter":
        candidate.remarks[1:1] = origin_remarks(met, home, skip=here)
    candidate.places = (fault, home)
    candidate.doubts = () if breach else one.doubts + other.doubts
    propose(m, candidate, node)


def _cause(m: Machine, fault: Place, home: Place, victim: Operand, node: ast.AST, use: Remark) -> Candidate | None:
    """The candidate at the line that put `fault` on the wrong device, if one line did."""
    if fault.stuck is not None:
        return _left_behind(fault.stuck, fault, use)
    if not _blame(fault) or (fault.device.kind == "fixed" and not home.device.is_free and home.device.kind != "auto"):
        return None
    name, site = subject(fault.site), fault.site
    advice, edits = fixes.advise(m, fault, victim, node)
    remarks = [use, *origin_remarks("it", fault, skip=site), Remark(site, advice)]
    if fault.device.kind != "cpu" or (fault.how == "literal" and home.device.is_free):
        message = f'"{name}" is forced onto {fault.device}, whatever device the caller chose'
        return Candidate(codes.HARDCODED.name, site, message, remarks)
    if fault.how == "layer" and _built_during_use(fault):
        message = f'"{name}" is built during the call, so it is on the CPU wherever the module has been moved'
        remarks[-1] = Remark(site, "build it in __init__, as an attribute of the module")
        return Candidate(codes.UNREGISTERED.name, site, message, remarks)
    state = {
        "batch": f'each batch of "{excerpt(site)}" is on the CPU',
        "state": "the state of the optimizer is made on the CPU",
        "load": f'"{name}" is loaded onto the CPU',
        "layer": f'"{name}" is left on the CPU',
        "move": f'"{name}" is moved to the CPU',
    }.get(fault.how, f'"{name}" is created on the CPU')
    return Candidate(codes.MISMATCH.name, site, f"{state}, but is used on {home.device}", remarks, edits=edits)


def _built_during_use(place: Place) -> bool:
    scope = place.scope
    if scope is None or scope.function is None or scope.function.name == "__init__":
        return False
    owner = next(iter(scope.arguments.values()), None)
    return scope.function.owner is not None and type(owner) is Instance and owner.is_module


def _left_behind(stuck: Stuck, fault: Place, use: Remark) -> Candidate:
    kind = {"tensor": "a plain attribute", "object": "a plain object"}.get(stuck.holder, f"a plain {stuck.holder}")
    message = f'"{stuck.name}" is {kind}, so Module.to() leaves it on {fault.device}'
    remarks = [use, Remark(stuck.site, _REGISTER[stuck.holder].format(name=stuck.name))]
    if fault.site.line != stuck.site.line:
        remarks.insert(1, Remark(fault.site, f"it is put on {fault.device} here"))
    return Candidate(codes.UNREGISTERED.name, stuck.site, message, remarks)


def mixed_frameworks(m: Machine, one: Operand, other: Operand, node: ast.AST, breach: str = "") -> None:
    here = m.site(node)
    sides = [(name_of(m, each, node).replace("a tensor", "an array"), each.array) for each in (one, other)]
    sides_in_words = [f"{name}, from {framework_name(array.framework)}" for name, array in sides]
    remarks = [
        Remark(array.place.site, f"{name} comes from {framework_name(array.framework)} here")
        for name, array in sides
        if array.place is not None and array.place.how != "parameter"
    ]
    remarks.append(Remark(here, "convert one side explicitly, or build both with one framework"))
    message = breach or ", meets ".join(sides_in_words)
    propose(m, Candidate(codes.FRAMEWORK_MISMATCH.name, here, message, remarks), node)


def framework_name(framework: str | None) -> str:
    return _FRAMEWORK_NAMES.get(framework or "", "another framework")


def _carries(scope: Scope, place: Place) -> bool:
    return any(place_of(part) is place for value in scope.arguments.values() for part in contents(value))


def host_only(m: Machine, operand: Operand, node: ast.AST, use: str, advice: str = "call .cpu() on it first") -> None:
    """Report `operand` if it can be on a GPU, since `use` needs host memory."""
    place = operand.array.place
    if place is None or operand.array.framework != "torch":
        return
    if place.device.kind == "cpu":
        m.seen.needed_on_cpu.add(place.site.node)
        return
    # A plain function that hands its argument to NumPy is more likely meant for the CPU than wrong.
    if place.device.kind == "caller" and place.root is not None and use == "numpy()" and not m.tests:
        m.seen.passed.setdefault(place.root, False)
    if place.device.kind == "caller" or conditions.known_to_agree(m, place.device, place.device):
        return
    if use == "NumPy" and m.scope.source is not m.source and m.serves_several_frameworks:
        return
    name, here = name_of(m, operand, node), m.site(node)
    certainly = "is" if place.device.kind == "fixed" else "can be"
    where = place.device if place.device.kind == "fixed" else "a GPU"
    message = f"{use} needs a CPU tensor, but {name} {certainly} on {where}"
    remarks = origin_remarks(name, place)
    if (collected := m.seen.collected.get(operand.value)) is not None:
        remarks.append(Remark(collected, "it is collected here, still on its device"))
    calls = [frame.called_at for frame in m.frames[-2:] if frame.called_at and _carries(frame.scope, place)]
    remarks += [*(Remark(call, "it is passed in here") for call in calls), Remark(here, advice)]
    doubts = (operand.value,) if type(operand.value) is Symbolic else ()
    propose(
        m, Candidate(codes.HOST_ONLY.name, here, message, remarks, places=(place,), doubts=doubts, proof=TENSOR), node
    )
