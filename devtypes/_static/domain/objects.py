"""Works out the device and framework of an object from the arrays that it holds or was built with."""

from collections.abc import Iterator

from devtypes._static.domain.queries import alternatives, array_of, contents, place_of, string
from devtypes._static.domain.references import CONTENTS, HOME, Dict, Instance
from devtypes._static.domain.state import State
from devtypes._static.domain.structures import Choice, Seq, Value
from devtypes._static.domain.values import Array, Const, DeviceValue, Param, Symbolic

_FRAMEWORKS = ("torch", "numpy", "jax", "tensorflow")


def registered(module: Instance, seen: set[Value] | None = None) -> Iterator[tuple[Instance, object, Value]]:
    """Yield each parameter, buffer and submodule that `Module.to()` would move, as its owner, its key and its value."""
    seen = {module} if seen is None else seen
    for key, value in list(module.slots.items()):
        if key in module.buffers:
            yield module, key, value
            if type(value) is not Choice:  # on another path the name may hold a layer
                continue
        for option in (
            contents(value) if key == CONTENTS else alternatives(value) if type(value) is Choice else (value,)
        ):
            if option in seen:
                continue
            if type(option) is Param:
                seen.add(option)
                yield module, key, option
            elif type(option) is Instance and option.is_module:
                seen.add(option)
                yield module, key, option
                yield from registered(option, seen)


def parameters(module: Instance) -> Param:
    """Return one value that stands for every parameter of a module."""
    members = tuple(value for _, _, value in registered(module) if type(value) is Param)
    return Param(Array(place_of(module.slots.get(HOME)), 1, grad="leaf"), members)


def kept(container: Instance, value: Value) -> Value:
    """Return `value` as `container` stores it: a `ParameterList` or `ParameterDict` turns tensors into parameters."""
    if not container.library.startswith("torch.nn.Parameter"):
        return value
    if type(value) is Seq:
        return Seq(tuple(kept(container, item) for item in value.items.values), value.items.exact, value.kind)
    if type(value) is Dict:
        return Dict({key: kept(container, item) for key, item in value.slots.items()})
    return Param(Array(value.place, value.rank, value.exact, grad="leaf")) if type(value) is Array else value


def representative_array(state: State, value: Value, depth: int = 4) -> Array | None:
    """Return an array with the device and the framework of `value`, such as a module, or None if neither is known."""
    value = state.present(value)
    if isinstance(value, (DeviceValue, Const)):
        return value.place and Array(value.place, 1, framework=None)
    if type(value) is Symbolic and value.certainty < 2:
        return Array(value.array.place, 1, framework=None)
    if type(value) is not Instance:
        return array_of(value)
    if value.is_module:
        group = parameters(value)
        buffers = (array_of(held) for _, _, held in registered(value) if not group.members)
        return next((array for array in buffers if array is not None), group.array)
    sources = (value.slots[CONTENTS],) if CONTENTS in value.slots else value.built_with
    parts = [part for source in sources for part in contents(source, 2)] if depth else []
    arrays = [
        array
        for part in parts
        if not isinstance(part, Const) and (array := representative_array(state, part, depth - 1))
    ]
    return _agreed(value, arrays)


def _agreed(instance: Instance, arrays: list[Array]) -> Array | None:
    """Return an array with the device and framework that an object's arrays share, or None if they share neither.

    What the object holds counts before what its constructor was given.
    """
    held = [item for value in instance.slots.values() for item in contents(value, 1) if type(item) is Array]
    frameworks = {array.framework for array in held or arrays} - {None}
    places = [array.place for array in held or arrays if array.place is not None]
    if string(instance.slots.get("framework")) in _FRAMEWORKS:
        frameworks = {string(instance.slots["framework"])}
    if (declared := place_of(instance.slots.get("device"))) is not None:
        places = [declared]
    place = places[0] if len({place.device for place in places}) == 1 else None
    framework = frameworks.pop() if len(frameworks) == 1 else None
    return Array(place, 1, framework=framework) if place or framework else None


def holds(whole: Instance, *parts: Instance) -> bool:
    """Return whether `whole` was constructed from each of `parts`, or from the objects that
    such a part was built from.
    """
    given = {item for value in whole.built_with for item in contents(value, 2)}
    own = {part: {part, *(item for value in part.built_with for item in contents(value, 2))} for part in parts}
    return all(any(type(item) is Instance for item in own[part] & given) for part in parts)
