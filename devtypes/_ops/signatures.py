"""Turns the annotations of a stub's `def` into a device rule."""

import ast
from dataclasses import dataclass, replace

from devtypes._core.errors import AnnotationError
from devtypes._core.tags import parse_device, parse_framework
from devtypes._ops.model import Condition, Exemption, Parameter, Question, Result, Role, Rule
from devtypes._ops.outline import Outline, malformed

_DEVICE_ALIASES = {"Same": "same", "CPU": "cpu", "CUDA": "cuda", "Own": "self"}
_EXEMPTIONS = {"CpuScalar": Exemption.CPU_SCALAR, "AnyScalar": Exemption.ANY_SCALAR}
_FRAMEWORK_OF = {"Tensor": "torch", "Array": None}
_CONTAINERS = frozenset(
    {"Sequence", "Iterable", "Iterator", "Collection", "Mapping", "list", "List", "tuple", "Tuple", "dict", "Dict"}
)
_MAX_ALIAS_DEPTH = 20


@dataclass(frozen=True, slots=True)
class _Meaning:
    """Holds what a stub's annotation says of a parameter or result: its kind (such as tensor), device and framework."""

    role: Role = Role.OTHER
    device: str | None = None
    framework: str | None = None
    exemption: Exemption = Exemption.NONE
    many: bool = False


def _last_name(node: ast.expr) -> str | None:
    """Return the last part of a dotted name: both `Tensor` and `devtypes.Tensor` give "Tensor"."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _subscripts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _is_ellipsis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is Ellipsis


class SignatureReader:
    """Turns the definitions in one stub module into rules, resolving that module's type aliases."""

    def __init__(self, module: Outline) -> None:
        self._module = module
        self._depth = 0

    def function(self, name: str, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Rule:
        arguments = node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
        parameters = [self._parameter(*pair) for pair in zip(positional, defaults, strict=True)]
        if arguments.vararg:
            parameters.append(replace(self._parameter(arguments.vararg, None), variadic=True))
        for pair in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            parameters.append(replace(self._parameter(*pair), keyword_only=True))
        traits = {_last_name(decorator) for decorator in node.decorator_list} - {"overload"}
        marks = [mark for mark in node.decorator_list if isinstance(mark, ast.Call)]
        written = [test for mark in marks if _last_name(mark.func) == "syncs_if" for test in mark.args]
        conditions = tuple(self._condition(test, {parameter.name for parameter in parameters}) for test in written)
        return Rule(name, tuple(parameters), self._results(node.returns), frozenset(filter(None, traits)), conditions)

    def _condition(self, node: ast.expr, parameters: set[str]) -> Condition:
        questions = [question.value for question in Question]
        if isinstance(node, ast.Call) and (asked := _last_name(node.func)) in questions:
            names = tuple(map(ast.unparse, node.args))
            if names and parameters.issuperset(names):
                return Condition(Question(asked), names)
        problem = f"{ast.unparse(node)} is not a condition; apply one of {', '.join(questions)} to parameters"
        raise malformed(self._module.path, node.lineno, problem)

    def attribute(self, name: str, node: ast.AnnAssign) -> Rule:
        """Return the rule for an annotated attribute, such as `weight: Tensor[Own, ...]`, as if it were a property."""
        return Rule(name, (Parameter("self", Role.OTHER),), self._results(node.annotation), frozenset({"property"}))

    def _parameter(self, node: ast.arg, default: ast.expr | None) -> Parameter:
        meaning = self._meaning(node.annotation)
        text = None if default is None else ast.unparse(default)
        return Parameter(
            node.arg, meaning.role, meaning.device, meaning.exemption, meaning.framework, text, many=meaning.many
        )

    def _results(self, node: ast.expr | None) -> tuple[Result, ...]:
        members = [node]
        if isinstance(node, ast.Subscript) and _last_name(node.value) in ("tuple", "Tuple"):
            items = _subscripts(node)
            if items and not _is_ellipsis(items[-1]):
                members = [*items]
        return tuple(
            Result(meaning.role, meaning.device, meaning.framework, meaning.many)
            for meaning in map(self._meaning, members)
        )

    def _meaning(self, node: ast.expr | None) -> _Meaning:
        if node is None:
            return _Meaning()
        if self._depth > _MAX_ALIAS_DEPTH:
            raise malformed(self._module.path, node.lineno, "this annotation refers to itself or is nested too deeply")
        self._depth += 1
        try:
            if isinstance(node, ast.BinOp):
                return self._union([node.left, node.right])
            if isinstance(node, ast.Subscript):
                return self._generic(node)
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                return self._meaning(self._unquoted(node.value, node.lineno))
            name = _last_name(node)
            if name in _FRAMEWORK_OF:
                return _Meaning(Role.ARRAY, framework=_FRAMEWORK_OF[name])
            if name in _EXEMPTIONS:
                return _Meaning(exemption=_EXEMPTIONS[name])
            return self._meaning(self._module.assigned(node.id) if isinstance(node, ast.Name) else None)
        finally:
            self._depth -= 1

    def _unquoted(self, text: str, line: int) -> ast.expr:
        try:
            tree = ast.parse(text.strip(), mode="eval")
        except SyntaxError:
            raise malformed(self._module.path, line, f"{text!r} is not a valid annotation") from None
        return ast.increment_lineno(tree, line - 1).body

    def _generic(self, node: ast.Subscript) -> _Meaning:
        name, items = _last_name(node.value), _subscripts(node)
        if name in _FRAMEWORK_OF:
            meaning = _Meaning(Role.ARRAY, framework=_FRAMEWORK_OF[name])
            for item in items:
                if not _is_ellipsis(item):
                    meaning = self._tagged(meaning, item) or self._refuse_tag(name, item)
            return meaning
        if name == "Annotated" and items:
            return self._annotated(items[0], items[1:])
        if name in ("Optional", "Union"):
            return self._union(items)
        if name in _CONTAINERS:
            meaning = self._union(items)
            return replace(meaning, many=meaning.role is not Role.OTHER)
        is_shaped = len(items) == 2 and isinstance(items[1], ast.Constant) and name != "Literal"
        return self._meaning(items[0]) if is_shaped else _Meaning()

    def _annotated(self, base: ast.expr, tags: list[ast.expr]) -> _Meaning:
        meaning = untagged = self._meaning(base)
        for tag in tags:
            meaning = self._tagged(meaning, tag) or meaning
        if meaning == untagged or meaning.role is not Role.OTHER:
            return meaning
        names = {(_last_name(part) or "").lower() for part in ast.walk(base) if isinstance(part, ast.expr)} - {""}
        if "generator" in names:
            return replace(meaning, role=Role.GENERATOR)
        if any("device" in name for name in names) or names <= {"str", "int", "optional", "union"}:
            return replace(meaning, role=Role.DEVICE)
        return replace(meaning, role=Role.ARRAY)

    def _union(self, members: list[ast.expr]) -> _Meaning:
        chosen, exemption = _Meaning(), Exemption.NONE
        for meaning in map(self._meaning, members):
            exemption |= meaning.exemption
            if meaning.role is Role.OTHER:
                continue
            if chosen.role is Role.OTHER:
                chosen = meaning
            elif chosen.device != meaning.device and "cpu" in (chosen.device, meaning.device):
                chosen, exemption = meaning if chosen.device == "cpu" else chosen, exemption | Exemption.CPU
            else:
                # Alternatives that disagree demand nothing.
                device = chosen.device if chosen.device == meaning.device else None
                framework = chosen.framework if chosen.framework == meaning.framework else None
                chosen = replace(chosen, device=device, framework=framework)
        return replace(chosen, exemption=exemption)

    def _tagged(self, meaning: _Meaning, node: ast.expr) -> _Meaning | None:
        """Return `meaning` with the device or framework tag in `node` applied, or None if `node` is not a tag."""
        if (name := _last_name(node)) in _DEVICE_ALIASES:
            return replace(meaning, device=meaning.device or _DEVICE_ALIASES[name])
        if isinstance(node, ast.Name):
            node = self._module.assigned(node.id) or node
        if not isinstance(node, ast.Subscript) or (kind := _last_name(node.value)) not in ("Device", "Framework"):
            return None
        if not isinstance(node.slice, ast.Constant) or not isinstance(node.slice.value, str):
            problem = f'in a stub, {kind}[...] takes one quoted name, as in {kind}["same"]'
            raise malformed(self._module.path, node.lineno, problem)
        try:
            (parse_device if kind == "Device" else parse_framework)(node.slice.value)
        except AnnotationError as error:
            raise malformed(self._module.path, node.lineno, str(error)) from None
        text = node.slice.value.strip().lower()
        if kind == "Framework":
            return replace(meaning, framework=text)
        return replace(meaning, device=meaning.device or text)

    def _refuse_tag(self, owner: str, node: ast.expr) -> _Meaning:
        problem = f'{ast.unparse(node)} is not a tag; write {owner}[Device["same"], ...] or {owner}[Same, ...]'
        raise malformed(self._module.path, node.lineno, problem)
