"""NumPy: arrays and scalars, always on the host."""

from typing import Any

from devtypes._core.spec import DeviceSpec
from devtypes._frameworks.adapter import Adapter
from devtypes._frameworks.place import Place

_HOST = Place((DeviceSpec(device_type="CPU"),), "numpy")


class NumpyAdapter(Adapter):
    name = "numpy"

    def is_array(self, lib: Any, value: object) -> bool:
        # NumPy returns a scalar where the other frameworks return a 0-dim array.
        return isinstance(value, (lib.ndarray, lib.number, lib.bool_))

    def locate(self, lib: Any, value: Any) -> Place:
        return _HOST
