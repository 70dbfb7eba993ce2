"""Decides whether abstract values and comparisons are true, false or unknown."""

import ast
from collections.abc import Hashable

from devtypes._rules import guesses
from devtypes._static.checks import sync
from devtypes._static.checks.checker import Checker
from devtypes._static.context.guards import GPU_WANTED, Truth, identity, negate, on_cpu, settled, uses_gpu
from devtypes._static.domain.devices import CHOSEN, CPU
from devtypes._static.domain.queries import integer, is_none, place_of, string
from devtypes._static.domain.references import OPEN, Bound, Dict, External, Instance
from devtypes._static.domain.state import State, conjunction, negation
from devtypes._static.domain.structures import NUMBER, Choice, Seq, Template, Test, Value, tick
from devtypes._static.domain.values import Array, Class, Const, DeviceValue, Function, Param, Symbolic

_NEVER_NONE = (Array, Param, Seq, Dict, Instance, Function, Class, Bound, Template, External, Test)


def truth(checker: Checker, value: Value, node: ast.AST) -> Truth:
    """Return the truth of a value: True, False, or a test whose outcome is not known."""
    if type(value) is Const:
        return bool(value.value)
    if type(value) is Test:
        return settled(checker.state, value)
    if type(value) is Choice:
        return _either(
            checker.state, value, truth(checker, value.then, node), truth(checker, value.otherwise, node), "truth"
        )
    if type(value) is Symbolic and guesses.names_gpu_flag(value.name):
        return settled(checker.state, GPU_WANTED)
    if type(value) is Symbolic and guesses.names_cpu_flag(value.name):
        return settled(checker.state, negation(GPU_WANTED))
    if type(value) is Seq and value.items.exact:
        return bool(value.items.values)
    if isinstance(value, (Function, Class, Bound)):
        return True
    if type(value) is Array or type(value) is Symbolic:
        sync.check(checker, value, node, "testing")
        return settled(checker.state, Test(value))
    return Test(tick())


def _either(state: State, choice: Choice, then: Truth, otherwise: Truth, question: str) -> Truth:
    known = state.known(choice.test.key)
    if known is not None:
        return then if known else otherwise
    then, otherwise = _given(then, choice.test), _given(otherwise, negation(choice.test))
    if isinstance(then, bool) and isinstance(otherwise, bool):
        if then == otherwise:
            return then
        return choice.test if then else negation(choice.test)
    for sure, other, side in ((then, otherwise, negation(choice.test)), (otherwise, then, choice.test)):
        if isinstance(sure, bool) and isinstance(other, Test):
            # The opposite answer can only come from the other side, so it tells which side was chosen.
            opposite = conjunction(side, negation(other) if sure else other)
            return settled(state, negation(opposite) if sure else opposite)
    return settled(state, Test((question, choice)))


def _given(outcome: Truth, passed: Test) -> Truth:
    """Return `outcome`, made True or False if it is settled by knowing that the test `passed` held."""
    if isinstance(outcome, Test) and passed.key in (outcome.key, negation(outcome).key):
        return passed.key == outcome.key
    return outcome


def none_test(state: State, value: Value) -> Truth:
    if type(value) is Const:
        return value.value is None
    if type(value) is Choice:
        return _either(state, value, none_test(state, value.then), none_test(state, value.otherwise), "none")
    if isinstance(value, _NEVER_NONE) or (type(value) is DeviceValue and value.part != "index"):
        return False
    if type(value) is Symbolic:
        return settled(state, Test(("none", value), guesses.names_device(value.name)))
    return Test(tick())


def compare(checker: Checker, operator: ast.cmpop, left: Value, right: Value) -> Truth:
    """Return the truth of a comparison between two values, neither of which is an array."""
    if isinstance(operator, (ast.NotEq, ast.IsNot)):
        return negate(_equal(checker, left, right))
    if isinstance(operator, (ast.Eq, ast.Is)):
        return _equal(checker, left, right)
    if isinstance(operator, (ast.In, ast.NotIn)):
        contained = _contains(checker.state, checker.state.present(right), checker.state.present(left))
        return contained if isinstance(operator, ast.In) else negate(contained)
    if _is_device(left) or (type(left) is Symbolic and guesses.names_device(left.name)):
        return _index_test(checker.state, operator, left, right)
    first, second = integer(left), integer(right)
    if first is not None and second is not None:
        ordered = {ast.Lt: first < second, ast.LtE: first <= second, ast.Gt: first > second}
        return ordered.get(type(operator), first >= second)
    return _symbolic(checker.state, type(operator).__name__, left, right)


def _index_test(state: State, operator: ast.cmpop, left: Value, right: Value) -> Truth:
    """Return the truth of an ordering on a device index, such as `index >= 0`.

    An index below zero stands for the CPU.
    """
    on_gpu = negate(on_cpu(state, place_of(left))) if _is_device(left) else settled(state, GPU_WANTED)
    if (type(operator), integer(right)) in ((ast.GtE, 0), (ast.Gt, -1)):
        return on_gpu
    return negate(on_gpu) if (type(operator), integer(right)) == (ast.Lt, 0) else Test(tick(), about_device=True)


def _symbolic(state: State, question: Hashable, left: Value, right: Value) -> Truth:
    keys = [side.value if type(side) is Const else side for side in (left, right)]
    if all(isinstance(side, (Symbolic, Const, Choice)) for side in (left, right)):
        return settled(state, Test((question, *keys)))
    return Test(tick())


def _is_device(value: Value) -> bool:
    return type(value) is DeviceValue or (type(value) is Const and value.place is not None)


def _equal(checker: Checker, left: Value, right: Value) -> Truth:
    if is_none(left) or is_none(right):
        return none_test(checker.state, right if is_none(left) else left)
    if type(left) is Const and type(right) is Const:
        return left.value == right.value
    if type(left) is External and type(right) is External and _are_different_classes(left.name, right.name):
        return False
    if type(left) is External and type(right) is External and left.name == right.name != "torch.Tensor":
        return True
    if (outcome := _equals_enum_member(checker, left, right)) is not None:
        return outcome
    if _is_device(left) or _is_device(right):
        return _same_device(checker.state, checker.state.present(left), checker.state.present(right))
    if type(right) is Const and isinstance(right.value, bool) and isinstance(left, (Test, Symbolic)):
        outcome = truth(checker, left, ast.Constant(None))
        return outcome if right.value else negate(outcome)
    if type(left) is Symbolic and guesses.names_device(left.name) and (ordinal := integer(right)) is not None:
        return settled(checker.state, uses_gpu(ordinal) if ordinal >= 0 else negation(GPU_WANTED))
    return _symbolic(checker.state, "equal", left, right)


def _equals_enum_member(checker: Checker, left: Value, right: Value) -> Truth | None:
    """Return the truth of comparing a caller's choice with a member of an enum of devices, or None for other values.

    Such an enum names no index, so it counts as a flag like `use_cuda`.
    """
    for member, tested in ((left, right), (right, left)):
        named, chosen = place_of(member), place_of(checker.state.present(tested))
        if type(member) is Const and named and named.how == "given" and chosen and chosen.device.is_free:
            checker.ctx.note_guess(None, "a member of an enum is taken to say only whether a GPU is in use")
            return settled(checker.state, negation(GPU_WANTED) if named.device == CPU else GPU_WANTED)
    return None


def _are_different_classes(one: str, other: str) -> bool:
    """Return whether two library names differ for certain, as in `type(x) is str` for a tensor."""
    return one != other and all(
        name.startswith("builtins.") or name in ("numpy.ndarray", "torch.Tensor") for name in (one, other)
    )


def _same_device(state: State, left: Value, right: Value) -> Truth:
    if integer(right) == -1:
        return on_cpu(state, place_of(left))
    one, other = place_of(left), place_of(right)
    for option, named in ((left, other), (right, one)):
        is_option = type(option) is Symbolic and guesses.names_device(option.name) and place_of(option) is None
        if is_option and named is not None and named.device == CPU:
            return on_cpu(state, named._replace(device=CHOSEN))
    for named, tested in ((other, one), (one, other)):
        if named is None or named.how != "literal":
            continue
        if named.device == CPU:
            return on_cpu(state, tested)
        if named.device.name == "cuda" and named.device.ordinal is None:
            # Only a device's type leaves its index open: `device == "cuda"` makes `.cuda()` the right move.
            by_type = any(type(side) is DeviceValue and side.part == "type" for side in (left, right))
            settles = by_type or (tested is not None and not tested.device.is_free)
            return negate(on_cpu(state, tested)) if settles else settled(state, GPU_WANTED)
    if one is None or other is None:
        return Test(tick(), about_device=True)
    if one.device == other.device == CPU:
        return True
    return Test(("same", frozenset((identity(one.device), identity(other.device)))), about_device=True)


def _contains(state: State, container: Value, item: Value) -> Truth:
    """Return the truth of `item in container`."""
    if type(container) is DeviceValue:
        return _same_device(state, container, item)
    if type(container) is Dict and (has_key := _has_key(container, item)) is not None:
        return has_key
    if type(container) is Seq and (has_item := _has_item(state, container, item)) is not None:
        return has_item
    return Test(tick()) if item is NUMBER else _symbolic(state, "in", item, container)


def _has_key(dictionary: Dict, key: Value) -> bool | None:
    """Return whether a dictionary has a key, or None if that is not known."""
    if type(key) is Const and key.value in dictionary.slots:
        return True
    are_literals = type(key) is Const and not any(isinstance(slot, tuple) for slot in dictionary.slots)
    if OPEN not in dictionary.slots and (are_literals or not dictionary.slots):
        return False
    return None


def _has_item(state: State, sequence: Seq, item: Value) -> Truth | None:
    """Return the truth of `item in sequence` for a device, a literal or an option among strings, and else None."""
    options = sequence.items.values
    if type(item) is DeviceValue:
        kinds = {place.device.kind for option in options if (place := place_of(option))}
        return negate(on_cpu(state, item.place)) if kinds == {"fixed"} else Test(tick(), about_device=True)
    if not sequence.items.exact:
        return None
    if type(item) is Const and all(type(option) is Const for option in options):
        return any(type(option) is Const and option.value == item.value for option in options)
    if type(item) is Symbolic and all(map(string, options)):
        return settled(state, Test(("among", item, frozenset(map(string, options)))))
    return None
