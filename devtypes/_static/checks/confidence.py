"""Finds the assumptions on which a static finding rests. With any, it is `likely`, and with none `certain`."""

import ast
from collections.abc import Iterator

from devtypes._core import codes
from devtypes._rules import guesses
from devtypes._rules.guesses import Assumption, Guess
from devtypes._source.syntax import callee_name, keyword, last_name
from devtypes._static.checks.evidence import Candidate
from devtypes._static.domain.values import TENSOR, Function, Place, Symbolic
from devtypes._static.source import api_names, cpu_code


def assumptions(candidate: Candidate) -> list[Assumption]:
    """Return the guesses that a candidate finding rests on, the most telling first, or none if the code proves it."""
    return list(_assumptions(candidate))


def weak_guesses(candidate: Candidate) -> tuple[Guess, ...]:
    """Return the guesses that a candidate rests on, and that are too weak for more than a `possible` finding."""
    rested_on = dict.fromkeys(assumption.guess for assumption in _assumptions(candidate))
    return tuple(guess for guess in rested_on if guess.effect == "possible")


def assumes_gpu_argument(candidate: Candidate) -> bool:
    """Return whether a candidate's GPU is that of an argument, which an unseen caller has to put there."""
    return any(assumption.guess is guesses.GPU_ARGUMENT for assumption in _assumptions(candidate))


def signs_of_gpu_argument(candidate: Candidate) -> list[Guess]:
    """Return the signs, in a candidate's own file, that its function is given GPU tensors."""
    kinds = {place.device.kind for place in candidate.places}
    signs = {
        guesses.GPU_CALLER: not assumes_gpu_argument(candidate),
        guesses.DEVICE_AWARE: handles_devices(candidate.entry) or not kinds.isdisjoint({"fixed", "auto"}),
        guesses.MODULE_CODE: not kinds.isdisjoint({"chosen", "own"}),
    }
    return [sign for sign, applies in signs.items() if applies and sign.is_trusted]


def handles_devices(function: Function | None) -> bool:
    """Return whether a function reads, names or follows a device."""
    if function is None:
        return False
    called = map(callee_name, function.scope.source.calls_in(function.node))
    return any(map(api_names.follows_device, called)) or cpu_code.names_a_device(function.node)


def is_about_integers(candidate: Candidate) -> bool:
    """Return whether the tensor that a candidate blames is made of integers or booleans, as ids and masks are."""
    call = candidate.places[0].site.call if candidate.places else None
    if call is None:
        return False
    if (dtype := keyword(call, "dtype")) is not None:
        return api_names.is_integer_dtype(last_name(dtype))
    has_float = any(type(part) is ast.Constant and type(part.value) is float for part in ast.walk(call))
    operators = (type(node.op) for node in candidate.places[0].site.nesting() if type(node) is ast.BinOp)
    is_quantity = not {ast.Div, ast.Pow, ast.MatMult}.isdisjoint(operators)
    return api_names.makes_integers(callee_name(call)) and not has_float and not is_quantity


def _assumptions(candidate: Candidate) -> Iterator[Assumption]:
    for place in candidate.places:
        if place.assumption is not None:
            yield place.assumption
        if place.loader is not None:
            yield Assumption(guesses.CPU_BATCHES, "the loader's batches are on the CPU, since a part of them is moved")
    for place in candidate.places:
        # A `device` argument shows that the caller may choose a GPU. Nothing shows that of a module or a tensor.
        root = place.root
        if place.device.kind == "own" or _is_module_input(candidate, place):
            if not candidate.is_declared:
                yield Assumption(guesses.GPU_MODULE, "the module is used on a GPU")
        elif root is not None and not guesses.names_device(root.arg):
            yield Assumption(guesses.GPU_ARGUMENT, f'a caller can pass "{root.arg}" on a GPU')
    for value in candidate.operands:
        if type(value) is Symbolic and _is_tensor_by_name_only(value, candidate):
            yield Assumption(guesses.names_tensor, f'"{value.name}" is a tensor, as its name suggests')
        elif (
            type(value) is Symbolic and value.certainty < TENSOR and not _is_module_input(candidate, value.array.place)
        ):
            yield Assumption(guesses.USED_AS_TENSOR, "a value of unknown class is a tensor, as its use suggests")
    if candidate.code == codes.DISCARDED_MOVE.name and candidate.doubts:
        yield Assumption(guesses.MOVE_RETURNS_COPY, "this is a tensor, and not an object that moves in place")
    if candidate.repeated:
        yield Assumption(guesses.LOOP_REPEATS, "the loop runs more than once")
    if candidate.needs_one_side and not candidate.is_declared:
        yield Assumption(guesses.BRANCH_IS_TAKEN, "the branch that gives this value can be taken")


def _is_module_input(candidate: Candidate, place: Place | None) -> bool:
    """Return whether a device is that of the first argument of `forward`."""
    entry = candidate.entry
    if entry is None or place is None or place.device.kind != "chosen" or not api_names.is_forward(entry.name):
        return False
    return place.root in entry.node.args.args[1:2]


def _is_tensor_by_name_only(value: Symbolic, candidate: Candidate) -> bool:
    if value.is_used or _is_module_input(candidate, value.array.place):
        return False
    return guesses.names_tensor(value.name) and not any(parent.is_used for parent in value.parents)
