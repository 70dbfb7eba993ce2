"""`device-result`: a result, or a value for the caller's own code, is on a device that nobody chose."""

from devtypes._rules.diagnoses import UnchosenResult
from devtypes._rules.fixes import origins, targets
from devtypes._rules.phrases import subject
from devtypes._rules.rulings import Remark, Repair, Ruling


def unchosen_result(diagnosis: UnchosenResult) -> Ruling:
    """Return the message, advice and fix for a tensor that reaches the caller on a device that it did not choose.

    The fix is unsafe, since a caller may have come to rely on that device.
    """
    name, device = subject(diagnosis.site), diagnosis.device
    fate = "is passed to the caller's code" if diagnosis.is_for_callback else "is returned"
    message = f'"{name}" {fate} on {device}, though the caller works on {diagnosis.wanted}'
    remarks = [] if diagnosis.use.shares_line(diagnosis.site) else [Remark(diagnosis.use, f"it {fate} here")]
    target = targets.choose(diagnosis.targets, diagnosis.site, ())
    repairs = [Repair(diagnosis.site.source, origins.place_result(diagnosis.site, target.expression))] if target else []
    advice = "give it the device of an input or a weight, or write .cpu() if the CPU is meant"
    return Ruling(message, remarks, advice, repairs)
