"""`device-sync`: the CPU waits for the GPU where that costs most."""

from devtypes._rules.diagnoses import HostWaits
from devtypes._rules.phrases import excerpt
from devtypes._rules.rulings import Ruling


def host_waits(diagnosis: HostWaits) -> Ruling:
    """Name the expression that waits, and the code around it that runs at every step."""
    waiting = f'{diagnosis.action} "{excerpt(diagnosis.site)}"'.lstrip()
    return Ruling(f"{waiting} makes the host wait for the GPU, inside {diagnosis.inside}")
