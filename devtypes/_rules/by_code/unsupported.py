"""`device-unsupported`: the device refuses a dtype, an operator or a mode."""

from devtypes._rules.diagnoses import RefusedKernel, UnsupportedData
from devtypes._rules.fixes import targets
from devtypes._rules.phrases import history, subject
from devtypes._rules.rulings import Remark, Repair, Ruling
from devtypes._source import edits


def refused_kernel(diagnosis: RefusedKernel) -> Ruling:
    """Return the message, advice and fix for a call that the GPU cannot run.

    The fix runs it on the CPU and moves the result back. That gives the CPU's values exactly, as no other dtype would.
    """
    site, repairs = diagnosis.site, []
    target = targets.choose(diagnosis.targets, site, [site])
    if target is not None and site.call is not None and diagnosis.operands:
        to_cpu = [edit for operand in diagnosis.operands for edit in edits.append(operand, ".cpu()")]
        repairs = [Repair(site.source, (*to_cpu, *edits.append(site.call, f".to({target.expression})")))]
    return Ruling(diagnosis.reason, history(diagnosis.wrong, skip=site), diagnosis.operator_advice, repairs)


def unsupported_data(diagnosis: UnsupportedData) -> Ruling:
    """Return the message and advice for data of a dtype that the GPU lacks, which a library then moves there.

    It blames the line that makes the data, since the library cannot be changed.
    """
    message = f'"{subject(diagnosis.site)}" gives {diagnosis.dtype} data, which {diagnosis.device.upper()} lacks'
    remarks = [Remark(diagnosis.use, "a library moves it to the GPU during this line")]
    return Ruling(message, remarks, "make it float32 here")
