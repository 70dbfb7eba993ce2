"""`device-mismatch`: tensors on different devices meet, and no more specific code fits."""

from devtypes._rules import misplacement, phrases
from devtypes._rules.diagnoses import CopiedBeforeMove, Meeting, Misplaced, OmittedDevice, ShufflesOnCpu, WrongGenerator
from devtypes._rules.fixes import origins, targets, uses
from devtypes._rules.phrases import excerpt, subject
from devtypes._rules.rulings import Remark, Repair, Ruling


def misplaced(diagnosis: Misplaced) -> Ruling:
    """Return the message, advice and fix for a line that leaves a tensor on the CPU when it is used on a GPU."""
    name = subject(diagnosis.site)
    state = {
        "batch": f'each batch of "{excerpt(diagnosis.site)}" is on the CPU',
        "state": "the state of the optimizer is made on the CPU",
        "load": f'"{name}" is loaded onto the CPU',
        "layer": f'"{name}" is left on the CPU',
        "move": f'"{name}" is moved to the CPU',
    }.get(diagnosis.origin, f'"{name}" is created on the CPU')
    return misplacement.ruling(diagnosis, f"{state}, but is used on {diagnosis.reference.device}")


def meeting(diagnosis: Meeting) -> Ruling:
    """Return the message, advice and fix for a device mismatch that no earlier line is to blame for.

    It names both operands and where they got their devices, and advises a move in the operation itself.
    """
    wrong, reference = diagnosis.wrong, diagnosis.reference
    message = f"{wrong.name}, on {wrong.device}, meets {reference.name}, on {reference.device}"
    variable = diagnosis.reference_variable
    advice = "move one of them " + (f"with .to({variable}.device)" if variable else "to the other's device")
    repairs = [] if diagnosis.contract else uses.move_operand(diagnosis)
    remarks = phrases.history(wrong) + phrases.history(reference)
    return Ruling(diagnosis.contract or message, remarks, diagnosis.operator_advice or advice, repairs)


def omitted_device(diagnosis: OmittedDevice) -> Ruling:
    """Return the message, advice and fix for a call that omits the device argument of a function that is right."""
    site, name, device = diagnosis.site, diagnosis.parameter, diagnosis.wrong.device
    message = f'"{excerpt(site)}" is given no "{name}", so it works on {device}, not on {diagnosis.reference.device}'
    remarks = [*phrases.what_it_meets(diagnosis), Remark(diagnosis.made_at, f"it is put on {device} here")]
    target = targets.choose(diagnosis.targets, site, diagnosis.route)
    if target is None:
        return Ruling(message, remarks, f'pass "{name}="')
    repair = Repair(site.source, origins.pass_device(diagnosis, target.expression))
    return Ruling(message, remarks, f'pass "{name}={target.expression}"', [repair])


def copied_before_move(diagnosis: CopiedBeforeMove) -> Ruling:
    """Return the message and advice for a tensor that is made from a parameter before its module is moved.

    There is no fix, since only the user can reorder the lines.
    """
    made = f'"{subject(diagnosis.site)}" is made from a parameter on the CPU'
    if diagnosis.site == diagnosis.moved_at:
        made = "a tensor is made from a parameter on the CPU"
    message = f"{made}, before its module is moved to {diagnosis.reference.device}"
    remarks = [*phrases.what_it_meets(diagnosis), Remark(diagnosis.moved_at, "the module is moved here")]
    return Ruling(message, remarks, "move the module before anything copies its tensors or builds state from them")


def shuffles_on_cpu(diagnosis: ShufflesOnCpu) -> Ruling:
    """Return the message and advice for a loader that shuffles with a CPU generator when the default is a GPU.

    `RandomSampler` draws on the default device, so the generator must be there.
    """
    message = f"the loader shuffles with a generator on the CPU, but the default device is {diagnosis.device}"
    remarks = [Remark(diagnosis.default_at, "the default device is set here")]
    return Ruling(message, remarks, 'add "generator=torch.Generator(torch.get_default_device())"')


def wrong_generator(diagnosis: WrongGenerator) -> Ruling:
    """Return the message and advice for a random generator that is not on the device on which a library draws.

    A library such as a loader's sampler draws on the default device.
    """
    device, wanted = (name if name != "cpu" else "the CPU" for name in (diagnosis.device, diagnosis.wanted))
    remarks = [] if diagnosis.use.shares_line(diagnosis.site) else [Remark(diagnosis.use, "it is drawn from here")]
    if diagnosis.is_given:
        message = f'"{subject(diagnosis.site)}" is a generator on {device}, but a library draws from it on {wanted}'
        return Ruling(message, remarks, f'make it with torch.Generator("{diagnosis.wanted}")')
    message = f"the loader shuffles with a generator on {device}, but the default device is {wanted}"
    return Ruling(message, remarks, 'add "generator=torch.Generator(torch.get_default_device())"')
