"""`device-unregistered`: a tensor or a layer that moving its module does not reach."""

from devtypes._rules import misplacement, phrases
from devtypes._rules.diagnoses import LeftBehind, Misplaced, MovedLeaf, MovedParameter, Stale
from devtypes._rules.fixes import registration, uses
from devtypes._rules.phrases import excerpt, subject
from devtypes._rules.rulings import Remark, Repair, Ruling

_ADVICE = {
    "tensor": 'register it with self.register_buffer("{name}", ...), or make it an nn.Parameter',
    "list": "hold them in an nn.ModuleList or an nn.ParameterList, or register each tensor as a buffer",
    "tuple": "register each tensor as a buffer, or create them in the call, on the device of its input",
    "dict": "hold them in an nn.ModuleDict or an nn.ParameterDict, or register each tensor as a buffer",
    "object": "keep its tensors as buffers, and build it where it is used",
}


def left_behind(diagnosis: LeftBehind) -> Ruling:
    """Return the message, advice and fix for a plain attribute of a module, which `Module.to()` does not move."""
    name, device = diagnosis.attribute, diagnosis.wrong.device
    kind = "attribute" if diagnosis.holder == "tensor" else diagnosis.holder
    message = f'"{name}" is a plain {kind}, so Module.to() leaves it on {device}'
    remarks = phrases.what_it_meets(diagnosis)
    if diagnosis.made_at.line != diagnosis.site.line:
        remarks.append(Remark(diagnosis.made_at, f"it is put on {device} here"))
    advice = _ADVICE[diagnosis.holder].format(name=name)
    if diagnosis.holder == "tensor" and diagnosis.contents == "trained tensors":
        advice = "make it an nn.Parameter, since it is trained"
    return Ruling(message, remarks, advice, registration.register(diagnosis))


def stale(diagnosis: Stale) -> Ruling:
    """Return the message, advice and fix for a stored tensor that stays behind when its object is moved."""
    name, device = diagnosis.attribute, diagnosis.wrong.device
    if diagnosis.is_cache:
        message = f'"{name}" keeps a tensor from an earlier call, which stays on {device} when its object is moved'
        advice = "move it where it is used, make it anew when the device changes, or keep it in a non-persistent buffer"
    else:
        message = f'"{name}" stays on {device} when its object is moved with .to()'
        advice = "have .to() move it too"
    return Ruling(message, phrases.what_it_meets(diagnosis), advice, uses.move_operand(diagnosis))


def built_in_call(diagnosis: Misplaced) -> Ruling:
    """Return the message, advice and fix for a layer that a module builds outside its constructor, on the CPU."""
    name = subject(diagnosis.site)
    message = f'"{name}" is built during the call, so it is on the CPU wherever the module has been moved'
    return misplacement.ruling(diagnosis, message)


def moved_parameter(diagnosis: MovedParameter) -> Ruling:
    """Return the message, advice and fix for `nn.Parameter(data).to(device)`, which gives a plain tensor."""
    site, name = diagnosis.site, excerpt(diagnosis.stored_at)
    message = f'"{name}" is a moved copy of a parameter: a plain tensor, which is not trained, saved or moved'
    advice = "put the data on the device first, and wrap that in nn.Parameter"
    repair = Repair(site.source, registration.move_data_first(site), changes_checkpoint=True)
    return Ruling(message, advice=advice, repairs=[repair])


def moved_leaf(diagnosis: MovedLeaf) -> Ruling:
    """Return the message, advice and fix for a moved copy of a trainable tensor, which an optimizer refuses."""
    site = diagnosis.site
    message = f'"{subject(site)}" is a moved copy of a trainable tensor, which an optimizer refuses'
    remarks = [Remark(diagnosis.use, "it is given to the optimizer here")]
    advice = "create it on the device, or move it before it requires a gradient"
    return Ruling(message, remarks, advice, [Repair(site.source, registration.move_data_first(site))])
