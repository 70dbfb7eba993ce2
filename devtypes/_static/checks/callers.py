"""Records what the file's own calls pass, which overrules what is assumed of an unseen caller."""

import ast
from collections.abc import Callable, Iterator
from typing import TypeVar

from devtypes._rules import guesses
from devtypes._static.context import Context
from devtypes._static.domain import objects
from devtypes._static.domain.devices import CPU, AbstractDevice
from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Call, Value
from devtypes._static.domain.values import DeviceValue, Function, Place, Symbolic
from devtypes._static.source import api_names
from devtypes._static.source.parameters import FunctionName

_Key = TypeVar("_Key")


class Calls:
    """Records the devices of the arguments that each function of the file was called with."""

    def __init__(self) -> None:
        self._sources: dict[ast.arg, set[ast.arg | None]] = {}
        """For each parameter, those whose devices are handed on to it, or None for one that can be a GPU."""
        self._given: dict[ast.arg, set[AbstractDevice | ast.arg]] = {}
        """For each parameter, the devices that it was given, or the parameters from which those came."""
        self._entries: dict[ast.AST, set[ast.AST | None]] = {}
        """For each function, the entry points that reach it with no default device set; None is the top level."""
        self._on_host: dict[ast.AST, bool] = {}
        """For each method of a plain object, whether it was only called with everything on the CPU."""
        self._in_setup: dict[ast.AST, bool] = {}
        """For each method of a module, whether only constructors called it."""
        self.foreign: set[tuple[Function, str, bool]] = set()
        """The parameters of other files' functions that were given a tensor, and whether that was on the CPU."""
        self._unplaced: list[tuple[Function, dict[str, Symbolic]]] = []
        """The calls of other files' functions that passed nothing with a known device, with their arguments."""
        self.given_gpu: set[Function] = set()
        """The functions that were given a tensor whose device the code means to be a GPU."""
        self.given_unknown: set[Function] = set()
        """Those that were given nothing whose device is known."""
        self.handed_on: set[tuple[Function, Function]] = set()
        """The entry points that passed their caller's tensors on, each with the function that got them."""
        self.sets_default = False
        """Whether the file makes a GPU the default device."""
        self.moves_module = False
        """Whether the file, or code that it calls, moves a module to what may be a GPU."""
        self.exports_on_cpu = False
        """Whether the file traces or exports a module that is on the CPU."""

    def note(self, ctx: Context, function: Function, call: Call, is_followed: bool) -> None:
        """Record the devices of one call's arguments."""
        given = _arguments_by_parameter(function, call)
        owner = call.args[0] if call.args and function.name != "__init__" else None
        is_of_module = type(owner) is Instance and owner.is_module
        self._note_path(ctx, function, given)
        if function.scope.source is not ctx.source:
            if not ctx.constructing and not is_of_module:
                self._note_foreign(function, given)
        elif not ctx.is_running(function):
            if is_of_module and not api_names.is_forward(function.name):
                self._in_setup[function.node] = ctx.constructing > 0 and self._in_setup.get(function.node, True)
            self._note_own(ctx, function, given, owner if type(owner) is Instance else None, is_followed)

    def _note_path(self, ctx: Context, function: Function, given: dict[ast.arg, Value]) -> None:
        """Record by which way a GPU tensor can get to the function that is called."""
        if function in self.given_gpu:
            return
        places = (place_of(part) for value in given.values() for part in contents(value, 1))
        kinds = {place.device.kind for place in places if place is not None}
        if not kinds <= {"cpu", "caller"}:
            self.given_gpu.add(function)
        elif "caller" in kinds and (entry := ctx.entry) is not None:
            self.handed_on.add((entry, function))
        elif not kinds:
            self.given_unknown.add(function)

    def _note_foreign(self, function: Function, given: dict[ast.arg, Value]) -> None:
        for parameter, value in given.items():
            if (place := place_of(value)) is not None:
                self.foreign.add((function, parameter.arg, place.device.kind == "cpu"))
        unknown = {parameter.arg: value for parameter, value in given.items() if type(value) is Symbolic}
        if unknown and not any(map(place_of, given.values())) and not any(value.is_sent for value in unknown.values()):
            self._unplaced.append((function, unknown))

    def passed_before_move(self) -> Iterator[tuple[Function, str, bool]]:
        """Yield (function, parameter, True) for calls into other files made before an argument was moved to a GPU.

        The True says that the argument was on the CPU, as in `foreign`.
        """
        for function, arguments in self._unplaced:
            if any(value.is_sent for value in arguments.values()):
                yield from ((function, name, True) for name in arguments)

    def _note_own(
        self, ctx: Context, function: Function, given: dict[ast.arg, Value], owner: Instance | None, is_followed: bool
    ) -> None:
        """Record a call of one of this file's functions. `owner` is the object, if the function is its method."""
        places = {parameter: [*filter(None, map(place_of, contents(value, 2)))] for parameter, value in given.items()}
        on_gpu = any(place.device.kind != "cpu" for some in places.values() for place in some)
        if not is_followed and not on_gpu:
            return
        entries = self._entries.setdefault(function.node, set())
        if "default" not in ctx.settings.slots:
            entries.add(ctx.entry.node if ctx.entry else None)
        if owner is not None and owner.is_module:
            if not on_gpu:
                return  # A module that is tried out on the CPU is still meant to be moved.
        elif owner is not None and self._on_host.get(function.node, True):
            home = None if on_gpu else place_of(objects.representative_array(ctx.state, owner))
            self._on_host[function.node] = home is not None and home.device.kind == "cpu"
        spec = function.node.args
        for parameter in spec.posonlyargs + spec.args + spec.kwonlyargs:
            self._note_argument(parameter, places.get(parameter, []))

    def note_callbacks(self, ctx: Context, call: Call) -> None:
        """Record that a library, such as a solver, will call a function with tensors like those it is given."""
        callbacks = [
            argument for argument in call.values() if type(argument) is Function and argument.scope.source is ctx.source
        ]
        if not callbacks:
            return
        tensors = [
            part for argument in call.values() for part in contents(argument, 2) if type(part) is not DeviceValue
        ]
        if places := [*filter(None, map(place_of, tensors))]:
            for callback in callbacks:
                for parameter in callback.node.args.posonlyargs + callback.node.args.args:
                    if not guesses.names_device(parameter.arg):
                        self._note_argument(parameter, places)

    def _note_argument(self, parameter: ast.arg, places: list[Place]) -> None:
        sources = self._sources.setdefault(parameter, set())
        for place in places:
            origin = place.root if place.root is not None and place.device.is_free else place.device
            self._given.setdefault(parameter, set()).add(origin)
            if place.device.kind != "cpu":
                sources.add(place.root)

    def origins_of(self, parameter: ast.arg) -> set[AbstractDevice | ast.arg]:
        """Return the devices that the file's calls hand down to a parameter, and the parameters that nothing fills."""
        pending: list[AbstractDevice | ast.arg] = [parameter]
        for origin in pending:
            if isinstance(origin, ast.arg):
                pending += self._given.get(origin, set()).difference(pending)
        return {origin for origin in pending if origin not in self._given}

    def suggest_cpu(self, parameter: ast.arg) -> None:
        """Take a parameter to be meant for the CPU, unless a call shows otherwise."""
        self._sources.setdefault(parameter, set())

    def keep_on_cpu(self, parameter: ast.arg) -> bool:
        """Return whether no call passes a GPU tensor for `parameter`, directly or from its own parameter."""
        return _all_have_callers(
            lambda candidate: (
                self._sources.get(candidate)
                if candidate is parameter or CPU in self._given.get(candidate, ())
                else None
            ),
            parameter,
        )

    def reach(self, function: ast.AST) -> bool:
        """Return whether any code in the file calls a function."""
        return function in self._entries

    def set_a_default_for(self, function: ast.AST) -> bool:
        """Return whether every call of a function is made under a default device."""
        return _all_have_callers(self._entries.get, function)

    def keep_on_host(self, method: ast.AST) -> bool:
        """Return whether a method was only called with everything on the CPU, or only by constructors."""
        return self._on_host.get(method, False) or self._in_setup.get(method, False)


def name_of_function(function: Function) -> FunctionName:
    """Return the name by which other files' reports know a function."""
    source = function.scope.source
    return FunctionName(str(source.path), source.qualified_name(function.node))


def _arguments_by_parameter(function: Function, call: Call) -> dict[ast.arg, Value]:
    spec = function.node.args
    given = dict(zip(spec.posonlyargs + spec.args, call.args, strict=False))
    for parameter in spec.args + spec.kwonlyargs if call.kwargs else ():
        if parameter.arg in call.kwargs:
            given[parameter] = call.kwargs[parameter.arg]
    return given


def _all_have_callers(callers_of: Callable[[_Key], set[_Key | None] | None], start: _Key) -> bool:
    """Return whether `start` has callers, and so has each of those in turn."""
    pending: list[_Key | None] = [start]
    for key in pending:
        if key is None or (callers := callers_of(key)) is None:
            return False
        pending += callers.difference(pending)
    return True
