"""Adds call checks to a class: to its methods, and to the constructor that is generated from its fields."""

import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from typing_extensions import is_protocol, is_typeddict

from devtypes._calls.functions import Options, check_function, is_disabled, is_wrapper
from devtypes._hints.contract import Definition, assigned_attributes, stored_attributes
from devtypes._hints.reader import TENSORS, declared_fields, is_namedtuple, possibly_tagged_fields
from devtypes._hints.scope import Scope
from devtypes._hints.written import annotations_of, signature_of
from devtypes._source.inheritance import overridden

DESCRIPTORS = (staticmethod, classmethod, property, functools.cached_property)


def check_class(cls: type, options: Options) -> None:
    """Add checks, in place, to the methods and nested classes that are defined in the body of `cls`.

    Inherited methods are left as they are.
    """
    if getattr(cls, "__no_type_check__", False):
        return
    check_constructor(cls, options)
    options = dataclasses.replace(options, demand_guard=False, owner=cls)

    def check_method(function: Any) -> Any:
        inner = inspect.unwrap(function)
        if not isinstance(inner, types.FunctionType) or _is_generated(inner) or inner.__name__ == "__annotate__":
            return function
        adds_checks = TENSORS in vars(cls) or _overrides_a_contract(cls, inner.__name__) or _assigns_a_field(cls, inner)
        return check_function(function, dataclasses.replace(options, adds_checks=adds_checks))

    for name, member in list(vars(cls).items()):
        if isinstance(member, type):
            if member.__qualname__ == f"{cls.__qualname__}.{name}":
                check_class(member, options)
        elif isinstance(member, DESCRIPTORS):
            setattr(cls, name, check_descriptor(member, check_method))
        elif isinstance(member, types.FunctionType) and (checked := check_method(member)) is not member:
            setattr(cls, name, checked)


def check_overrides(cls: type, options: Options) -> None:
    """Add checks to those methods of a class that have no annotations, but inherit tags or assign a tagged field."""

    def check_method(function: Any) -> Any:
        if not isinstance(function, types.FunctionType) or is_wrapper(function) or annotations_of(function):
            return function
        return check_function(function, dataclasses.replace(options, owner=cls, adds_checks=True))

    for name, member in list(vars(cls).items()):
        if isinstance(member, types.FunctionType):
            if _overrides_a_contract(cls, name) or _assigns_a_field(cls, member):
                setattr(cls, name, check_method(member))
        elif isinstance(member, DESCRIPTORS) and _overrides_a_contract(cls, name):
            setattr(cls, name, check_descriptor(member, check_method))


def _assigns_a_field(cls: type, function: types.FunctionType) -> bool:
    assigned = assigned_attributes(function)
    return bool(assigned) and not assigned.isdisjoint(possibly_tagged_fields(cls, Scope(function.__globals__)))


def _overrides_a_contract(cls: type, name: str) -> bool:
    for base, function in overridden(cls, name):
        inner = inspect.unwrap(function)
        if TENSORS in vars(base) or any(map(Scope(inner.__globals__).may_have_tag, annotations_of(inner).values())):
            return True
    return False


def check_descriptor(member: Any, check: Callable[[Any], Any]) -> Any:
    """Return a static method, class method or property with `check` applied to each of its functions."""
    if isinstance(member, (staticmethod, classmethod)):
        return type(member)(check(member.__func__))
    if isinstance(member, functools.cached_property):
        member.func = check(member.func)
        return member
    for accessor, function in (("getter", member.fget), ("setter", member.fset), ("deleter", member.fdel)):
        if function is not None:
            member = getattr(member, accessor)(check(function))
    return member


def check_constructor(cls: Any, options: Options) -> None:
    """Make a class check its fields whenever one of its objects is built."""
    if is_disabled():
        return
    options = Options(lenient=options.lenient, devices_only=options.devices_only)
    if is_typeddict(cls):
        _check_typeddict(cls, options)
    elif is_namedtuple(cls):
        if "_fields" in vars(cls) and not is_wrapper(cls.__new__):
            new = _check_generated(cls, cls.__new__, options, ())
            cls.__new__ = staticmethod(new)
            cls._make = classmethod(lambda kind, items: new(kind, *items))  # `_replace` goes through it.
    elif "__dataclass_fields__" in vars(cls):
        init = vars(cls).get("__init__")
        if isinstance(init, types.FunctionType) and _is_generated(init):
            replaced = _replaced_fields(cls)
            late = [field.name for field in dataclasses.fields(cls) if _is_set_late(field) or field.name in replaced]
            definition = dataclasses.replace(_definition(cls, init, tuple(late)), replaced=replaced)
            cls.__init__ = check_function(init, options, definition)
    elif "__init__" in vars(cls) or hasattr(cls, "__pydantic_validator__"):
        _check_fields_after_init(cls, options)
    elif not (options.lenient or is_protocol(cls)) and annotations_of(cls):
        _check_if_made_a_dataclass(cls, options)


def _check_fields_after_init(cls: Any, options: Options) -> None:
    """Make a plain, attrs or pydantic class check its tagged fields once its constructor has run."""
    if is_protocol(cls) or not possibly_tagged_fields(cls, Scope(_globals_of(cls))):
        return
    init = cls.__init__
    if "__init__" not in vars(cls) or hasattr(cls, "__attrs_attrs__"):
        generated = init

        def init(self: object, /, *args: object, **kwargs: object):  # type: ignore[no-untyped-def]
            generated(self, *args, **kwargs)

        # Only the fields are checked: attrs and pydantic may convert what they are given.
        init.__annotations__, init.__name__, init.__qualname__ = {}, "__init__", f"{cls.__qualname__}.__init__"
    if isinstance(init, types.FunctionType):
        options = dataclasses.replace(options, demand_guard=False, owner=cls, adds_checks=True, checks_fields=True)
        cls.__init__ = check_function(init, options)


def _is_generated(function: types.FunctionType) -> bool:
    """Return whether `dataclasses` or `collections` generated this function.

    The file name is not enough: a user's `exec` gives the same one.
    """
    code = function.__code__
    return code.co_filename == "<string>" and code.co_qualname.startswith(("__create_fn__", "<lambda>"))


def _is_set_late(field: dataclasses.Field[Any]) -> bool:
    return not field.init or field.default_factory is not dataclasses.MISSING


def _replaced_fields(cls: Any) -> frozenset[str]:
    """Return the fields that a dataclass's `__post_init__` may assign. With `setattr`, that is all of them."""
    hooks = (inspect.unwrap(vars(base)["__post_init__"]) for base in cls.__mro__ if "__post_init__" in vars(base))
    codes = [hook.__code__ for hook in hooks if isinstance(hook, types.FunctionType)]
    names = {name for code in codes for name in stored_attributes(code)}
    sets_any = any("setattr" in name for code in codes for name in code.co_names)
    return frozenset(field.name for field in dataclasses.fields(cls) if sets_any or field.name in names)


def _definition(cls: type, function: Any, late: tuple[str, ...]) -> Definition:
    scope = Scope(_globals_of(cls))
    signature = signature_of(function).replace(return_annotation=inspect.Signature.empty)
    return Definition(
        cls.__qualname__,
        signature,
        scope,
        overrides=declared_fields(cls, scope),
        late_fields=late,
        owner=cls if TENSORS in vars(cls) else None,
    )


def _globals_of(cls: type) -> dict[str, Any]:
    module = sys.modules.get(cls.__module__)
    return vars(module) if module is not None else _caller_globals(cls)


def _caller_globals(cls: type) -> dict[str, Any]:
    """Return the globals of the class's module when that was run without being registered, as by `runpy` or `exec`."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != cls.__module__:
        frame = frame.f_back
    return {} if frame is None else frame.f_globals


def _check_generated(cls: type, function: Any, options: Options, late: tuple[str, ...]) -> Any:
    return check_function(function, options, _definition(cls, function, late))


def _check_if_made_a_dataclass(cls: Any, options: Options) -> None:
    """Give a class a `__post_init__` that checks its fields, in case `@dataclass` is applied after `@devchecked`."""
    existing = getattr(cls, "__post_init__", None)

    def __post_init__(self: object, *init_vars: object) -> None:
        if existing is not None:
            existing(self, *init_vars)

    cls.__post_init__ = _check_generated(cls, __post_init__, options, tuple(annotations_of(cls)))


def _check_typeddict(cls: Any, options: Options) -> None:
    """Make a TypedDict check its items when it is called, by giving it a metaclass of its own."""
    standard = type(cls)
    if standard.__module__ == __name__:
        return

    def build(items: object) -> object:
        return items

    definition = _definition(cls, build, ())
    definition.overrides = {"items": (cls, definition.scope)}
    checked = check_function(build, options, definition)

    def construct(_: type, /, *args: Any, **kwargs: Any) -> Any:
        return checked(dict(*args, **kwargs))

    def subclass(_: type, name: str, bases: tuple[Any, ...], namespace: dict[str, Any], **keywords: Any) -> Any:
        # The standard metaclass refuses a base whose metaclass is not exactly itself.
        own = {base: type(base) for base in bases if type(base).__module__ == __name__}
        try:
            for base in own:
                base.__class__ = standard
            return standard(name, bases, namespace, **keywords)
        finally:
            for base, metaclass in own.items():
                base.__class__ = metaclass

    cls.__class__ = type(standard.__name__, (standard,), {"__call__": construct, "__new__": subclass})
