"""Provides fast handlers for the commonest calls, which fall back to the full handler for anything unusual.

A call of a Python function costs a tenth of what a tiny operation may, so these repeat a few lines of `placement`.
"""

from collections.abc import Callable
from sys import _getframe
from typing import Any

from torch import Tensor
from torch import device as device_type
from torch.nn import Parameter

from devtypes._runtime.base import internals
from devtypes._runtime.base.mode import HANDLER_DEPTH, Args, Handler, Kwargs
from devtypes._runtime.device import gpus, requests
from devtypes._runtime.events import policy
from devtypes._runtime.handlers.factories import SIMPLE_KEYWORDS, Factory
from devtypes._runtime.handlers.general import Operation
from devtypes._runtime.tracking import frames, placement
from devtypes._runtime.tracking.placement import CPU, INERT, PlacedBy, Placement, inherit

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.

_MAX_CACHED_LINES = 4096


def _are_possible() -> bool:
    """Return whether the fast path for torch calls may be used: not while simulating memory use or deterministic mode.

    When the answer changes, the cache of handlers is cleared.
    """
    return gpus.simulated is None or not (gpus.simulated.memory.is_open or internals.is_deterministic())


class _PlacementCache(dict[int, tuple[Any, ...]]):
    """Caches, for each line that calls one torch function, the device record of its last result and what decided it."""

    def learn(self, basis: object, place: Placement) -> Placement:
        """Cache the device record `place` for the source line that made the current torch call, and return it.

        It is reused only where making it again would give an equal record.
        """
        frame = _getframe(1 + HANDLER_DEPTH)
        above = frame.f_back
        if frames.owner_of(frame) is frames.Owner.USER and above is not None and not place.callers:
            if len(self) > _MAX_CACHED_LINES:
                self.clear()
            self[id(frame.f_code) + frame.f_lasti] = frame.f_code, basis, place, above.f_code, above.f_lasti
        return place


def for_operation(operation: Operation) -> Handler:
    """Return a fast handler for an operation, which covers calls whose tensors are all on one device."""
    if not operation.is_plain or operation.is_special or not _are_possible():
        return operation.run
    in_full, tracker, careful, cache = operation.run, placement.tracker(), policy.current.careful, _PlacementCache()
    is_casting, special_dtypes, reduces = operation.is_casting, operation.special_dtypes, operation.reduces
    joins = operation.short_name in ("cat", "stack")

    def run(function: Any, args: Args, kwargs: Kwargs) -> Any:
        # Find the placement that all the operands share. None sends the call to the full handler.
        key, place = tracker.key, None
        try:
            operands = args
            if joins and type(args[0]) in (list, tuple):
                operands = args[0] if len(args) == 1 else (*args[0], *args[1:])
            for arg in (*operands, *kwargs.values()) if kwargs else operands:
                if type(arg) is Tensor or type(arg) is Parameter:
                    own = getattr(arg.untyped_storage(), key)
                    if place is None:
                        place = own
                        if special_dtypes and arg.dtype in special_dtypes:
                            place = None
                            break
                    elif own.device is not place.device:
                        place = None
                        break
                elif type(arg) not in INERT and not (type(arg) in (tuple, list) and INERT.issuperset(map(type, arg))):
                    place = None
                    break
        except (AttributeError, IndexError, RuntimeError, TypeError):
            place = None
        if place is None or careful or is_casting() or (kwargs and "device" in kwargs):
            return in_full(function, args, kwargs)

        try:
            result = function(*args, **kwargs) if kwargs else function(*args)
        except (RuntimeError, IndexError) as error:
            result = operation.recover(error, function, args, kwargs, place)

        # Give the result that placement. A reduction on a GPU also records its own line.
        if reduces and (place.simulated or place.on_gpu):
            frame = _getframe(HANDLER_DEPTH)
            known = cache.get(id(code := frame.f_code) + frame.f_lasti)
            if known is not None and known[0] is code and known[1] is place:
                place = known[2]
            else:
                place = cache.learn(place, place.after_reduction(HANDLER_DEPTH))
        if type(result) is Tensor:
            if not args or result is not args[0]:
                try:
                    result.untyped_storage().__dict__.setdefault(key, place)
                except RuntimeError:
                    inherit(result, place)
        else:
            inherit(result, place)
        return result

    return run


def for_factory(factory: Factory) -> Handler:
    """Return a fast handler for a factory such as `torch.zeros`, which caches the device record per source line."""
    if not factory.is_simple or not _are_possible():
        return factory.run
    in_full, tracker, careful, cache = factory.run, placement.tracker(), policy.current.careful, _PlacementCache()
    is_like, follows, simulated = factory.is_like, factory.follows, gpus.simulated
    mode_count: Callable[[], int] = internals.mode_count

    def run(function: Any, args: Args, kwargs: Kwargs) -> Any:
        if careful or (kwargs and not SIMPLE_KEYWORDS.issuperset(kwargs)):
            return in_full(function, args, kwargs)

        # Find what decides the device: the argument, the placement of the tensor to imitate, or nothing.
        basis = request = kwargs.get("device") if kwargs else None
        if request is None:
            if is_like and args and type(args[0]) is Tensor:
                try:
                    basis = getattr(args[0].untyped_storage(), tracker.key)
                except (AttributeError, RuntimeError):
                    return in_full(function, args, kwargs)
            elif follows or mode_count() or (simulated is not None and simulated.is_default_type):
                return in_full(function, args, kwargs)

        # Reuse this line's last placement if it had the same basis and the same caller.
        frame: Any = _getframe(HANDLER_DEPTH)
        known, above = cache.get(id(code := frame.f_code) + frame.f_lasti), frame.f_back
        if (
            known
            and known[0] is code
            and known[1] is basis
            and above
            and known[3] is above.f_code
            and known[4] == above.f_lasti
        ):
            place = known[2]
            if basis is None and tracker.survey is not None:
                tracker.survey(place)  # A later visit may be the first with a GPU in scope.
        elif request is None:
            made = basis.followed(HANDLER_DEPTH) if basis else Placement(CPU, False, PlacedBy.DEFAULT, HANDLER_DEPTH)
            place = cache.learn(basis, made)
        elif simulated is not None and type(request) is device_type and simulated.in_use.get(request) is request:
            place = cache.learn(basis, requests.destination(request, HANDLER_DEPTH))
        else:  # Which GPU a bare "cuda" means may change, and any other request has more to it.
            return in_full(function, args, kwargs)

        # Create the tensor on the CPU, and give it the placement.
        if request is not None:
            kwargs = {**kwargs, "device": CPU}
        try:
            result = function(*args, **kwargs) if kwargs else function(*args)
        except RuntimeError as error:
            result = factory.operation.recover(error, function, args, kwargs, place)
        if type(result) is Tensor:
            try:
                result.untyped_storage().__dict__.setdefault(tracker.key, place)
                return result
            except RuntimeError:
                pass
        inherit(result, place)
        return result

    return run
