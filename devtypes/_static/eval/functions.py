"""Evaluates calls of the program's own functions, by running their bodies on the abstract arguments."""

import ast
from collections.abc import Hashable
from functools import partial

from devtypes._source.sites import Site
from devtypes._source.syntax import last_name, required_parameters, without_docstring
from devtypes._static.checks import hardcoded, proofs
from devtypes._static.context import Block, Frame
from devtypes._static.context.escapes import unfollowed
from devtypes._static.domain.joins import samples
from devtypes._static.domain.references import Dict, Instance
from devtypes._static.domain.structures import UNKNOWN, Call, Seq, Value
from devtypes._static.domain.values import ARRAY_LIKE, NONE, Array, Function, Omitted, Scope, Symbolic
from devtypes._static.eval import backends, idle_calls, inlining, repeats
from devtypes._static.eval.interpreter import MAX_FRAMES, Interpreter
from devtypes._static.resolve import annotations, signatures
from devtypes._static.resolve.signatures import Signature
from devtypes._static.semantics import conforming, contracts, symbols
from devtypes._static.semantics.evaluator import Evaluator

_KINDS = {
    "staticmethod": "static",
    "classmethod": "class",
    "property": "property",
    "cached_property": "property",
    "contextmanager": "unknown",
    "asynccontextmanager": "unknown",
    "singledispatch": "unknown",
    "singledispatchmethod": "unknown",
    "overload": "unknown",
    "abstractmethod": "abstract",
}


def kind_of(function: Function) -> str:
    """Return what a function's decorators make it: "plain", "static", "class", "property", "abstract" or "unknown"."""
    if function.kind is None:
        kinds = []
        for decorator in getattr(function.node, "decorator_list", ()):
            called = decorator.func if isinstance(decorator, ast.Call) else decorator
            name = last_name(called)
            owner = getattr(getattr(called, "value", None), "id", "")
            kinds.append(_KINDS.get(name, "unknown" if owner == "triton" else "plain"))
        order = ("static", "class", "property", "unknown", "abstract")
        function.kind = next((kind for kind in order if kind in kinds), "plain")
    return function.kind


def invoke(ev: Interpreter, function: Function, call: Call) -> Value:
    """Evaluate a call of one of the program's functions, and return its abstract result."""
    if kind_of(function) == "unknown":
        return unfollowed(ev.ctx, call)
    signature = contracts.signature(ev.resolver, function)
    if signature is None and ev.resolver.reads_devtypes and (variant := _overload_for(ev, function, call)) is not None:
        function, signature = variant, contracts.signature(ev.resolver, variant)
    if (backend := backends.chosen(ev, function, call)) is not None:
        return backend
    if "device" in ev.ctx.scope.arguments:
        hardcoded.check_passed_on(ev.checker, function, call)
    key = idle_calls.key_of(ev, function, call) if signature is None else None
    is_skipped = signature is None and (key in ev.budget.idle or inlining.is_skipped(ev, function, call))
    ev.evidence.calls.note(ev.ctx, function, call, is_followed=not is_skipped)
    if is_skipped:
        ev.ctx.note_unknown(call.node, "this call is not followed, and has no contract")
        return _declared_result(ev, function, _skipped(ev, function, call))
    omitted = Omitted([], call.node, ev.ctx.scope)
    arguments = _bind(ev, function, call, omitted.names)
    if function.scope.source is ev.ctx.source and not ev.ctx.is_running(function):
        ev.called.add(function.node)
    if signature is None:
        if not _follows(ev, function, call):
            return _declared_result(ev, function, unfollowed(ev.ctx, call))
        before = ev.budget.steps
        body = partial(run, ev, function, arguments, call.node, omitted=omitted)
        result = idle_calls.follow(ev, key, lambda: repeats.follow(ev, function, call, body))
        ev.budget.spent[function.node] += ev.budget.steps - before
        return _declared_result(ev, function, result)
    return _invoke_with_contract(ev, function, signature, call, arguments, omitted)


def _invoke_with_contract(
    ev: Interpreter,
    function: Function,
    signature: Signature,
    call: Call,
    arguments: dict[Hashable, Value],
    omitted: Omitted,
) -> Value:
    """Check a call against the function's annotations, and return its result on the devices that they promise."""
    bindings = contracts.check_call(ev, function, signature, arguments, call)
    if bindings is None:
        return UNKNOWN
    # An object whose class is only declared may be of a subclass, so its method's own body says nothing.
    is_declared = function.owner is not None and type(receiver := call.get(0)) is Symbolic and receiver.declared
    follows = not is_declared and function.kind != "unknown" and _follows(ev, function, call)
    attempt = ev.ctx.attempt
    if attempt is not None and contracts.covers(signature, arguments, is_method=function.owner is not None):
        ev.ctx.attempt = None  # The callee's contract is proved by itself.
    result = run(ev, function, arguments, call.node, bindings, omitted) if follows else unfollowed(ev.ctx, call)
    ev.ctx.attempt = attempt
    is_placeholder = result is NONE and signature.result.is_contract and not signature.result.optional
    return conforming.refined(ev.ctx, signature.result, bindings, UNKNOWN if is_placeholder else result, call.node)


def _declared_result(ev: Evaluator, function: Function, result: Value) -> Value:
    """Return the result of a call with the class that the function declares for it, if nothing more is known."""
    if not ev.resolver.reads_devtypes or not (result is UNKNOWN or type(result) is Symbolic):
        return result
    hint = annotations.read(ev.resolver, getattr(function.node, "returns", None), function.scope, function.owner)
    return conforming.with_declared_type(hint, {}, result)


def _overload_for(ev: Evaluator, function: Function, call: Call) -> Function | None:
    """Return the only `@overload` of `function` that fits a call, if the overloads have device annotations."""
    fitting = []
    for variant in signatures.overloads_of(ev.resolver, function):
        spec, hints = variant.node.args, signatures.written(ev.resolver, variant).parameters
        given = dict(zip((arg.arg for arg in spec.posonlyargs + spec.args), call.args, strict=False))
        is_complete = set(required_parameters(variant.node)) <= {*given, *call.kwargs}
        has_room = (spec.vararg or len(given) == len(call.args)) and (spec.kwarg or call.kwargs.keys() <= hints.keys())
        named = {name: value for name, value in (given | call.kwargs).items() if name in hints}
        if is_complete and has_room and all(contracts.may_take(hints[name], value) for name, value in named.items()):
            fitting.append(variant)
    if len(fitting) != 1 or call.more_args or call.more_kwargs or not contracts.signature(ev.resolver, fitting[0]):
        return None
    fitting[0].kind = "unknown"  # Its body is a placeholder.
    return fitting[0]


def _skipped(ev: Interpreter, function: Function, call: Call) -> Value:
    """Return the assumed result of a call that is not worth following.

    Unless the callee picks a device, the result is on the device of its input.
    """
    if not inlining.is_routine(ev.ctx, call) and not _only_reads(function):
        unfollowed(ev.ctx, call)
    place = symbols.device_of_input(ev.state, call)
    if place is None or inlining.decides_devices(ev, function):
        return UNKNOWN
    result = Symbolic(Array(place, 0))
    result.evidence = ARRAY_LIKE if _returns_tensor(function) else 0
    return result


def _only_reads(function: Function) -> bool:
    """Return whether a function is a property that only returns an attribute, and so can move nothing."""
    if kind_of(function) != "property" or isinstance(node := function.node, ast.Lambda):
        return False
    function.scope.source.read_body(node)
    match without_docstring(node.body):
        case [ast.Return(ast.Attribute(ast.Name()))]:
            return True
    return False


def _returns_tensor(function: Function) -> bool:
    if isinstance(node := function.node, ast.Lambda):
        return False
    if node.returns is not None:
        return last_name(node.returns) == "Tensor"
    function.scope.source.read_body(node)
    called = getattr(getattr(node.body[-1], "value", None), "func", None)
    return type(node.body[-1]) is ast.Return and last_name(getattr(called, "value", None)) in ("torch", "F")


def _follows(ev: Interpreter, function: Function, call: Call) -> bool:
    if ev.budget.exhausted or len(ev.ctx.frames) > MAX_FRAMES or function.kind == "abstract":
        return False
    # One method runs for many objects, as in a tree of modules; only the same object again is recursion.
    receiver = call.args[0] if call.args and type(call.args[0]) is Instance else None
    running = [
        frame.scope for frame in ev.ctx.frames if frame.scope.function and frame.scope.function.node is function.node
    ]
    if receiver is None:
        return len(running) < 2 and not (running and function.scope.source is not ev.ctx.source)
    return len(running) < 3 and all(receiver not in scope.arguments.values() for scope in running)


def run(
    ev: Interpreter,
    function: Function,
    arguments: dict[Hashable, Value],
    node: ast.AST | None,
    bindings: conforming.Bindings | None = None,
    omitted: Omitted | None = None,
) -> Value:
    """Run the body of `function` on `arguments`, and return its result.

    `node` is the call, or None for an entry point.
    """
    function.scope.source.read_body(function.node)
    block = Block(ev.state.mark(), len(ev.state.tests))
    scope = Scope(function.scope.source, function.scope, function)
    scope.slots, scope.arguments, scope.omitted = dict(arguments), arguments, omitted
    if bindings is not None:
        scope.bindings = bindings
    if ev.ctx.attempt is not None:
        proofs.note_decorators(ev.ctx, function, node)
    frame = Frame(scope, None if node is None else Site(ev.ctx.scope.source, node), block)
    outer, ev.ctx.scope = ev.ctx.scope, scope
    ev.ctx.frames.append(frame)
    if isinstance(function.node, ast.Lambda):
        leave(ev, ev.evaluate(function.node.body), function.node)
    elif ev.execute(without_docstring(function.node.body)) is not None:
        block.exits.append(ev.state.exit(block.mark, block.depth, NONE))
    ev.ctx.frames.pop()
    ev.ctx.scope = outer
    ev.state.undo(block.mark)
    if not block.exits:
        return UNKNOWN
    for leaving in block.exits:
        for slot in [slot for slot in leaving.changes if slot[0] is scope]:
            del leaving.changes[slot]
    result = ev.state.merge(block.exits)
    return Seq(samples(tuple(frame.yielded)).values, False, "iterator") if frame.yielded else result


def leave(ev: Evaluator, value: Value, node: ast.AST) -> None:
    """Record that the current path returns `value` from the running function."""
    frame = ev.ctx.frames[-1]
    if frame.body is not None:
        if frame.called_at is None:
            contracts.check_result(ev, frame.scope, value, node)
        frame.body.exits.append(ev.state.exit(frame.body.mark, frame.body.depth, value))


def _bind(ev: Evaluator, function: Function, call: Call, omitted: list[str]) -> dict[Hashable, Value]:
    spec = function.node.args
    positional = spec.posonlyargs + spec.args
    bound: dict[Hashable, Value] = {
        parameter.arg: value for parameter, value in zip(positional, call.args, strict=False)
    }
    keywords = dict(call.kwargs)
    defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults + spec.kw_defaults
    for position, (parameter, default) in enumerate(zip(positional + spec.kwonlyargs, defaults, strict=True)):
        name = parameter.arg
        if name in keywords:
            bound[name] = keywords.pop(name)
        elif name not in bound:
            may_be_given = call.more_kwargs or (call.more_args and position < len(positional))
            if default is None or may_be_given:
                bound[name] = UNKNOWN
            else:
                bound[name] = _default(ev, function, default)
                omitted.append(name)
        if default is not None and type(value := bound[name]) is Symbolic and not value.is_optional:
            if ev.state.known(("none", value)) is None:
                ev.state.assume(("none", value), False)  # it is passed so that the callee need not do without
        elif bound[name] is UNKNOWN:
            bound[name] = Symbolic(name=name)
    if spec.vararg:
        bound[spec.vararg.arg] = Seq((*call.args[len(positional) :], *call.spread), not call.more_args, "tuple")
    if spec.kwarg:
        bound[spec.kwarg.arg] = Dict.of(keywords, call.more_kwargs)
    return bound


def _default(ev: Evaluator, function: Function, node: ast.expr) -> Value:
    if type(node) is ast.Constant:
        return (
            ev.ctx.within(function.scope, lambda: ev.evaluate(node)) if type(node.value) is str else ev.evaluate(node)
        )
    return ev.ctx.detached(function.scope, lambda: ev.evaluate(node))
