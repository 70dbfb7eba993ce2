"""Recognises NumPy arrays and scalars, which are always on the CPU."""

from typing import Any

from devtypes._core.spec import DeviceSpec
from devtypes._frameworks.adapter import Adapter
from devtypes._frameworks.location import ArrayLocation

_CPU = ArrayLocation((DeviceSpec(device_type="CPU"),), "numpy")


class NumpyAdapter(Adapter):
    name = "numpy"

    def is_array(self, lib: Any, value: object) -> bool:
        # NumPy returns a scalar where the other frameworks return a 0-dim array.
        return isinstance(value, (lib.ndarray, lib.number, lib.bool_))

    def locate(self, lib: Any, value: Any) -> ArrayLocation:
        return _CPU
