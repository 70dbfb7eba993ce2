"""The record of one call in a run: what kind of value each parameter and result was, and where its tensors were."""

from typing import Any, Literal, NamedTuple

ValueKind = Literal["tensor", "tensors", "device", "none", "other"]
"""One tensor; a list, tuple or dict that holds tensors; a `torch.device` or its name; None; or anything else."""

MIXED = "mixed"
"""The device of a container whose tensors are on several."""
OBJECT, STATE = "<self>", "<state>"
"""The names of two further values of a method's call: its object's own device, and that of the tensors it keeps."""


class ObservedValue(NamedTuple):
    """The kind and device of a parameter, a result ("return") or a returned tuple's member ("return.0") in one call."""

    name: str
    kind: ValueKind
    device: str = ""
    """Such as "cpu" or "cuda:1". It is empty if there is none, and in a call that raised."""


class ObservedCall(NamedTuple):
    """One call of a project's function, with the devices of its arguments and results. Equal calls are kept once."""

    file: str
    function: str
    """Its qualified name."""
    values: tuple[ObservedValue, ...]

    @classmethod
    def from_json(cls, row: Any) -> "ObservedCall":
        """Return the call that `json` has written as nested lists."""
        file, function, values = row
        return cls(
            str(file),
            str(function),
            tuple(ObservedValue(str(name), kind, str(device)) for name, kind, device in values),
        )
