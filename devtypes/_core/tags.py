"""Parses the text inside `Device[...]` and `Framework[...]`. The static checker and the call checks share it."""

import re
from dataclasses import dataclass

from devtypes._core.errors import AnnotationError
from devtypes._core.spec import BARE_TYPES, DeviceSpec, brief

FRAMEWORKS = ("torch", "numpy", "jax", "tensorflow")


def _slips(**table: str) -> dict[str, str]:
    return {slip: meant for meant, slips in table.items() for slip in slips.split()}


# Any identifier is a variable, so a typing slip would pass as one and check nothing. The lists are fixed: a fuzzy
# match would refuse names that someone chose on purpose.
_VARIABLE_SLIPS = _slips(same="smae saem asme sam sme sane samee", self="slef sefl eslf sel selff")
_DEVICE_SLIPS = _VARIABLE_SLIPS | _slips(
    cuda="cdua cuad ucda cude cud cda cua cudaa cudda coda kuda", cpu="cup pcu cpuu cpus", gpu="gup pgu gpuu gpus"
)
_FRAMEWORK_SLIPS = _VARIABLE_SLIPS | _slips(
    torch="pytorch troch torhc toch pt",
    numpy="np nupmy numyp numpi",
    jax="jnp jxa",
    tensorflow="tf tensorflow2 tensorfow tensroflow tensor_flow",
)
_FRAMEWORK_SYNONYMS = _slips(torch="pytorch pt", numpy="np", jax="jnp", tensorflow="tf tf2 tensorflow2")
_LONGEST = 200
_MISSING_COLON = re.compile(rf"({'|'.join(BARE_TYPES)})[ _.\-]?([0-9]+)")


@dataclass(frozen=True, slots=True)
class DeviceTag:
    """Holds a parsed `Device[...]`: a name that each call binds, such as "d", or fixed devices such as "cuda:0"."""

    variable: str | None = None
    specs: tuple[DeviceSpec, ...] = ()

    def __repr__(self) -> str:
        return 'Device["*"]' if self == ANYWHERE else _spell("Device", self.variable, self.specs)


ANYWHERE = DeviceTag(specs=(DeviceSpec(),))
"""`Device["*"]`: any device, which need not be that of any other value."""

ALIASES = {"Same": "same", "CPU": "cpu", "CUDA": "cuda", "Own": "self", "Anywhere": "*"}
"""The names that devtypes exports for the commonest device tags."""

WITHOUT_DEVICE = (int, float, complex, slice, range, type(...))
"""The types that may stand where a tensor does, as an operand or an index, and that any tag lets pass."""
BATCH_VARIABLES = ("same", "self")
"""The variables by which a field says that it is where its object is, so that a tag on the object holds for it."""


@dataclass(frozen=True, slots=True)
class FrameworkTag:
    """Holds a parsed `Framework[...]`: either a name that each call binds, such as "f", or frameworks such as "jax"."""

    variable: str | None = None
    names: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return _spell("Framework", self.variable, self.names)


def parse_device(*texts: str) -> DeviceTag:
    """Read the strings of `Device[...]`, or raise an AnnotationError that says what to write."""
    _require_texts("Device", texts, '"cuda:0"')
    if any(text.strip() == "*" for text in texts):
        if len(texts) > 1:
            raise AnnotationError('"*" is any device, so it needs no alternatives; write Device["*"] alone')
        return ANYWHERE
    parts = [_device_part(text) for text in texts]
    if variable := _only_variable("Device", [part for part in parts if isinstance(part, str)], len(parts)):
        return DeviceTag(variable)
    return DeviceTag(specs=tuple(dict.fromkeys(part for part in parts if isinstance(part, DeviceSpec))))


def parse_framework(*texts: str) -> FrameworkTag:
    """Read the strings of `Framework[...]`, or raise an AnnotationError that says what to write."""
    _require_texts("Framework", texts, '"torch"')
    names = [_framework_part(text) for text in texts]
    if variable := _only_variable("Framework", [name for name in names if name not in FRAMEWORKS], len(names)):
        return FrameworkTag(variable)
    return FrameworkTag(names=tuple(dict.fromkeys(names)))


def framework_named(text: str) -> str | None:
    """Return the framework that a library means by a name such as "PyTorch" or "np", or None if it is no such name."""
    name = text.strip().lower()
    name = _FRAMEWORK_SYNONYMS.get(name, name)
    return name if name in FRAMEWORKS else None


def _require_texts(kind: str, texts: tuple[object, ...], example: str) -> None:
    if not texts:
        raise AnnotationError(f"{kind}[...] is empty; write {kind}[{example}]")
    for text in texts:
        if not isinstance(text, str):
            raise AnnotationError(f"{kind}[...] takes a string, not {brief(text)}; write {kind}[{example}]")
        if len(text) > _LONGEST or not text.strip().isprintable():
            raise AnnotationError(f"{brief(text)} is not a {kind.lower()}; write a name such as {kind}[{example}]")


def _only_variable(kind: str, variables: list[str], parts: int) -> str | None:
    if variables and parts > 1:
        raise AnnotationError(
            f'"{variables[0]}" is a variable, and variables cannot be alternatives; '
            f'write {kind}["{variables[0]}"] alone, or list only fixed {kind.lower()}s'
        )
    return variables[0] if variables else None


def _device_part(text: str) -> DeviceSpec | str:
    """Parse one string of `Device[...]`: "cuda:0" gives a `DeviceSpec`, and a name such as "d" stays a string."""
    name = text.strip().lower()
    if name in FRAMEWORKS:
        raise AnnotationError(f'"{name}" is a framework, not a device; write Framework["{name}"]')
    if match := _MISSING_COLON.fullmatch(name):
        raise AnnotationError(f'"{name}" is not a device; write Device["{match[1]}:{match[2]}"]')
    if name.isdecimal():
        raise AnnotationError(f'"{name}" is an index with no device type; write Device["cuda:{name}"]')
    _refuse_slips(name)
    if name.isidentifier() and name not in BARE_TYPES:
        return name
    if len(choices := re.split(r"\s*[,|]\s*", name)) > 1 and all(choices):
        raise AnnotationError(f"give each device a string of its own; write {_spell('Device', None, (*choices,))}")
    try:
        spec = DeviceSpec.from_string(text)
    except ValueError as error:
        advice = "" if "write" in str(error) else '; write it like "cuda:1" or "/job:worker/task:0/device:GPU:0"'
        raise AnnotationError(f"{error}{advice}") from None
    if spec == DeviceSpec():
        raise AnnotationError('an empty string names no device; write Device["same"] or Device["cpu"]')
    _refuse_slips(str(DeviceSpec(device_type=spec.device_type, device_index=spec.device_index)))
    return spec


def _refuse_slips(name: str) -> None:
    head, colon, index = name.partition(":")
    meant = _DEVICE_SLIPS.get(head, head)
    if colon and meant in ("same", "self"):
        raise AnnotationError(f'"{meant}" is a variable and takes no index; write Device["{meant}"]')
    if meant != head:
        raise AnnotationError(f'"{name}" looks like a slip; write Device["{meant}{colon}{index}"]')


def _framework_part(text: str) -> str:
    name = text.strip().lower()
    if name in _FRAMEWORK_SLIPS:
        raise AnnotationError(f'"{name}" looks like a slip; write Framework["{_FRAMEWORK_SLIPS[name]}"]')
    if name.partition(":")[0] in BARE_TYPES:
        raise AnnotationError(f'"{name}" is a device, not a framework; write Device["{name}"]')
    if not name.isidentifier():
        raise AnnotationError(
            f'{text!r} is not a framework; write "torch", "numpy", "jax", "tensorflow", or a variable such as "f"'
        )
    return name


def _spell(kind: str, variable: str | None, choices: tuple[object, ...]) -> str:
    return kind + "[" + ", ".join(f'"{choice}"' for choice in ((variable,) if variable else choices)) + "]"
