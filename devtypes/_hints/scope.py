"""Evaluates string annotations with the names that are visible where they were written."""

import ast
import builtins
import contextlib
import linecache
import re
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from devtypes._core.errors import AnnotationError
from devtypes._hints.kinds import ArrayKind, Tag
from devtypes._hints.shapes import is_array_hint
from devtypes._hints.written import LazyLocals

_GLOBALS = {"__builtins__": {"__import__": __import__}}
"""Names come from the scope. Subscripting a generic class imports `typing` through the caller's builtins."""
_WORD = re.compile(r"[^\W\d]\w*")
NAMES_A_TAG = re.compile(r"\b(Device\[|Framework\[|Same\b|CPU\b|CUDA\b|Own\b|Anywhere\b)")


class UnresolvedAnnotationError(AnnotationError):
    """Raised when a string annotation cannot be evaluated."""


class Scope(dict[str, Any]):
    """Looks up the names that are visible to a definition's annotations, as the mapping of locals for `eval`."""

    def __init__(self, module: dict[str, Any], filename: str | None = None) -> None:
        self.module = module
        self.filename = filename or module.get("__file__")
        self.layers: list[Mapping[str, Any] | types.FrameType] = []
        """Enclosing function scopes, innermost first. A frame is kept only if a name will be bound in it later."""
        self.classes: list[Mapping[str, Any]] = []
        self.lazy_locals: Mapping[str, Any] = {}
        self._values: dict[str, Any] = {}
        self._importing: set[str] = set()

    def capture(self, qualname: str, annotations: str) -> None:
        """Save the locals of the functions and classes that enclose `qualname`, from the stack, while it is being
        defined.
        """
        wanted = set(_WORD.findall(annotations))
        seen = set()
        frame: types.FrameType | None = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            encloses = frame.f_globals is self.module and qualname.startswith(code.co_qualname + ".")
            if encloses and code.co_qualname not in seen:
                seen.add(code.co_qualname)
                names = frame.f_locals
                if not qualname.startswith(code.co_qualname + ".<locals>."):
                    self.classes.append(names)
                else:
                    # Other locals are left out, so that a function does not keep its maker's tensors alive.
                    self.layers.append({k: v for k, v in names.items() if k in wanted or _is_hint(v)})
                    if wanted.intersection(code.co_varnames + code.co_cellvars).difference(names):
                        self.layers.append(frame)
            frame = frame.f_back

    def of_class(self, cls: type, module: str | None = None) -> "Scope":
        """Return the scope of the annotations in the body of `cls`."""
        name = module or cls.__module__
        if self.module.get("__name__") == name or name not in sys.modules:
            scope = Scope(self.module, self.filename)
            scope.layers, scope.classes = self.layers, self.classes
        else:
            scope = Scope(vars(sys.modules[name]))
        parameters = {parameter.__name__: parameter for parameter in getattr(cls, "__type_params__", ())}
        scope.classes = [vars(cls), {cls.__name__: cls}, parameters, *scope.classes]
        scope.lazy_locals = LazyLocals(cls)
        return scope

    def evaluate(self, text: str) -> Any:
        if text not in self._values:
            try:
                # The brackets allow line breaks, and a star as in `*args: *Ts`.
                self._values[text] = eval(f"[{text}\n][0]", _GLOBALS, self)
            except AnnotationError:
                raise
            except Exception as error:
                raise UnresolvedAnnotationError(_explain(text, error)) from error
        return self._values[text]

    def evaluate_quoted(self, quoted: str | typing.ForwardRef) -> Any:
        """Evaluate a quoted annotation here, or else in the module of an imported alias that it is a part of."""
        text = quoted if isinstance(quoted, str) else quoted.__forward_arg__
        try:
            return self.evaluate(text)
        except UnresolvedAnnotationError as error:
            if isinstance(error.__cause__, NameError):
                for module in _modules_with_alias(self.module, quoted):
                    with contextlib.suppress(UnresolvedAnnotationError):
                        return self._values.setdefault(text, Scope(module).evaluate(text))
            raise

    def may_have_tag(self, hint: object) -> bool:
        """Return whether an annotation seems to contain `Device[...]` or `Framework[...]`.

        No string is evaluated, so nothing is imported.
        """
        if not isinstance(hint, (str, typing.ForwardRef)):
            return _shows_tag(hint)
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        values = (names.get(word) for word in _WORD.findall(text) for names in (*self.classes, self.module))
        return bool(NAMES_A_TAG.search(text)) or any(_is_hint(value) and _shows_tag(value) for value in values)

    def __missing__(self, name: str) -> Any:
        for names in self.classes:
            # A method called `list`, or a field called `date`, does not hide the type of that name.
            if _is_hint(names.get(name)):
                return names[name]
        for layer in (self.lazy_locals, *self.layers, self.module, vars(builtins)):
            names = layer.f_locals if isinstance(layer, types.FrameType) else layer
            if name in names:
                return names[name]
        return self._bind_for_type_checking(name)

    def _bind_for_type_checking(self, name: str) -> Any:
        """Return the value of `name` by running the one statement under `if TYPE_CHECKING:` that binds it.

        The module does not gain the name.
        """
        if name not in self._importing:
            for statement in _type_checking_statements(self.filename, self.module):
                if (binding := _binding_of(name, statement)) is not None:
                    self._importing.add(name)
                    try:
                        code = compile(ast.Module([binding], []), self.filename or "<annotation>", "exec")
                        exec(code, dict(self.module), self)
                    finally:
                        self._importing.discard(name)
                    if name in self:
                        return self[name]
        raise KeyError(name)


def _is_hint(value: object) -> bool:
    return (
        issubclass(type(value), (type, Tag, types.ModuleType, typing.TypeVar))
        or type(value).__module__ in ("typing", "typing_extensions")
        or type(value) in (types.UnionType, types.GenericAlias)
    )


def _shows_tag(hint: object, depth: int = 8) -> bool:
    """Return whether an evaluated annotation has a tag in it, looking through `NewType`, bounds and lazy aliases."""
    if isinstance(hint, Tag) or (isinstance(hint, ArrayKind) and hint.tags):
        return True
    if isinstance(hint, typing.ForwardRef):
        return bool(NAMES_A_TAG.search(hint.__forward_arg__))
    if isinstance(hint, type):
        return is_array_hint(hint) and _shows_tag(vars(hint)["array_type"], depth - 1)
    parts = list(typing.get_args(hint))
    for name in ("__supertype__", "__bound__", "__value__") if _is_subscripted(hint) or _is_hint(hint) else ():
        with contextlib.suppress(AttributeError, NameError):
            parts.append(getattr(hint, name))
    return depth > 0 and any(_shows_tag(part, depth - 1) for part in parts)


def _modules_with_alias(importer: dict[str, Any], quoted: str | typing.ForwardRef) -> Iterator[dict[str, Any]]:
    """Yield the globals of the modules that may have defined an alias, visible to `importer`, that holds `quoted`.

    An alias does not know its module, so that is looked for among those that have the same object.
    """
    imported = [vars(value) for value in list(importer.values()) if type(value) is types.ModuleType]
    visible = [value for names in (importer, *imported) for value in list(names.values())]
    aliases = {id(value) for value in visible if _is_subscripted(value) and _holds(value, quoted)}
    for module in list(sys.modules.values()) if aliases else ():
        names = vars(module) if type(module) is types.ModuleType else importer
        if names is not importer and not aliases.isdisjoint(map(id, list(names.values()))):
            yield names


def _is_subscripted(value: object) -> bool:
    return type(value) in (types.UnionType, types.GenericAlias) or type(value).__module__ == "typing"


def _holds(hint: object, quoted: str | typing.ForwardRef) -> bool:
    if type(hint) is type(quoted):
        return hint == quoted
    return _is_subscripted(hint) and any(_holds(part, quoted) for part in typing.get_args(hint))


def _type_checking_statements(filename: str | None, module: dict[str, Any]) -> Iterator[ast.stmt]:
    try:
        tree = ast.parse("".join(linecache.getlines(filename or "", module)))
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            for statement in node.body:
                yield from (inner for inner in ast.walk(statement) if isinstance(inner, ast.stmt))


def _binding_of(name: str, statement: ast.stmt) -> ast.stmt | None:
    """Return the part of an import or an assignment that binds `name`, or None if it does not bind it."""
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        statement.names = [a for a in statement.names if (a.asname or a.name.partition(".")[0]) == name]
        return statement if statement.names else None
    if isinstance(statement, ast.AnnAssign) and statement.value is not None:
        statement = ast.copy_location(ast.Assign([statement.target], statement.value), statement)
    if isinstance(statement, ast.Assign) and any(getattr(target, "id", None) == name for target in statement.targets):
        return statement
    return None


def _explain(text: str, error: Exception) -> str:
    message = f"the annotation {text!r} cannot be resolved: {error}"
    if isinstance(error, TypeError) and re.search(r"\w\[\s*(\w+\.)?Annotated\[", text) and "issubclass" in str(error):
        return f'{message}; jaxtyping takes no Annotated[...], so write Annotated[Float[T, "n"], Device[...]]'
    if not isinstance(error, NameError):
        return message
    if match := re.search(rf"\b(Device|Framework)\[\s*{re.escape(error.name or '')}\s*\]", text):
        return (
            f'{message}; write {match[1]}["{error.name}"], with quotes. `ruff --fix` strips them under '
            "`from __future__ import annotations` (rule UP037): turn that rule off, or write Same, CPU, CUDA or Own"
        )
    return f"{message}; define or import it in the module, or in the function that holds the definition"
