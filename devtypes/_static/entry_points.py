"""Analyses each entry point of a file: its top level, and each function and method with made-up arguments."""

import ast
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial

from devtypes._core.errors import AnnotationError
from devtypes._diagnostics.finding import Note
from devtypes._rules import guesses
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition, has_no_body, last_name, top_level, without_docstring
from devtypes._static import made_up_objects
from devtypes._static.checks import mismatch, proofs
from devtypes._static.checks.evidence import Candidate
from devtypes._static.context.proof import Attempt
from devtypes._static.domain import objects
from devtypes._static.domain.devices import CALLER, CHOSEN, OWN, AbstractDevice
from devtypes._static.domain.queries import contents, place_of
from devtypes._static.domain.references import OPEN, Instance
from devtypes._static.domain.state import Changes
from devtypes._static.domain.structures import UNKNOWN, Call, Value
from devtypes._static.domain.values import (
    ARRAY_LIKE,
    Array,
    Class,
    Const,
    DeviceValue,
    Function,
    Operand,
    Place,
    Symbolic,
)
from devtypes._static.eval import functions, instances, parameters
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.models import autograd
from devtypes._static.resolve import annotations, classes, names, signatures
from devtypes._static.resolve.signatures import Signature
from devtypes._static.semantics import contracts, declared, kept_modules, module_moves
from devtypes._static.semantics.conforming import Bindings
from devtypes._static.source import api_names, attribute_writes, cpu_code

_MIN_STEPS = 300


class EntryPoints:
    """Runs the interpreter on a file's top level, and then on each of its functions and classes."""

    def __init__(self, ev: Interpreter) -> None:
        self._ev = ev
        self.unchecked: list[Note] = []
        self.faults: list[Note] = []
        self.attempts: dict[ast.AST, tuple[Attempt, list[Candidate]]] = {}
        """For each function of the file that has a contract, what stood in the way of proving it."""
        self._done: set[ast.AST] = set()
        self._device_aware: dict[ast.AST, bool] = {}

    def run(self) -> None:
        ev = self._ev
        self._run_isolated(ev.ctx.source.tree, "the top level", self._script, keep=True)
        self._forget_script()
        if ev.ctx.source.mentions_devtypes:
            self._run_isolated(ev.ctx.source.tree, "the annotations", self._annotations)
        definitions = [
            node for node in top_level(ev.ctx.source.tree.body) if isinstance(node, Definition | ast.ClassDef)
        ]
        pending: list[Value] = [self._value_of(node) for node in definitions]
        while pending:
            # Helpers come last, since those that the rest of the file calls need no made-up caller.
            for value in sorted(pending, key=_is_private):
                self._definition(value)
            pending = [value for node, value in ev.defined.items() if node not in self._done]

    def _value_of(self, node: Definition | ast.ClassDef) -> Value:
        ev = self._ev
        known = ev.defined.get(node) or names.lookup(ev.resolver, node.name)
        if isinstance(known, (Function, Class)) and known.node is node:
            return known
        return Class(node, ev.ctx.scope) if isinstance(node, ast.ClassDef) else Function(node, ev.ctx.scope)

    def _run_isolated(self, node: ast.AST, name: str, action: Callable[[], object], keep: bool = False) -> None:
        """Analyse one entry point, and record any failure as a note, so that the others are still checked."""
        ev = self._ev
        ev.budget.steps = ev.budget.foreign_steps = 0
        ev.budget.results.clear()
        ev.budget.followed.clear()
        problem = partial(Note, str(ev.ctx.source.path), getattr(node, "lineno", 1), getattr(node, "col_offset", 0) + 1)
        try:
            with ev.ctx.trial(keep):
                action()
        except (AnnotationError, MemoryError):
            raise  # a malformed stub is the user's to fix, and neither leaves a result that could be kept
        except RecursionError:
            self.unchecked.append(problem(f"{name} was not checked to its end: its code is nested too deeply"))
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            self.faults.append(problem(f"{name} was not checked, because of a fault in devtypes ({reason})"))
        else:
            if ev.budget.steps > ev.budget.steps_before_reuse:
                ev.budget.steps_before_reuse = max(ev.budget.steps_before_reuse // 2, _MIN_STEPS)
            if ev.budget.exhausted:
                reason = f"its calls were followed for {ev.budget.most_steps:,} statements, and no further"
                self.unchecked.append(problem(f"{name} was checked in part: {reason}"))
                # A file with one such entry point tends to have many, which must not each take as long.
                ev.budget.most_steps = max(ev.budget.most_steps // 4, _MIN_STEPS)

    def _script(self) -> None:
        self._ev.execute(without_docstring(self._ev.ctx.source.tree.body))

    def _forget_script(self) -> None:
        """Reset to unknown the globals and device settings that the file's top-level code may change.

        A function can be called at any time, so it cannot count on them.
        """
        ev = self._ev
        ev.state.facts.slots.clear()
        for name in ev.ctx.source.rebound_globals:
            ev.ctx.scope.slots[name] = Symbolic(name=name)
        if ev.ctx.source.mentions("set_device", "set_device_index"):
            ev.ctx.settings.slots["current"] = DeviceValue(ev.ctx.place(CHOSEN, ev.ctx.source.tree, "given"))
        if ev.ctx.source.mentions("set_default_device", "set_default_tensor_type"):
            ev.ctx.settings.slots["default"] = DeviceValue(None)

    def _annotations(self) -> None:
        """Read every annotation in the file, so that a malformed one is reported even in code that nothing reaches."""
        ev = self._ev
        for node in ast.walk(ev.ctx.source.tree):
            written = getattr(node, "annotation", None) or getattr(node, "returns", None)
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Subscript):
                written = node.value
            if written is not None:
                annotations.check(ev.resolver, written)

    def _definition(self, value: Value) -> None:
        if isinstance(value, (Function, Class)) and value.node not in self._done:
            self._done.add(value.node)
            if isinstance(value, Class):
                self._run_isolated(value.node, f'"{value.node.name}"', partial(self._class, value))
            else:
                self._run_isolated(value.node, f'"{value.name}"', partial(self._enter, value, None, CALLER))

    def _enter(self, function: Function, receiver: Value | None, device: AbstractDevice | None) -> None:
        ev = self._ev
        hints = contracts.signature(ev.resolver, function)
        is_nested = function.owner is None and function.scope.parent is not None
        if (_is_private(function) or is_nested) and function.node in ev.called and hints is None:
            return
        if guesses.names_loading(function.name) or (device == CALLER and self._is_host_code(function)):
            device = None
        arguments, bindings = parameters.made_up(ev, function, receiver, device)
        after_self = list(arguments.values())[1:]
        if api_names.is_forward(function.name) and after_self and type(first := after_self[0]) is Symbolic:
            first.evidence = first.evidence or ARRAY_LIKE
        stated = (*hints.parameters.values(), hints.result) if hints else ()
        ev.ctx.own_is_declared = any(map(parameters.mentions_self, stated))
        if hints is None:
            earlier = len(ev.evidence.candidates)
            result = functions.run(ev, function, arguments, None, bindings)
            self._check_buffers(result)
            if len(ev.evidence.candidates) > earlier and not _has_tensors(result, *after_self):
                ev.evidence.without_tensors.add(function.node)
            return
        signatures.check(ev.resolver, function)
        earlier, attempt, mark = len(ev.evidence.candidates), Attempt(), ev.state.mark()
        result = self._attempt(function, arguments, bindings, attempt)
        self._note_limits(function, hints, ev.state.earlier(mark), attempt)
        ev.state.keep(mark)
        self._check_buffers(result)
        if function.scope.source is ev.ctx.source and not has_no_body(function.node):
            self.attempts.setdefault(function.node, (attempt, ev.evidence.candidates[earlier:]))

    def _note_limits(self, function: Function, stated: Signature, earlier: Changes, attempt: Attempt) -> None:
        """Record in `attempt` what one run of a function on made-up arguments cannot show."""
        ctx = self._ev.ctx
        ctx.attempt = attempt
        for hint in stated.parameters.values():
            ctx.within(function.scope, partial(proofs.note_elements, ctx, hint, function.node))
        if function.name != "__init__":
            ctx.within(function.scope, partial(proofs.note_kept, ctx, earlier, function.node))
        ctx.attempt = None

    def _attempt(
        self, function: Function, arguments: dict[Hashable, Value], bindings: Bindings, attempt: Attempt
    ) -> Value:
        """Run a function on `arguments` and return its result; record in `attempt` why its annotations go unproved."""
        ev = self._ev
        ev.ctx.attempt, ev.state.on_join = attempt, partial(proofs.note_join, ev.ctx)
        result = functions.run(ev, function, arguments, None, bindings)
        ev.ctx.attempt = ev.state.on_join = None
        return result

    def _is_checked_alone(self, function: Function) -> bool:
        """Return whether a function is analysed with made-up arguments even if the file has called it."""
        return contracts.signature(self._ev.resolver, function) is not None

    def _is_host_code(self, function: Function) -> bool:
        """Return whether a function looks meant for the CPU only, so that its arguments are not assumed to be on a GPU.

        Among code for data, tests or lessons, only what names a device is taken to be for a GPU too.
        """
        base = classes.library_base(self._ev.resolver, function.owner) if function.owner else ""
        if base.startswith("torch.distributions."):
            return False  # its transforms are part of a model
        if self._is_among_host_code and not self._names_a_device(function.owner or function):
            return True
        plots = cpu_code.plots_its_arguments(function.scope.source, function.node)
        return plots and not self._names_a_device(function.owner or function)

    def _names_a_device(self, definition: Function | Class) -> bool:
        if definition.node not in self._device_aware:
            is_here = definition.scope.source is self._ev.ctx.source
            self._device_aware[definition.node] = is_here and cpu_code.names_a_device(definition.node)
        return self._device_aware[definition.node]

    @cached_property
    def _is_among_host_code(self) -> bool:
        source = self._ev.ctx.source
        return cpu_code.lies_among_cpu_code(source, self._ev.resolver.sources.roots(source.path))

    @cached_property
    def _prepares_data(self) -> bool:
        source = self._ev.ctx.source
        return cpu_code.prepares_data(source, self._ev.resolver.sources.roots(source.path))

    def _check_buffers(self, result: Value) -> None:
        """Report a function that copies its caller's data into a tensor on a hard-coded GPU and returns that tensor.

        A copy between devices is legal, but not one that hands the caller's data back on a fixed GPU.
        """
        ev = self._ev
        for value in contents(result):
            place = place_of(value)
            if type(value) is Array and place is not None and place.site.node in ev.evidence.filled:
                data, site = ev.evidence.filled[place.site.node]
                data.label = "the data that is copied into it"
                if place.device.kind == "fixed" and site.source is ev.ctx.source:
                    mismatch.report(ev.checker, data, Operand(value, value), site.node)

    def _class(self, cls: Class) -> None:
        ev = self._ev
        members = classes.members(cls)
        if _is_private(cls) and cls.node in ev.called and not ev.resolver.reads_devtypes:
            return
        ev.defined |= {value.node: value for value in members.values() if type(value) is Class}
        if classes.library_base(ev.resolver, cls).endswith("autograd.Function"):
            _check_autograd_function(ev, cls)
            return
        constructor = members.get("__init__")
        if type(constructor) is Function and self._is_checked_alone(constructor):
            entry = partial(self._enter, constructor, instances.allocate(ev.resolver, cls), None)
            self._run_isolated(constructor.node, f'"{cls.node.name}.__init__"', entry)
        methods = list(self._methods(cls))
        if not methods and type(constructor) is not Function:
            return
        earlier = set(ev.called)
        instance, device = self._construct(cls)
        steps, sites, ev.ctx.made_up_self = ev.budget.steps, instance.sites, True
        try:
            for method in methods:
                instance.sites = dict(sites)  # Taking back a method's writes does not take back where it made them.
                # A method that the class calls itself has been checked in the state in which it really runs.
                is_internal = method.node in ev.called and method.node not in earlier
                if method.name == "forward" or not is_internal or self._is_checked_alone(method):
                    self._method(method, instance, device)
        finally:
            ev.budget.steps, ev.ctx.made_up_self = steps, False

    def _methods(self, cls: Class) -> Iterator[Function]:
        own = [value for name, value in classes.members(cls).items() if type(value) is Function and name != "__init__"]
        inherited = classes.find(self._ev.resolver, cls, "forward")
        if type(inherited) is Function and inherited.owner is not cls:
            source = inherited.scope.source
            source.read_calls(inherited.node)
            called = {last_name(call.func) for call in source.calls_in(inherited.node)}
            if not classes.members(cls).keys().isdisjoint({"__init__", *called}):
                yield inherited
        yield from sorted(
            own, key=lambda method: (method.name != "forward", not _collates(method), _is_private(method))
        )

    def _method(self, method: Function, instance: Instance, device: AbstractDevice | None) -> None:
        kind = functions.kind_of(method)
        receiver: Value | None = None if kind == "static" else instance.cls if kind == "class" else instance
        is_setup = instance.is_module and kind != "static" and _only_sets_up(method)
        is_guessed_cpu_code = is_setup or (not instance.is_module and guesses.names_loading(method.name))
        if is_guessed_cpu_code and not self._is_checked_alone(method):
            receiver, device = receiver and Symbolic(), None
        elif _collates(method) or _only_plots(method):
            device = None
        elif kind in ("static", "class") and device is not None:
            device = CALLER
        name = f'"{instance.cls.node.name if instance.cls else ""}.{method.name}"'
        node = method.node if method.scope.source is self._ev.ctx.source or not instance.cls else instance.cls.node
        self._run_isolated(node, name, partial(self._enter_method, method, receiver, device))

    def _construct(self, cls: Class) -> tuple[Instance, AbstractDevice | None]:
        """Build an instance of `cls` with made-up arguments.

        Return it, and the device of the arguments that its methods get.
        """
        ev = self._ev
        instance = made_up_objects.allocate(ev, cls)
        # A module is built on the CPU and moved afterwards, and the samples of a dataset or a transform stay there.
        device = None if instance.is_module or self._is_part_of_a_loader(cls, instance) else CALLER
        constructor = classes.find(ev.resolver, cls, "__init__")
        ev.ctx.constructing += 1
        if type(constructor) is Function and not classes.is_record(ev.resolver, cls):
            given = None if constructor.owner is cls and device and self._is_host_code(constructor) else device
            arguments, bindings = parameters.made_up(ev, constructor, instance, given, has_distinct_variables=False)
            instance.built_with = tuple(arguments.values())[1:]
            with kept_modules.checked(ev, instance):
                functions.run(ev, constructor, arguments, None, bindings)
        elif not classes.is_record(ev.resolver, cls):
            instances.initialize(ev, instance, cls, Call(cls.node, [], more_args=True, more_kwargs=True))
        ev.ctx.constructing -= 1
        for name, value in list(instance.slots.items()):
            if isinstance(name, str) and self._may_have_changed(instance, name, value):
                later = contracts.declared_attribute(ev, instance, cls, name)
                ev.state.write(instance, name, later or made_up_objects.after_move(ev, cls, name, value))
        made_up_objects.attach_plugins(ev, instance, cls)
        if not instance.is_module:
            declared.place_lasting_fields(ev, instance, cls)
            return instance, device
        if self._prepares_data and not _holds_tensors(instance):
            return instance, None  # a step in a loader's pipeline, which is a module only so that it can be composed
        follows_caller = module_moves.move_made_up_module(ev, instance, Place(OWN, ev.ctx.site(cls.node), "parameter"))
        declared.place_lasting_fields(ev, instance, cls)
        return instance, CHOSEN if follows_caller else None

    def _is_part_of_a_loader(self, cls: Class, instance: Instance) -> bool:
        if guesses.names_dataset(instance.library) or guesses.names_loading(cls.node.name):
            return True
        call = classes.find(self._ev.resolver, cls, "__call__")
        return type(call) is Function and cpu_code.is_transform(self._ev.ctx.source, Site(call.scope.source, call.node))

    def _may_have_changed(self, instance: Instance, name: str, value: Value) -> bool:
        """Return whether another method may have set an attribute since the constructor gave it `value`."""
        checked, site = self._ev.ctx.source, instance.sites.get(name)
        if site is None:
            return False
        if type(value) is Const or (type(value) is DeviceValue and _is_placeholder(value)):
            is_foreign = site.source is not checked
            stores = site.source.stores(name) + (is_foreign and type(value) is not Const)
            return stores > 1 or (is_foreign and checked.stores(name) > 0)
        if instance.is_module:
            return False
        files = (checked, *module_moves.files_of(instance))
        if type(value) is Instance and value.is_module:
            # A base class from a library may well be a module.
            return OPEN in instance.slots or attribute_writes.is_moved(site, name, files)
        may_hold_cpu_data = any(_is_on_cpu(part) or type(part) is Instance for part in contents(value))
        return may_hold_cpu_data and attribute_writes.is_moved(site, name, files)

    def _enter_method(self, method: Function, receiver: Value | None, device: AbstractDevice | None) -> None:
        if type(receiver) is Instance and not receiver.is_module:
            for name, site in list(receiver.sites.items()):
                is_placeholder = isinstance(name, str) and _is_placeholder(receiver.slots.get(name, UNKNOWN))
                if is_placeholder and attribute_writes.is_replaced_elsewhere(
                    site, str(name), Site(method.scope.source, method.node)
                ):
                    self._ev.state.write(receiver, name, Symbolic())
        with kept_modules.checked(self._ev, receiver):
            self._enter(method, receiver, device)


def _only_sets_up(method: Function) -> bool:
    """Return whether a method is named for setting its module up, and computes no result from its arguments."""
    if not guesses.names_setup(method.name):
        return False
    given = {parameter.arg for parameter in method.node.args.args[1:]}
    results = (node.value for node in ast.walk(method.node) if isinstance(node, ast.Return) and node.value)
    return not any(type(part) is ast.Name and part.id in given for result in results for part in ast.walk(result))


def _only_plots(method: Function) -> bool:
    """Return whether a method, other than `forward`, plots its arguments with no thought of devices."""
    if api_names.is_forward(method.name) or not method.scope.source.mentions("matplotlib", "seaborn", "plotly"):
        return False
    return cpu_code.plots_its_arguments(method.scope.source, method.node) and not cpu_code.names_a_device(method.node)


def _collates(method: Function) -> bool:
    return method.scope.source.collates(method.name)


def _holds_tensors(module: Instance) -> bool:
    held = (part for value in module.slots.values() for part in contents(value))
    return any(objects.registered(module)) or any(type(part) is Array and part.framework == "torch" for part in held)


def _has_tensors(result: Value, *arguments: Value) -> bool:
    """Return whether a call gave something with a device, or used one of its arguments as a tensor."""
    given = (part for argument in arguments for part in contents(argument))
    is_used = any(
        type(part) is Array or (type(part) is Symbolic and (part.certainty > 0 or part.children)) for part in given
    )
    made = (part for part in contents(result) if type(part) is not Array or part.framework == "torch")
    return is_used or any(map(place_of, made))


def _is_on_cpu(value: Value) -> bool:
    return (place := place_of(value)) is not None and place.device.kind == "cpu"


def _is_placeholder(value: Value) -> bool:
    """Return whether a value set in `__init__` is on the CPU, and so may be a dummy that is replaced later.

    A random generator does not count: it is ready as it is.
    """
    return _is_on_cpu(value) and not (type(value) is DeviceValue and value.part == "generator")


def _is_private(value: Value) -> bool:
    return isinstance(value, (Function, Class)) and guesses.names_private(getattr(value.node, "name", ""))


def _check_autograd_function(ev: Interpreter, cls: Class) -> None:
    """Analyse the `forward` and `backward` of a custom autograd Function with made-up arguments."""
    forward = classes.members(cls).get("forward")
    if type(forward) is not Function:
        return
    context = autograd.new_context()
    has_setup = classes.find(ev.resolver, cls, "setup_context") is not None
    arguments, bindings = parameters.made_up(ev, forward, None if has_setup else context, CHOSEN)
    inputs = [value for value in arguments.values() if value is not context]
    output = functions.run(ev, forward, arguments, None, bindings)
    autograd.run_backward(ev, cls, context, Call(cls.node, inputs), output)
