"""Defines `DeviceSpec`, which describes a device in the same way for every framework."""

import dataclasses
import operator
import re
from typing import Any, Self

BARE_TYPES = ("cpu", "cuda", "gpu", "mps", "xpu", "xla", "tpu", "hpu", "mtia", "meta")
"""The device types that need no index. Any other is written "npu:*", so that it cannot be taken for a variable."""

_TENSORFLOW_BARE_TYPES = ("custom", "epu")
_TYPE = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_JOB = re.compile(r"[\w.\-]+")
_NUMBER = re.compile(r"[0-9]{1,18}")
_FORMS = 'write "cpu", "cuda:1", "npu:*" or "/job:worker/task:0/device:GPU:0"'


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class DeviceSpec:
    """A device, or a family of devices: a field that is None matches anything.

    The fields are those of `tf.DeviceSpec`. `device_type` is kept in upper case, and torch's "cuda" is "GPU".
    """

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        if self.job is not None:
            object.__setattr__(self, "job", str(self.job))
            if not _JOB.fullmatch(self.job):
                raise ValueError(
                    f"{brief(self.job)} is not a job name, which has letters, digits, '_', '-' and '.'; "
                    "to read a whole device, use DeviceSpec.from_string"
                )
        if self.device_type is not None:
            if not isinstance(self.device_type, str) or not _TYPE.fullmatch(self.device_type):
                raise ValueError(f'{brief(self.device_type)} is not a device type; write a name such as "CPU" or "GPU"')
            name = self.device_type.upper()
            object.__setattr__(self, "device_type", "GPU" if name == "CUDA" else name)
        for field in ("replica", "task", "device_index"):
            if (value := getattr(self, field)) is not None:
                object.__setattr__(self, field, _count(field, value))

    @classmethod
    def from_string(cls, spec: str) -> Self:
        """Read torch's spelling ("cuda:1") or TensorFlow's ("/job:worker/device:GPU:1"); else raise ValueError."""
        if not isinstance(spec, str):
            raise TypeError(f"expected a device string, not {type(spec).__name__}")
        fields: dict[str, Any] = {}
        try:
            for part in filter(None, spec.strip().split("/")):
                found = _read_part(part)
                if "device_type" in found and "device_type" in fields:
                    raise ValueError("it names two device types")
                fields |= found
            return cls(**fields)
        except ValueError as error:
            raise ValueError(f"{brief(spec)} is not a device: {error}") from None

    def to_string(self) -> str:
        """Return TensorFlow's spelling, which `tf.device` accepts. `str(spec)` gives torch's where there is one."""
        fields = (("job", self.job), ("replica", self.replica), ("task", self.task))
        text = "".join(f"/{name}:{value}" for name, value in fields if value is not None)
        if self.device_type is not None:
            text += f"/device:{self.device_type}:{'*' if self.device_index is None else self.device_index}"
        return text

    def make_merged_spec(self, dev: "DeviceSpec") -> Self:
        """Combine two specs. Where both give a field, `dev` wins."""
        return self.replace(**{name: value for name in _FIELDS if (value := getattr(dev, name)) is not None})

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for some fields."""
        return dataclasses.replace(self, **fields)

    def matches(self, other: "DeviceSpec | str") -> bool:
        """Return whether the two can be one device: every field that both give is equal, in any letter case."""
        if isinstance(other, str):
            other = DeviceSpec.from_string(other)
        return (
            _agree(self.device_type, other.device_type)
            and _agree(self.device_index, other.device_index)
            and _agree(self.task, other.task)
            and _agree(self.replica, other.replica)
            and (self.job is None or other.job is None or self.job.lower() == other.job.lower())
        )

    @property
    def torch_type(self) -> str | None:
        """Return torch's name for the device type, such as "cpu", "cuda" or "mps"."""
        if self.device_type is None:
            return None
        return "cuda" if self.device_type == "GPU" else self.device_type.lower()

    @classmethod
    def from_torch(cls, device: Any) -> Self:
        """Return the spec of a `torch.device`, or of a string that torch takes for one."""
        if isinstance(device, str):
            return cls.from_string(device)
        return cls(device_type=device.type, device_index=device.index)

    def to_torch(self) -> Any:
        """Return the `torch.device`. torch has no job, replica or task, so those are dropped."""
        import torch

        if self.torch_type is None:
            raise ValueError(f"{self!r} has no device type, which a torch.device needs")
        if self.device_type == "CPU" and not self.device_index:
            return torch.device("cpu")  # What CPU tensors report; it is unequal to torch.device("cpu:0").
        try:
            device = torch.device(
                self.torch_type if self.device_index is None else f"{self.torch_type}:{self.device_index}"
            )
        except RuntimeError as error:
            raise ValueError(f'torch has no device "{self}"') from error
        if device.index != self.device_index:  # torch keeps only the lowest byte.
            raise ValueError(f'torch has no device "{self}"')
        return device

    @classmethod
    def from_jax(cls, device: Any) -> Self:
        """Return the spec of a `jax.Device`. The index is its `id`."""
        return cls(device_type=device.platform, device_index=device.id)

    def to_jax(self) -> Any:
        """Return the first `jax.Device` that matches. Raise ValueError if there is none."""
        # Not an import statement, which would make type checkers read all of JAX for a torch project.
        jax = __import__("jax")
        try:
            devices = jax.devices(self.device_type and self.device_type.lower())
        except RuntimeError as error:
            raise ValueError(f'JAX has no device "{self}" here') from error
        for device in devices:
            if _agree(self.device_index, device.id):
                return device
        raise ValueError(f'JAX has no device "{self}" here, only {", ".join(str(self.from_jax(d)) for d in devices)}')

    def __str__(self) -> str:
        if self.torch_type is None or (self.job, self.replica, self.task) != (None, None, None):
            return self.to_string()
        if self.torch_type in ("job", "replica", "task", "device"):
            return self.to_string()
        if self.device_index is not None:
            return f"{self.torch_type}:{self.device_index}"
        return self.torch_type if self.torch_type in BARE_TYPES else f"{self.torch_type}:*"

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name in _FIELDS if (value := getattr(self, name)) is not None)
        return f"DeviceSpec({', '.join(given)})"


DeviceSpec.__module__ = "devtypes"  # Pickles name the public class.
_FIELDS = tuple(field.name for field in dataclasses.fields(DeviceSpec))


def brief(value: object) -> str:
    """Return a user's value as it is to appear in a message: escaped, and cut if it is long."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _agree(left: object, right: object) -> bool:
    return left is None or right is None or left == right


def _count(field: str, value: Any) -> int:
    """Read a non-negative whole number, given as an integer or as digits."""
    if isinstance(value, str):
        if _NUMBER.fullmatch(value):
            return int(value)
    elif hasattr(value, "__index__") and not isinstance(value, bool) and value >= 0:
        return operator.index(value)
    raise ValueError(f"its {field.replace('_', ' ')} must be a whole number from 0, not {brief(value)}")


def _read_part(part: str) -> dict[str, str | None]:
    """Return the fields that one slash-separated part of a device string sets."""
    head, *rest = part.split(":")
    key = head.lower()
    if key in ("job", "replica", "task"):
        if len(rest) == 1:
            return {key: rest[0]}
    elif key == "device":
        if len(rest) == 2:
            return {"device_type": rest[0], "device_index": None if rest[1] == "*" else rest[1]}
    elif len(rest) == 1:
        return {"device_type": head, "device_index": None if rest[0] == "*" else rest[0]}
    elif not rest and key in BARE_TYPES + _TENSORFLOW_BARE_TYPES:
        return {"device_type": head}
    raise ValueError(_FORMS)
