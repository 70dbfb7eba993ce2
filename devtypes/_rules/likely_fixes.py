"""The advice in the note on a raised device error.

A raised error must be explained with no source at hand, as in a REPL, and without what a recording run notes
beforehand. So this advice depends on the kind of origin alone, and is more general than a finding's.
"""

from typing import Literal

OriginKind = Literal["unseen", "gpu", "moved copy", "copied before move", "layer", "load", "move to cpu", "default"]
"""How the wrong operand came to its device, as far as its placement alone tells."""

_ADVICE: dict[OriginKind, str] = {
    "unseen": "move {label} to {device}. But if compiled code made it from GPU tensors, "
    "it would be there on a real GPU, and the simulation has lost track of it",
    "gpu": "{where}, take the device from the tensor that it meets, not from a fixed GPU",
    "moved copy": "use the result of the move {where}; moving a tensor leaves the old one behind",
    "copied before move": "move the module before anything copies its tensors or builds state from them",
    "layer": "move the module built {where} with .to(device); if a moved module owns it, build it in __init__ "
    "and keep it in an attribute, nn.ModuleList or nn.ModuleDict",
    "load": "{where}, pass map_location=device or move what is loaded",
    "move to cpu": "{where}, keep the tensor on its device (cast with .float() or .to(dtype)), or move it back",
    "default": "{where}, give it the other's device with device= or .to(); in a module, make it a buffer "
    "and move the module",
}


def likely_fix(kind: OriginKind, label: str, where: str, device: str, forced_where: str = "") -> str:
    """Return the advice for the operand `label`, whose line is `where` and which ought to be on `device`.

    `forced_where` is the line that put the other operand on a bare "cuda", if one did.
    """
    advice = _ADVICE[kind].format(label=label, where=where, device=device)
    if forced_where and kind not in ("unseen", "gpu", "moved copy"):
        advice += f". If the CPU was meant, do not force a GPU {forced_where}"
    return advice
