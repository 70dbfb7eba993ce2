"""The record of one call in a run: what kind of value each parameter and result was, and where its tensors were."""

from typing import Any, Literal, NamedTuple

ValueKind = Literal["tensor", "tensors", "assorted", "object", "device", "none", "plain", "other"]
"""What a value is, as far as a device tag cares.

"tensors" is a list, tuple or dict of tensors and plain data, and "assorted" one that holds other things too. "object"
is a module or has a `.device`. "device" is a `torch.device` or its name. "plain" is a number, a slice, or a container
of only plain data, all of which any tag lets pass.
"""

MIXED = "mixed"
"""The device of a container whose tensors are on several."""
OBJECT, STATE = "<self>", "<state>"
"""The names of two further values of a method's call: its object's own device, and that of the tensors it keeps."""
CALL = "<call>"
"""The name of a further value beside the fields of a batch: the device of all tensors of the call that it was in."""


class ObservedValue(NamedTuple):
    """The kind and device of a parameter, a result ("return") or a returned tuple's member ("return.0") in one call."""

    name: str
    kind: ValueKind
    device: str = ""
    """Such as "cpu" or "cuda:1". It is empty if there is none, and in a call that raised or was not simulated."""


class ObservedCall(NamedTuple):
    """One call of a project's function, with the devices of its arguments and results. Equal calls are kept once.

    The annotated fields of an object are recorded in the same way, as if their class were a function.
    """

    file: str
    function: str
    """The qualified name of the function or the class."""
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
