"""`device-hardcoded`: a device is written into code whose caller chooses one."""

import ast

from devtypes._rules import misplacement
from devtypes._rules.diagnoses import DeviceNotPassedOn, GpuIndexOfTensor, LegacyDefaultQuery, Misplaced
from devtypes._rules.phrases import excerpt, subject
from devtypes._rules.rulings import Remark, Repair, Ruling
from devtypes._source import edits


def forced(diagnosis: Misplaced) -> Ruling:
    """Return the message, advice and fix for a hardcoded device, which should come from the other operand."""
    name, device = subject(diagnosis.site), diagnosis.wrong.device
    return misplacement.ruling(diagnosis, f'"{name}" is forced onto {device}, whatever device the caller chose')


def gpu_index_of_tensor(diagnosis: GpuIndexOfTensor) -> Ruling:
    """Return the message and fix for `.cuda(x.get_device())`: write `.to(x.device)`, which works on the CPU too."""
    site, call = diagnosis.site, diagnosis.site.call
    other = excerpt(site.on(diagnosis.tensor))
    message = f'"{subject(site)}" is forced onto a GPU, which fails when "{other}" is on the CPU'
    repairs = []
    if call is not None and len(call.args) + len(call.keywords) == 1:
        move = f".to({ast.unparse(diagnosis.tensor)}.device)"
        repairs = [Repair(site.source, edits.replace_method(site.source, call, move))]
    return Ruling(message, advice=f'write ".to({other}.device)"', repairs=repairs)


def device_not_passed_on(diagnosis: DeviceNotPassedOn) -> Ruling:
    """Return the message and advice for a function that does not pass its own `device` on to a callee."""
    uses = f'"{diagnosis.callee}" uses {diagnosis.device}'
    message = f'"device" is not passed on, so {uses}, whatever device the caller chose'
    return Ruling(message, [Remark(diagnosis.default_at, "the default is named here")], 'add "device=device"')


def legacy_default_query(diagnosis: LegacyDefaultQuery) -> Ruling:
    """Return the message and advice for `torch.Tensor().device`, which ignores the default device."""
    message = f'"{excerpt(diagnosis.site)}" is the CPU, whatever device torch.set_default_device() chose'
    return Ruling(message, advice='write "torch.get_default_device()"')
