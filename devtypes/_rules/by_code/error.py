"""`device-error`: code that works on the CPU raises an error on the GPU."""

from devtypes._rules.diagnoses import RaisedOnGpu
from devtypes._rules.rulings import Ruling

_LONGEST_MESSAGE = 200


def raised_on_gpu(diagnosis: RaisedOnGpu) -> Ruling:
    """Return the message and advice for an error that is raised only on a GPU.

    The message quotes the error's first line. The cause can be anything, so there is no fix.
    """
    reason = diagnosis.error_message.strip().partition("\n")[0]
    if len(reason) > _LONGEST_MESSAGE:
        reason = reason[: _LONGEST_MESSAGE - 3] + "..."
    message = f"this works on the CPU, but raises {diagnosis.error_type} on {diagnosis.device}"
    advice = "look for code that depends on a tensor's device or type, such as a branch that only a GPU takes"
    return Ruling(f"{message}: {reason}" if reason else message, advice=advice)
