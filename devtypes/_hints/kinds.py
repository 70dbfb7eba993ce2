"""How the checks recognise devtypes' annotations, which stand above them because `isinstance` on one runs a check."""

from devtypes._core.tags import DeviceTag, FrameworkTag
from devtypes._hints.beartype_internals import BeartypeValidator


class Tag(BeartypeValidator):
    """A subscripted `Device` or `Framework`. Plain `@beartype` ignores all but validators in `Annotated`."""

    __slots__ = ("meaning",)
    meaning: DeviceTag | FrameworkTag


class BareTag:
    """The base of `Device` and `Framework`."""


def is_bare_tag(hint: object) -> bool:
    return isinstance(hint, type) and BareTag in hint.__mro__


class ArrayKind(type):
    """The class of `Tensor`, `Array` and their subscriptions. They are real classes because jaxtyping needs that."""

    torch_only: bool
    scalar: bool
    tags: tuple[DeviceTag | FrameworkTag, ...]

    def noun(cls) -> str:
        return "a 0-dim torch.Tensor" if cls.scalar else "a torch.Tensor" if cls.torch_only else "an array"
