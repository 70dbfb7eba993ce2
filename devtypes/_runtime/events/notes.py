"""The notes added to a device error: where each tensor got its device, and a likely fix."""

from collections.abc import Sequence

from torch.nn import Parameter

from devtypes._runtime.blame.literals import spells_gpu
from devtypes._runtime.events import policy
from devtypes._runtime.events.tally import current_rank
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Cause


def note_for(parties: Sequence[Party], advice: str | None) -> str:
    """Without `advice`, the parties are two tensors that ought to be on one device."""
    rank = current_rank()
    lines = [party.origin() for party in parties] + [f"likely fix: {advice or _likely_fix(*by_suspicion(parties))}"]
    return "\n  ".join(["devtypes:" if rank is None else f"devtypes, on rank {rank}:", *lines])


def by_suspicion(parties: Sequence[Party]) -> tuple[Party, Party]:
    """Of two that ought to be on one device, the one that is more likely misplaced, and then the other."""
    first, second = parties

    def suspicion(party: Party) -> tuple[bool, ...]:
        place = party.place
        # A module moved by .cuda() and a tensor left behind is more likely than the reverse.
        forced = place.cause is Cause.CURRENT_GPU and not isinstance(party.tensor, Parameter)
        rival = (second if party is first else first).place.root
        if policy.current.default_gpu and place.on_gpu and rival.on_gpu:
            forced = place.device.index == 0  # Then it is the literal "cuda:0" that is out of step.
        if not rival.on_gpu:
            forced = forced and rival.cause is Cause.CHOSEN and (place.line is None or spells_gpu(place.line))
        return place.root.stale is not None, forced, not place.on_gpu, place.device.index == 0

    suspect, other = sorted((second, first), key=suspicion, reverse=True)
    return suspect, other


def _likely_fix(suspect: Party, other: Party) -> str:
    where, cause = suspect.where(), suspect.place.cause
    is_unseen = cause is Cause.UNKNOWN and not isinstance(suspect.tensor, Parameter)
    if is_unseen and not suspect.place.on_gpu and other.place.simulated:
        return (
            f"move {suspect.label} to {other.place.device}. But if compiled code made it from GPU tensors, "
            "it would be there on a real GPU, and the simulation has lost track of it"
        )
    if suspect.place.on_gpu:
        return f"{where}, take the device from the tensor that it meets, not from a fixed GPU"
    if (copy := suspect.moved_copy) is not None and copy.device is other.place.device and copy.line is not None:
        return f"use the result of the move at {frames.name_of(copy.line)}; moving a tensor leaves the old one behind"
    if suspect.left_behind is not None:
        advice = "move the module before anything copies its tensors or builds state from them"
    elif isinstance(suspect.tensor, Parameter):
        advice = (
            f"move the module built {where} with .to(device); if a moved module owns it, build it in __init__ "
            "and keep it in an attribute, nn.ModuleList or nn.ModuleDict"
        )
    elif cause is Cause.LOADED:
        advice = f"{where}, pass map_location=device or move what is loaded"
    elif cause is Cause.HOST:
        advice = f"{where}, keep the tensor on its device (cast with .float() or .to(dtype)), or move it back"
    else:
        advice = f"{where}, give it the other's device with device= or .to(); in a module, make it a buffer"
        advice += " and move the module"
    if other.place.cause is Cause.CURRENT_GPU:
        advice += f". If the CPU was meant, do not force a GPU {other.where()}"
    return advice
