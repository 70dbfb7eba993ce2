"""`device-checkpoint`: what was saved on a GPU cannot be loaded without one."""

from devtypes._rules.diagnoses import LoadsGpuFile
from devtypes._rules.phrases import excerpt
from devtypes._rules.rulings import Repair, Ruling
from devtypes._source import edits, imports


def loads_gpu_file(diagnosis: LoadsGpuFile) -> Ruling:
    """Return the message, advice and fix for a load of GPU tensors that fails on a machine with no GPU.

    The fix adds `map_location`. It is unsafe, because a GPU machine then loads to the CPU too.
    """
    site = diagnosis.site
    message = f'"{excerpt(site)}" cannot read what was saved on {diagnosis.device} on a machine with no GPU'
    if site.call is None or imports.meaning(site.source, site.call.func) != "torch.load":
        return Ruling(message, advice="move the tensors to the CPU before they are saved")
    is_free = len(site.call.args) == 1 and site.keyword("map_location") is None
    edit = edits.add_keywords(site.source, site.call, 'map_location="cpu"') if is_free else ()
    return Ruling(
        message, advice='pass map_location="cpu", or let the caller pass one', repairs=[Repair(site.source, edit)]
    )
