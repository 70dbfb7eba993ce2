"""Defines the base classes by which the checks recognise devtypes' annotations.

The annotations themselves are in a higher layer, because `isinstance` on one runs a check.
"""

from devtypes._core.tags import DeviceTag, FrameworkTag
from devtypes._hints.beartype_internals import BeartypeValidator


class Tag(BeartypeValidator):
    """The class of a subscripted `Device[...]` or `Framework[...]`.

    It is a beartype validator, because plain `@beartype` ignores everything else in `Annotated`.
    """

    __slots__ = ("meaning",)
    meaning: DeviceTag | FrameworkTag


class BareTag:
    """The base class of `Device` and `Framework` before they are subscripted."""


def is_bare_tag(hint: object) -> bool:
    return isinstance(hint, type) and BareTag in hint.__mro__


class ArrayKind(type):
    """The base metaclass of `Tensor`, `Array` and their subscriptions.

    They are real classes because jaxtyping needs that.
    """

    torch_only: bool
    scalar: bool
    tags: tuple[DeviceTag | FrameworkTag, ...]

    def noun(cls) -> str:
        return "a 0-dim torch.Tensor" if cls.scalar else "a torch.Tensor" if cls.torch_only else "an array"
