"""`device-sync`: the CPU waits for the GPU where that costs most."""

from devtypes._rules.diagnoses import HostWaits
from devtypes._rules.phrases import excerpt
from devtypes._rules.rulings import Ruling


def host_waits(diagnosis: HostWaits) -> Ruling:
    """Return the message for an expression that makes the CPU wait for the GPU in `forward` or a training loop."""
    waiting = f'{diagnosis.action} "{excerpt(diagnosis.site)}"'.lstrip()
    return Ruling(f"{waiting} makes the host wait for the GPU, inside {diagnosis.inside}")
