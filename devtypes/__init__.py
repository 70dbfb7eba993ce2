"""Provides a type system for device-tagged tensors.

PYTEST_DONT_REWRITE: a watched run's children import this before pytest starts, of which it would warn.
"""

# Importing `typing` would be most of the time that `import devtypes` takes. Type checkers go by the name.
TYPE_CHECKING = False

__all__ = [
    "CPU",
    "CUDA",
    "AnnotationError",
    "AnyScalar",
    "Anywhere",
    "Array",
    "CpuScalar",
    "Device",
    "DeviceMismatchError",
    "DeviceSpec",
    "DevtypesError",
    "Framework",
    "FrameworkMismatchError",
    "Own",
    "Same",
    "StrictError",
    "StrictWarning",
    "Tensor",
    "TypeMismatchError",
    "devchecked",
    "device_of",
    "framework_of",
    "install_import_hook",
    "reveal_device",
    "simulate",
    "strict",
]

if TYPE_CHECKING:
    from typing import Literal as Device
    from typing import Literal as Framework

    from devtypes._calls.decorator import devchecked
    from devtypes._calls.import_hook import install_import_hook
    from devtypes._core.errors import (
        AnnotationError,
        DeviceMismatchError,
        DevtypesError,
        FrameworkMismatchError,
        StrictError,
        StrictWarning,
        TypeMismatchError,
    )
    from devtypes._core.spec import DeviceSpec
    from devtypes._frameworks import device_of, framework_of
    from devtypes._hints.for_checkers import CPU, CUDA, AnyScalar, Anywhere, Array, CpuScalar, Own, Same, Tensor
    from devtypes._hints.reveal import reveal_device
    from devtypes._runtime import simulate, strict
else:
    _HOMES = {
        "_calls.decorator": ("devchecked",),
        "_calls.import_hook": ("install_import_hook",),
        "_calls.ipython": ("load_ipython_extension", "unload_ipython_extension"),
        "_core.errors": (*(name for name in __all__ if name.endswith("Error")), "StrictWarning"),
        "_frameworks": ("device_of", "framework_of"),
        "_hints.arrays": ("Tensor", "Array", "CpuScalar", "AnyScalar"),
        "_hints.reveal": ("reveal_device",),
        "_hints.tags": ("Device", "Framework", "Same", "CPU", "CUDA", "Own", "Anywhere"),
        "_mypy": ("plugin",),
        "_core.spec": ("DeviceSpec",),
        "_runtime": ("simulate", "strict"),
    }

    def __getattr__(name):
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(__import__(f"devtypes.{home}", fromlist=[name]), name)
                return value
        raise AttributeError(f"module 'devtypes' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
