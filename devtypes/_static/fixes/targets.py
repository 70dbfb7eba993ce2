"""An expression for the right device that means something on a given line."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from devtypes._rules import guesses
from devtypes._source.sites import Site
from devtypes._source.syntax import keyword, last_name
from devtypes._static.context import Context
from devtypes._static.domain import objects
from devtypes._static.domain.queries import is_tensor, place_of
from devtypes._static.domain.references import Instance
from devtypes._static.domain.structures import Value
from devtypes._static.domain.values import Array, Const, DeviceValue, Operand, Param, Place, Scope, Symbolic
from devtypes._static.fixes import flow

_HAS_WEIGHT = re.compile(r"torch\.nn\.(Linear|Embedding|Conv(Transpose)?[123]d)")
_MOST_VARIABLES = 40
_MOST_TRIES = 3


class Target(NamedTuple):
    expression: str
    is_proven: bool = False
    """Whether it is the `.device` of a variable that is certainly a tensor, and certainly on the right device."""

    @property
    def advised(self) -> str | None:
        """A literal repeats the program's own choice, which serves an edit but is no advice."""
        return None if self.expression.startswith('"') else self.expression


class _Variable(NamedTuple):
    name: str
    value: Value
    is_mentioned: bool
    """Whether the statement, or a test around it, reads the variable anyway."""


class Search:
    """Looks for the device of `victim`, as code at `site` can name it. `meeting` is the operation that fails."""

    def __init__(self, ctx: Context, scope: Scope, site: Site, victim: Operand, meeting: ast.AST) -> None:
        *self._comprehensions, scope = flow.layers(scope)
        self._ctx, self._scope, self._site, self._victim, self._meeting = ctx, scope, site, victim, meeting
        self._home = victim.array.place
        self._now = next(iter(flow.steps(ctx, scope, meeting)), None)
        self._path = flow.path_to(site)
        spec = scope.function.node.args if scope.function else None
        self._parameters = (
            {each.arg: each for each in [*spec.posonlyargs, *spec.args, *spec.kwonlyargs]} if spec else {}
        )
        positional = [*spec.posonlyargs, *spec.args] if spec else []
        self._required = [each.arg for each in positional[: len(positional) - len(spec.defaults if spec else ())]]

    def best(self, avoid: Place | None = None) -> Target | None:
        """`avoid` is where the code takes a tensor away from. If that is a caller's device, it may well be the CPU."""
        home = self._home
        if home is None or (self._scope.function is not None and self._path[0] is not self._scope.function.node):
            return None
        variables, tensors, exact = [], [], []
        for each in self._variables():
            variables.append(each)
            if self._is_array(each):
                tensors.append(each)
                if self._is_with_victim(each.value):
                    if self._is_proven(each):
                        return Target(f"{each.name}.device", is_proven=True)
                    exact.append(each)
                    if len(exact) == _MOST_TRIES:
                        break
        if exact:
            return Target(f"{exact[0].name}.device")
        may_guess = home.device.is_free and (avoid is None or not avoid.device.is_free)
        probable = [each for each in tensors if may_guess and self._may_agree(each)]
        if home.device.kind == "own" or home.how == "contract":
            for each in probable:
                if [each.name] == self._required[1:2]:
                    return Target(f"{each.name}.device", self._meets_result(each))
        sized = [
            each for each in variables if may_guess and place_of(each.value) is None and self._gives_size(each.name)
        ]
        options = (
            self._device_variable(variables, home),
            self._own_tensor(home),
            *(f"{each.name}.device" for each in sorted(probable + sized, key=lambda each: not each.is_mentioned)),
            self._own_parameters(home),
            f'"{home.device}"' if home.device.kind == "fixed" and home.how != "contract" else None,
        )
        return next((Target(option) for option in options if option), None)

    def _variables(self) -> Iterator[_Variable]:
        """The variables that have a value at the site, the most fitting first."""
        scope, statement = self._scope, flow.statement_of(self._site)
        whole = statement if statement is not None and not hasattr(statement, "body") else self._site.node
        tests = [node.test for node in self._path if isinstance(node, ast.If) and last_name(node.test) == "is_cuda"]
        nearest = [name for node in (*tests, self._site.node) for name in _names(node)]
        mentioned = nearest + _names(whole)
        met = _names(self._now.node) if self._now else []
        others = [str(key) for key, _ in zip(scope.slots, range(_MOST_VARIABLES), strict=False)]
        for name in dict.fromkeys([*nearest, *self._parameters, *mentioned, *met, "device", *others]):
            if (value := self._value_of(name, name in mentioned)) is not None:
                yield _Variable(name, value, name in mentioned)

    def _value_of(self, name: str, is_mentioned: bool) -> Value | None:
        scope, site = self._scope, self._site
        for inner in self._comprehensions:
            if name in inner.slots:
                return inner.slots[name] if flow.is_bound_at(name, site) else None
        if name in self._parameters and flow.is_untouched_at(name, site):
            return scope.arguments.get(name)
        if name not in scope.slots or flow.is_rebound(name, site, self._now):
            return None
        if flow.is_carried(name, site) and not (self._is_read_as_tensor(name) or is_tensor(scope.arguments.get(name))):
            return None
        return scope.slots[name] if is_mentioned or name in self._parameters or flow.is_bound_at(name, site) else None

    def _is_array(self, variable: _Variable) -> bool:
        name, value, parameter = variable.name, variable.value, self._parameters.get(variable.name)
        if parameter is not None and value is self._scope.arguments.get(name):
            written = ast.unparse(parameter.annotation) if parameter.annotation else ""
            may_be_other = re.search(r"\b(float|int|bool|None|Optional|list|List|Sequence)\b", written)
            is_required = name in self._required and not may_be_other
            if not is_required and not self._is_read_as_tensor(name):
                return False
        if is_tensor(value):
            return True
        if type(value) is not Symbolic or value.certainty <= 0:
            return False
        # A name such as "features" or "x" rules out neither a list nor a number.
        return value.is_used or any(each.is_used for each in value.parents) or self._is_operand_in_module(value)

    def _is_operand_in_module(self, value: Value) -> bool:
        return value is self._victim.value and self._module() is not None

    def _is_with_victim(self, value: Value) -> bool:
        place, home = place_of(value), self._home
        if value is self._victim.value:
            return True
        return place is not None and home is not None and place.device == home.device and place.root is home.root

    def _may_agree(self, variable: _Variable) -> bool:
        """A parameter that the function moves itself is expected to arrive on some other device."""
        place, now = place_of(variable.value), place_of(self._scope.slots.get(variable.name))
        is_moved = now is not None and (now.how == "move" or not now.device.is_free)
        return place is not None and place.device.is_free and not is_moved

    def _is_proven(self, variable: _Variable) -> bool:
        """Whether, in any call that works, the variable is a tensor where the victim is."""
        if guesses.names_criterion(last_name(getattr(self._meeting, "func", None))):
            return False  # That it combines its arguments is a guess.
        is_victim = variable.value is self._victim.value or self._makes_victim(variable)
        return self._is_always_tensor(variable) and (is_victim or self._is_met(variable))

    def _makes_victim(self, variable: _Variable) -> bool:
        """What comes of it through other code, such as a model, is only believed to stay on its device."""
        node = self._meeting
        is_current = self._ctx.scope is self._scope and self._scope.slots.get(variable.name) is variable.value
        is_operator = isinstance(node, (ast.BinOp, ast.Compare, ast.AugAssign))
        return (
            is_current
            and is_operator
            and any(flow.is_made_of(each, variable.name) for each in ast.iter_child_nodes(node))
        )

    def _is_always_tensor(self, variable: _Variable) -> bool:
        name, value = variable.name, variable.value
        if self._is_read_as_tensor(name):
            return True
        parameter = self._parameters.get(name)
        if parameter is not None and value is self._scope.arguments.get(name):
            declared = (
                getattr(parameter.annotation, "value", None) if type(parameter.annotation) is ast.Subscript else None
            )
            if "Tensor" in (last_name(parameter.annotation), last_name(declared)):
                return name in self._required
        # What one call passes says nothing of the next.
        has_no_caller = any(frame.scope is self._scope and frame.called_at is None for frame in self._ctx.frames)
        return has_no_caller and is_tensor(value) and (parameter is None or name in self._required)

    def _meets_result(self, variable: _Variable) -> bool:
        """That an input is on its module's device is only an assumption, unless it meets what the module gives."""
        return self._is_always_tensor(variable) and self._is_met(variable)

    def _is_met(self, variable: _Variable) -> bool:
        """Whether the variable is an operand of arithmetic on the result of the operation that fails."""
        for node in reversed(flow.path_to(self._now)[:-1] if self._now else []):
            if not isinstance(node, ast.BinOp):
                break
            if any(getattr(side, "id", None) == variable.name for side in (node.left, node.right)):
                return self._scope.slots.get(variable.name) is variable.value
        return False

    def _is_read_as_tensor(self, name: str) -> bool:
        """Whether the site calls `name.size(...)`, which only a tensor survives, or is guarded by `name.is_cuda`."""
        tests = [node.test for node in self._path if isinstance(node, ast.If)]
        parts = [node.func for node in ast.walk(self._site.node) if isinstance(node, ast.Call)]
        is_plain = not any(isinstance(node, (ast.IfExp, ast.BoolOp)) for node in ast.walk(self._site.node))
        asked = {ast.unparse(node) for node in tests + parts * is_plain if isinstance(node, ast.Attribute)}
        return not asked.isdisjoint((f"{name}.size", f"{name}.is_cuda"))

    def _gives_size(self, name: str) -> bool:
        return name != self._self_name() and self._is_read_as_tensor(name)

    def _device_variable(self, variables: list[_Variable], home: Place) -> str | None:
        for each in variables:
            is_device = (
                isinstance(each.value, (DeviceValue, Const)) and getattr(each.value, "part", "device") == "device"
            )
            if guesses.names_device(each.name) and is_device and _agree(place_of(each.value), home):
                return each.name
        if "device" in self._parameters and home.device.is_free and flow.is_untouched_at("device", self._site):
            return "device"
        given = _device_argument(home.site) if home.site.source is self._site.source else None
        names = _names(given) if given is not None else []
        if (
            given is not None
            and re.fullmatch(r"[\w.]+", text := ast.unparse(given))
            and guesses.names_device(last_name(given))
        ):
            is_local = home.scope is self._scope and any(each.name == names[0] for each in variables)
            is_self = (
                home.scope is not None
                and self._module() is not None
                and home.scope.slots.get(names[0]) is self._module()
            )
            if is_local or (is_self and names[0] == self._self_name()) or self._is_global(names[0], home.scope):
                return text
        top = self._scope
        while top.parent is not None:
            top = top.parent
        return "device" if _agree(place_of(top.slots.get("device")), home) and self._is_global("device", top) else None

    def _is_global(self, name: str, there: Scope | None) -> bool:
        """Whether a name is the module's own, both here and `there`, and has a value even if the file is imported."""
        source = self._site.source
        for scope in (self._scope, there):
            while scope is not None and scope.parent is not None:
                body = scope.function.node if scope.function else None
                if name in scope.slots or (body and source.bindings(name, body.lineno, body.end_lineno or 0)):
                    return False
                scope = scope.parent
        if self._scope.function is None:
            return flow.is_bound_at(name, self._site)
        return any(not _is_under_main(Site(source, binder)) for binder in source.bound(name))

    def _self_name(self) -> str:
        function = self._scope.function
        return next(iter(self._parameters), "") if function is not None and function.owner is not None else ""

    def _module(self) -> Instance | None:
        """The module whose method holds the site. In its constructor it has not been moved yet."""
        owner, function = self._scope.arguments.get(self._self_name()), self._scope.function
        is_built = function is not None and function.name != "__init__"
        return owner if is_built and type(owner) is Instance and owner.is_module else None

    def _own_tensor(self, home: Place) -> str | None:
        """A tensor that the module always has. Unlike `parameters()`, it is there in DataParallel's replicas too."""
        module, function = self._module(), self._scope.function
        if module is None or function is None or function.owner is None:
            return None
        for key, site in module.sites.items():
            value, suffix = module.slots.get(key), ""
            if type(value) is Instance and value.cls is None and _HAS_WEIGHT.fullmatch(value.library):
                value, suffix = value.slots.get("weight"), ".weight"
            is_registered = type(value) is Param or (key in module.buffers and type(value) is Array)
            if is_registered and str(key).isidentifier() and _agree(place_of(value), home):
                around = site.source.ancestors(site.node)[-3:]
                if around[:1] == [function.owner.node] and getattr(around[1], "name", "") == "__init__":
                    return f"{self._self_name()}.{key}{suffix}.device"
        return None

    def _own_parameters(self, home: Place) -> str | None:
        module = self._module()
        group = module and objects.parameters(module)
        if group and group.members and _agree(group.array.place, home):
            return f"next({self._self_name()}.parameters()).device"
        return None


def _names(node: ast.AST) -> list[str]:
    found = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load))
    return [inner.id for inner in sorted(found, key=lambda inner: (inner.lineno, inner.col_offset))]


def _agree(place: Place | None, home: Place) -> bool:
    return place is not None and (place.device == home.device or (place.device.is_free and home.device.is_free))


def _device_argument(site: Site) -> ast.expr | None:
    call = site.node
    if not isinstance(call, ast.Call):
        return None
    return keyword(call, "device") or (call.args[0] if call.args and last_name(call.func) == "to" else None)


def _is_under_main(site: Site) -> bool:
    return any(isinstance(node, ast.If) and "__name__" in _names(node.test) for node in flow.path_to(site))
