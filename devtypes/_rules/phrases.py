"""Phrases that several messages share, for quoting code and for saying where a tensor got its device."""

import ast

from devtypes._rules.diagnoses import Clash, Operand, Step
from devtypes._rules.rulings import Remark
from devtypes._source.sites import Site

_LONGEST_EXCERPT = 60
_FRAMEWORK_NAMES = {"torch": "torch", "numpy": "NumPy", "jax": "JAX", "tensorflow": "TensorFlow"}
_STEPS = {
    "decided": "{its_device}{which} is decided here",
    "declared": "{name} is declared to be on {device} here",
    "named": "{device} is named here",
    "computed": "it is computed here",
    "called": "the function that makes it is called from here",
    "passed on": "its device is passed on here",
    "collected": "it is collected here, still on its device",
    "passed in": "it is passed in here",
}


def excerpt(site: Site) -> str:
    """Return the source text of an expression or a statement on one line, cut short if it is long."""
    whole = site.text() or "the code on this line"
    return whole if len(whole) <= _LONGEST_EXCERPT else whole[: _LONGEST_EXCERPT - 3] + "..."


def subject(site: Site) -> str:
    """Return what to call the value made at `site`: the variable that it goes straight into, or else its source."""
    inner = site.node
    for outer in site.ancestors():
        if isinstance(outer, (ast.Assign, ast.AnnAssign)):
            target = outer.targets[0] if isinstance(outer, ast.Assign) else outer.target
            if isinstance(target, (ast.Name, ast.Attribute)):
                return excerpt(site.on(target))
        is_method_call = isinstance(outer, ast.Call) and outer.func is inner and isinstance(inner, ast.Attribute)
        if not isinstance(outer, ast.Attribute) and not is_method_call:
            break
        inner = outer
    return excerpt(site)


def framework_name(framework: str | None) -> str:
    """Return a framework's name as its makers write it."""
    return _FRAMEWORK_NAMES.get(framework or "", "another framework")


def history(operand: Operand, skip: Site | None = None, name: str = "") -> list[Remark]:
    """Return one note for each line by which a tensor came to its device, except the note that `skip` decided it."""
    steps = [step for step in operand.history if step.site != skip or step.event not in ("decided", "declared")]
    return [_remark(step, operand, name or operand.name) for step in steps]


def what_it_meets(clash: Clash) -> list[Remark]:
    """Return notes on the failing operation, and on where its correctly placed operand got its device."""
    meeting = clash.contract or f"it meets {clash.reference.name}, on {clash.reference.device}, here"
    return [Remark(clash.use, meeting), *history(clash.reference, skip=clash.use)]


def _remark(step: Step, operand: Operand, name: str) -> Remark:
    which = "" if operand.device.kind == "chosen" else f", {operand.device},"
    name = name.replace("a tensor", "that tensor")
    its_device = "its device" if name == "it" else f"the device of {name}"
    words = _STEPS[step.event].format(name=name, its_device=its_device, which=which, device=operand.device)
    return Remark(step.site, words)
