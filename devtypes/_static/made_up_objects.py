"""Works out what the users of a class may have done to an object that the analysis has made up."""

import ast

from devtypes._rules import guesses
from devtypes._rules.guesses import Assumption
from devtypes._source.syntax import last_name
from devtypes._static.domain.devices import CHOSEN
from devtypes._static.domain.references import OPEN, Instance
from devtypes._static.domain.structures import Seq, Value
from devtypes._static.domain.values import TRUE, Array, Class, Function, Place, Symbolic
from devtypes._static.eval import instances
from devtypes._static.eval.interpreter import Interpreter
from devtypes._static.resolve import classes, names
from devtypes._static.source import api_names

_IS_MOVED = Assumption(guesses.MOVABLE_OBJECT, "the object's to() has moved it to a GPU")


def allocate(ev: Interpreter, cls: Class) -> Instance:
    """Return a new object of `cls`. That of a mixin is given the unknown base that its real objects have."""
    instance = instances.allocate(ev.resolver, cls)
    if instance.library:
        return instance
    is_in_module = _is_base_of_module(ev, cls)
    if is_in_module or _calls_missing_base(ev, cls):
        instance.library, instance.slots[OPEN] = "?", TRUE
        instance.is_module = is_in_module or any(map(cls.defines, api_names.MODULE_METHODS))
    return instance


def _is_base_of_module(ev: Interpreter, cls: Class) -> bool:
    """Return whether the file has subclasses of `cls`, and all of them are modules."""
    definitions = ev.ctx.source.nodes[ast.ClassDef]
    named = [node.name for node in definitions if cls.node.name in map(last_name, node.bases)]
    subclasses = [names.lookup(ev.resolver, name) for name in named]
    return bool(named) and all(type(found) is Class and classes.is_module(ev.resolver, found) for found in subclasses)


def _calls_missing_base(ev: Interpreter, cls: Class) -> bool:
    """Return whether a class asks `super()` for something that none of its own bases can do."""
    for call in cls.scope.source.calls_in(cls.node):
        match call.func:
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                is_of_object = hasattr(object, name) and (name != "__init__" or not (call.args or call.keywords))
                if not is_of_object and classes.find(ev.resolver, cls, name, after=cls) is None:
                    return True
    return False


def after_move(ev: Interpreter, cls: Class, name: str, value: Value) -> Value:
    """Return an attribute's value after outside code has used it: on a GPU if `cls.to()` moves it, else unknown."""
    mover = classes.members(cls).get("to")
    if type(mover) is not Function or type(value) is not Array or not guesses.MOVABLE_OBJECT.is_on:
        return Symbolic()
    stores = (node for node in ast.walk(mover.node) if type(node) is ast.Attribute and type(node.ctx) is ast.Store)
    if all(node.attr != name for node in stores):
        return Symbolic()
    return value.at(Place(CHOSEN, ev.ctx.site(mover.node), "parameter", assumption=_IS_MOVED))


def attach_plugins(ev: Interpreter, instance: Instance, cls: Class) -> None:
    """Put an unknown object in each empty list of `instance` to which a method appends one of its arguments."""
    empty = {name for name, value in instance.slots.items() if type(value) is Seq and not value.items.values}
    if not empty:
        return
    for method in classes.members(cls).values():
        if type(method) is not Function:
            continue
        given = {parameter.arg for parameter in method.node.args.args[1:]}
        for call in cls.scope.source.calls_in(method.node):
            match call:
                case ast.Call(ast.Attribute(ast.Attribute(ast.Name("self"), name), "append"), [ast.Name(added)]):
                    if name in empty and added in given:
                        plugin = Symbolic()
                        plugin.role = "plugin"
                        ev.state.write(instance, name, Seq((plugin,), False))
