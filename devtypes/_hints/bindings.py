"""Records what names such as "d" in `Device["d"]` mean during one checked call: devices, frameworks and axis sizes."""

import warnings
from typing import Any

from devtypes._core.tags import DeviceTag, FrameworkTag
from devtypes._frameworks import lookup
from devtypes._frameworks.location import ArrayLocation, Where, agree, as_location, is_on
from devtypes._hints.shapes import NO_AXES, Axes
from devtypes._hints.violations import NotADevice, Use, Violation, WrongDevice, WrongFramework


class Bindings:
    """Maps the names in a signature, such as "d" in `Device["d"]`, to one call's devices, frameworks and axis sizes.

    Dynamo traces this class, so it keeps to plain containers.
    """

    has_reported = False
    """Whether a violation has been reported, and the call goes on all the same."""

    def __init__(self, thorough: bool = True) -> None:
        self.thorough = thorough
        """Whether to consult beartype and jaxtyping. Both fail on valid input under Dynamo."""
        self.devices: dict[str, tuple[Use, ...]] = {}
        """The distinct places of each variable. There are several only if some are known in part, such as "cuda"."""
        self.frameworks: dict[str, Use] = {}
        self.axes: Axes = NO_AXES
        self.names: tuple[str, ...] = ()
        self.values: tuple[Any, ...] = ()
        """With `names`, the arguments, to which a jaxtyping axis such as "{size}" may refer."""
        self.walk: Any = None
        """The `depth.NestedWalk` into nested data that is under way."""

    def apply(self, tag: DeviceTag | FrameworkTag, value: object, path: str, warns: bool = False) -> Violation | None:
        """Check `value` against a `Device[...]` or `Framework[...]` tag, and return the violation, if any.

        A name in the tag, as in `Device["d"]`, is bound to what the value has. A device or framework that is not known
        binds nothing and breaks nothing. With `warns`, that is a warning, unless the value rightly has none.
        """
        if isinstance(tag, FrameworkTag):
            name = lookup.framework(value)
            # A device's name goes with any framework, and so does an object whose `.framework` is None.
            if name is None and warns and not isinstance(value, str) and getattr(value, "framework", 0) is not None:
                _warn_unchecked(
                    path, f"{type(value).__name__} names no framework, and is not made of the arrays of one"
                )
            return None if name is None else self._apply_framework(tag, Use(path, value, name))
        try:
            where = lookup.locate(value)
        except ValueError as error:
            return NotADevice(path, f"must name a device, but {error}")
        if where is None and warns and (reason := lookup.why_device_is_unknown(value)):
            _warn_unchecked(path, reason)
        return None if where is None else self.apply_device(tag, value, path, where)

    def apply_device(self, tag: DeviceTag, value: object, path: str, where: Where) -> Violation | None:
        if tag.variable is None:
            return None if is_on(where, tag.specs) else WrongDevice(Use(path, value, where), tag)
        uses = self.devices.get(tag.variable, ())
        for use in uses:
            if use.found == where:
                return None
            if not agree(use.found, where):
                return WrongDevice(Use(path, value, where), tag, use)
        self.devices[tag.variable] = (*uses, Use(path, value, where))
        return None

    def _apply_framework(self, tag: FrameworkTag, use: Use) -> Violation | None:
        if tag.variable is None:
            return None if use.found in tag.names else WrongFramework(use, tag)
        first = self.frameworks.setdefault(tag.variable, use)
        return None if first.found == use.found else WrongFramework(use, tag, first)

    def place_of(self, variable: str) -> Where | None:
        """Return the device that a name such as "d" in `Device["d"]` has in this call, or None.

        Values that their framework moves by itself count last.
        """
        places = [use.found for use in self.devices.get(variable, ())]
        if not places or not isinstance(places[0], ArrayLocation):
            return places[0] if places else None
        chosen = next((place for place in map(as_location, places) if not place.follows), places[0])
        # A device string names no framework, but an array beside it does.
        framework = next((place.framework for place in map(as_location, places) if place.framework), None)
        return ArrayLocation(chosen.devices, chosen.framework or framework)

    def forget(self, name: str) -> None:
        """Drop the devices and frameworks recorded from the local variable `name`, before it is reassigned."""

        def is_its(use: Use) -> bool:
            return use.path.partition("[")[0] == name and name not in self.names

        self.devices = {key: tuple(use for use in uses if not is_its(use)) for key, uses in self.devices.items()}
        self.frameworks = {key: use for key, use in self.frameworks.items() if not is_its(use)}


def _warn_unchecked(path: str, reason: str) -> None:
    warnings.warn(f"devtypes cannot check {path}: {reason}", RuntimeWarning, stacklevel=1)
