"""Finds the devices of TensorFlow's eager and symbolic tensors, variables, modules and device specs."""

import functools
import sys
from contextlib import AbstractContextManager
from typing import Any

from devtypes._core.spec import DeviceSpec
from devtypes._frameworks.adapter import Adapter
from devtypes._frameworks.location import ArrayLocation, Where, as_location


class TensorflowAdapter(Adapter):
    name = "tensorflow"

    def is_array(self, lib: Any, value: object) -> bool:
        kinds = (lib.Tensor, lib.Variable, lib.SparseTensor, lib.RaggedTensor)
        return isinstance(value, kinds) or _is_from_keras(value, "Variable")

    def is_holder(self, lib: Any, value: object) -> bool:
        return isinstance(value, lib.Module) or _is_from_keras(value, "Layer")

    def is_device(self, lib: Any, value: object) -> bool:
        return isinstance(value, lib.DeviceSpec)

    def locate(self, lib: Any, value: Any) -> ArrayLocation | None:
        if isinstance(value, lib.DeviceSpec):
            return _place(value.to_string())
        if isinstance(value, (lib.SparseTensor, lib.RaggedTensor)):
            return self.locate(lib, value.values)
        if self.is_holder(lib, value):
            variables = value.variables
            return self.locate(lib, variables[0]) if variables else None
        if _is_from_keras(value, "Variable"):
            value = value.value
        return _place(value.device)

    def make_current(self, lib: Any, where: Where) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = lib.device(as_location(where).devices[0].to_string())
        return context


def _is_from_keras(value: object, kind: str) -> bool:
    """Return whether `value` is a Keras object of the class named `kind`, and Keras runs on TensorFlow.

    Keras 3 has variables and layers of its own, whichever framework it runs on.
    """
    keras: Any = sys.modules.get("keras")
    return isinstance(value, getattr(keras, kind, ())) and bool(keras.backend.backend() == "tensorflow")


@functools.lru_cache(maxsize=256)
def _place(name: str | None) -> ArrayLocation | None:
    """Return the location that a TensorFlow device name gives, or None if the name is empty.

    In a graph the name holds only what `tf.device` blocks have asked for, and so is often empty.
    """
    return ArrayLocation((DeviceSpec.from_string(name),), "tensorflow") if name else None
