"""Finds the devices of JAX arrays (committed, uncommitted, sharded or traced), devices and shardings."""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from devtypes._core.spec import DeviceSpec
from devtypes._frameworks.adapter import Adapter
from devtypes._frameworks.location import ArrayLocation, Where, as_location


class JaxAdapter(Adapter):
    name = "jax"

    def is_array(self, lib: Any, value: object) -> bool:
        return isinstance(value, lib.Array)

    def is_device(self, lib: Any, value: object) -> bool:
        return isinstance(value, (lib.Device, lib.sharding.Sharding))

    def locate(self, lib: Any, value: Any) -> ArrayLocation | None:
        if isinstance(value, lib.core.Tracer):
            return None
        if isinstance(value, lib.Device):
            return _place(frozenset([value]), False)
        if isinstance(value, lib.sharding.Sharding):
            return _place(frozenset(value.device_set), False)
        return _place(frozenset(value.sharding.device_set), not value.committed)

    def make_current(self, lib: Any, where: Where) -> AbstractContextManager[Any]:
        devices = as_location(where).devices
        return lib.default_device(devices[0].to_jax()) if len(devices) == 1 else nullcontext()


@functools.lru_cache(maxsize=256)
def _place(devices: frozenset[Any], follows: bool) -> ArrayLocation:
    return ArrayLocation(tuple(map(DeviceSpec.from_jax, sorted(devices, key=lambda device: device.id))), "jax", follows)
