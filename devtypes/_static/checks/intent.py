"""Finds the signs that code which would fail on a GPU is not meant to run there.

Each is a guess, which lowers the finding to `possible`.
"""

import ast
from collections.abc import Iterator

from devtypes._core import codes
from devtypes._rules import guesses
from devtypes._rules.diagnoses import GpuIndexOfTensor, NeedsCpu
from devtypes._rules.guesses import Guess
from devtypes._source import imports
from devtypes._source.syntax import callee_name, last_name
from devtypes._static.checks import confidence
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.domain.devices import CPU, CUDA
from devtypes._static.domain.queries import place_of
from devtypes._static.domain.values import Function, Place, Symbolic
from devtypes._static.source import api_names
from devtypes._static.source.index import Source

_HABIT = 3
"""How often a file must call `.numpy()` with no `.cpu()` for that to be its habit, and no slip."""


def is_assumed(place: Place) -> bool:
    """Return whether a tensor's device is merely assumed to be the caller's choice, with no `device` argument."""
    return place.device.kind == "own" or (place.root is not None and not guesses.names_device(place.root.arg))


def reasons_to_doubt(checker: Checker, candidate: Candidate) -> tuple[Guess, ...]:
    """Return the enabled guesses which suggest that a suspected bug's code is right as it is."""
    return tuple(guess for guess in _reasons(checker, candidate) if guess.is_on) if candidate.places else ()


def _reasons(checker: Checker, candidate: Candidate) -> Iterator[Guess]:
    """Yield each guess which suggests that a suspected bug's code is right as it is.

    The last of `candidate.places` is the device that can be a GPU.
    """
    source = checker.ctx.source
    if _is_only_called_on_cpu(checker, candidate):
        yield guesses.CALLED_ON_CPU
    if _asks_for_no_gpu(source, candidate.places[-1]):
        yield guesses.CPU_ONLY_FILE
    if _is_in_branch_for_special_tensors(candidate):
        yield guesses.SPECIAL_TENSOR
    if candidate.forked and guesses.is_test(source.path):
        yield guesses.TEST_TAKES_OTHER_BRANCH
    if _is_in_trial_of_module(checker, candidate):
        yield guesses.SELF_TRIAL
    if _is_in_data_object(checker, candidate):
        yield guesses.DATA_OBJECT
    if len(candidate.places) < 2:
        if candidate.code == codes.HOST_ONLY.name and _knows_which_arguments_are_on_cpu(candidate):
            yield guesses.CPU_ARGUMENT
        if _converts_in_branch_for_arrays(candidate):
            yield guesses.TENSOR_OR_ARRAY
        return
    wrong, reference = candidate.places
    if wrong.loader is not None and guesses.is_test(source.path):
        yield guesses.TEST_DATA_ON_GPU
    if _is_empty_placeholder(wrong):
        yield guesses.EMPTY_PLACEHOLDER
    if _indexes_stored_table(candidate, wrong):
        yield guesses.CPU_INDEX
    if wrong.device == CPU and is_assumed(reference) and _quantizes(candidate):
        yield guesses.QUANTIZED_ON_CPU
    if _name_the_same_gpu(candidate, wrong, reference) or _is_only_given_default_gpu(checker, wrong, reference):
        yield guesses.SAME_GPU
    if _is_setting_of_another_file(source, wrong):
        yield guesses.DEVICE_SETTING
    if _device_is_chosen_in_another_file(source, candidate, wrong, reference):
        yield guesses.LIBRARY_MOVES
    if _treats_parameter_as_cpu_tensor(checker, candidate, wrong, reference):
        yield guesses.CPU_ARGUMENT


def _is_in_branch_for_special_tensors(candidate: Candidate) -> bool:
    """Return whether the failure needs a tensor to pass a test of its kind, which an ordinary one may never pass."""
    origins = {place.site for place in candidate.places}
    for value in candidate.tested:
        if (place := place_of(value)) is not None and place.site in origins:
            return True
    if not isinstance(candidate.diagnosis, GpuIndexOfTensor):
        return False
    # The move only fails for a CPU tensor, and the branch has asked something of that very tensor.
    tensor = ast.dump(candidate.diagnosis.tensor)
    tests = (node.test for node in candidate.site.ancestors() if isinstance(node, (ast.If, ast.IfExp)))
    read = (part for test in tests for part in ast.walk(test) if isinstance(part, ast.Attribute))
    return any(part.attr == "dtype" and ast.dump(part.value) == tensor for part in read)


def _is_in_trial_of_module(checker: Checker, candidate: Candidate) -> bool:
    """Return whether a candidate is in a module's method that makes a tensor, and takes, gives and trains none."""
    entry = candidate.entry
    if entry is None or candidate.places[-1].device.kind != "own" or entry.node not in checker.evidence.without_tensors:
        return False
    is_left_behind = any(place.left_behind is not None for place in candidate.places)
    if is_left_behind or api_names.is_forward(entry.name) or confidence.handles_devices(entry):
        return False
    if any(type(node) is ast.Attribute and type(node.ctx) is ast.Store for node in ast.walk(entry.node)):
        return False  # What it makes may be the module's new state.
    called = [callee_name(call) for call in entry.scope.source.calls_in(entry.node)]
    return any(map(api_names.is_factory, called)) and not any(map(api_names.is_backward, called))


def _is_in_data_object(checker: Checker, candidate: Candidate) -> bool:
    """Return whether the assumed GPU tensor is an attribute of an argument, in a function that handles no device."""
    entry, place = candidate.entry, candidate.places[-1]
    if (
        entry is None
        or place.root is None
        or any(other.device.kind not in ("cpu", "caller") for other in candidate.places)
    ):
        return False
    holder = checker.evidence.made_up.get(place.root)
    return type(holder) is Symbolic and holder.holds_tensor_fields and not confidence.handles_devices(entry)


def _indexes_stored_table(candidate: Candidate, wrong: Place) -> bool:
    """Return whether an argument that is assumed to be on a GPU only fails as an index into a stored CPU tensor."""
    failure = candidate.path[-1].node
    if wrong.device != CPU or wrong.left_behind is None or not isinstance(failure, ast.Subscript):
        return False
    return last_name(failure.value) == wrong.left_behind.name and confidence.assumes_gpu_argument(candidate)


def _converts_in_branch_for_arrays(candidate: Candidate) -> bool:
    """Return whether NumPy gets a value in a branch of a function that tells tensors from other values."""
    failure = candidate.path[-1]
    if not isinstance(candidate.diagnosis, NeedsCpu) or candidate.diagnosis.consumer != "NumPy" or not failure.function:
        return False
    tests = [call for call in failure.source.calls_in(failure.function) if _asks_for_tensor(call)]
    branches = [node for node in failure.nesting() if isinstance(node, (ast.If, ast.IfExp))]
    is_told_directly = any(branch.test in tests for branch in branches)
    return bool(tests and branches) and not is_told_directly


def _asks_for_tensor(call: ast.Call) -> bool:
    name = callee_name(call)
    return name == "is_tensor" or (name == "isinstance" and "Tensor" in map(last_name, call.args))


def _quantizes(candidate: Candidate) -> bool:
    """Return whether the function in which a candidate fails calls one of torch's operators for quantized tensors."""
    failure = candidate.path[-1]
    calls = failure.source.calls_in(failure.function) if failure.function is not None else []
    return any(api_names.is_quantizing(imports.meaning(failure.source, call.func)) for call in calls)


def _is_only_given_default_gpu(checker: Checker, wrong: Place, reference: Place) -> bool:
    """Return whether a `device` parameter meets the default GPU, and that is all that the file passes for it."""
    if wrong.device.kind != "auto" or reference.root is None or is_assumed(reference):
        return False
    return checker.evidence.calls.origins_of(reference.root) == {wrong.device}


def _knows_which_arguments_are_on_cpu(candidate: Candidate) -> bool:
    """Return whether a function seems to expect a CPU argument, since it calls `.cpu()` only on other tensors.

    So does one whose file habitually calls `.numpy()` with no `.cpu()`.
    """
    entry, place = candidate.entry, candidate.places[0]
    if entry is None or place.root is None or place.how != "parameter":
        return False
    has_habit = callee_name(candidate.site.node) == "numpy" and entry.scope.source.unfetched_conversions >= _HABIT
    if api_names.is_forward(entry.name):
        # The input of a layer has a gradient in training, so a module that does not detach it only prepares data.
        return has_habit and all(last_name(node) != "detach" for node in ast.walk(candidate.site.node))
    if any(type(value) is Symbolic and value.depth > 1 for value in candidate.doubts):
        return True  # Whatever moves an argument need not reach the attributes of its attributes.
    return has_habit or any(last_name(call.func) == "cpu" for call in entry.scope.source.calls_in(entry.node))


def _is_empty_placeholder(wrong: Place) -> bool:
    """Return whether a tensor has no elements, and is one side of a conditional expression."""
    call = wrong.site.call
    if call is None or not api_names.is_factory(callee_name(call)) or not isinstance(wrong.site.parent, ast.IfExp):
        return False
    sizes = [size for argument in call.args for size in getattr(argument, "elts", [argument])]
    if api_names.takes_data(callee_name(call)):
        return not sizes
    return any(type(size) is ast.Constant and size.value == 0 for size in sizes[:1])


def _name_the_same_gpu(candidate: Candidate, wrong: Place, reference: Place) -> bool:
    """Return whether two ways of naming a GPU are meant for the same one."""
    if wrong.left_behind is not None or wrong.device.kind not in ("auto", "fixed"):
        return False
    if wrong.device.kind == "fixed":
        if reference.root is None and reference.named_at is not None and reference.named_at == wrong.named_at:
            return True  # One variable names both.
        # Code that is told its GPU's number has had that GPU made the current one, if only in another file.
        is_numbered = callee_name(reference.site.node) == "cuda" and reference.named_at is None
        return wrong.device == CUDA and is_numbered and candidate.assumed
    if reference.device.kind == "chosen":
        return reference.root is None and reference.named_at is not None  # It is the same literal GPU, behind a flag.
    is_method = candidate.entry is not None and candidate.entry.owner is not None
    return reference.device.kind == "caller" and is_method  # An object with a device of its own is given data there.


def _is_setting_of_another_file(source: Source, wrong: Place) -> bool:
    """Return whether the CPU comes from a device variable in another file, which is there to be changed."""
    named = wrong.named_at
    if wrong.device != CPU or named is None or named.source is source:
        return False
    statement = next((node for node in named.ancestors() if isinstance(node, ast.stmt)), None)
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    return any(guesses.names_device(last_name(target)) for target in targets)


def _device_is_chosen_in_another_file(source: Source, candidate: Candidate, wrong: Place, reference: Place) -> bool:
    """Return whether another file picks the GPU by itself. Such code also moves what it is given, if out of sight."""
    if wrong.device.kind == "auto" and _is_picked_elsewhere(source, wrong):
        return True
    if wrong.device.kind == "fixed" and reference.device.kind == "auto" and wrong.site.source is not source:
        return True  # The two differ only where there is no GPU, and there nobody asks the library for one.
    fails_elsewhere = bool(candidate.path) and candidate.path[-1].source is not source
    return _is_picked_elsewhere(source, reference) and (fails_elsewhere or wrong.device != CPU)


def _is_picked_elsewhere(source: Source, place: Place) -> bool:
    is_named_here = any(site is not None and site.source is source for site in (place.site, place.named_at))
    return place.device.kind in ("auto", "chosen") and place.root is None and not is_named_here


def _is_only_called_on_cpu(checker: Checker, candidate: Candidate) -> bool:
    """Return whether the file's own calls show that a function never gets the GPU arguments that a bug assumes."""
    calls, entry, wrong = checker.evidence.calls, candidate.entry, candidate.places[0]
    if any(place.root is not None and calls.keep_on_cpu(place.root) for place in candidate.places):
        return True
    if entry is None:
        return False
    if (
        wrong.how == "layer"
        and wrong.left_behind is None
        and candidate.assumed
        and candidate.code == codes.UNREGISTERED.name
    ):
        return wrong.site.node in checker.evidence.built_early
    return (
        (candidate.repeated and calls.reach(entry.node))
        or (wrong.is_default and calls.set_a_default_for(entry.node))
        or (candidate.assumed and calls.keep_on_host(entry.node))
    )


def _asks_for_no_gpu(source: Source, reference: Place) -> bool:
    """Return whether the file is a test or knows of no device, and so leaves the code that it uses on the CPU."""
    if not reference.device.is_free:
        return False
    is_test = guesses.is_test(source.path)
    if reference.site.source is not source and reference.root is None and reference.device.kind == "chosen":
        return is_test or not source.knows_of_devices
    if reference.device.kind == "caller" and is_assumed(reference) and not source.knows_of_devices:
        return is_test or any(map(api_names.is_backward, source.names))  # It trains on the CPU alone.
    return is_test and is_assumed(reference)  # Its arguments are fixtures, and it moves its own modules.


def _treats_parameter_as_cpu_tensor(checker: Checker, candidate: Candidate, wrong: Place, reference: Place) -> bool:
    """Return whether the code treats as a CPU tensor the parameter that the analysis supposed to be on a GPU."""
    entry, parameter = candidate.entry, reference.root
    if wrong.device != CPU or entry is None or parameter is None or not is_assumed(reference):
        return False
    is_module_input = reference.device.kind != "caller" and parameter in ast.walk(entry.node.args)
    if candidate.code == codes.HARDCODED.name and candidate.assumed and not is_module_input:
        return True  # An object that names the CPU may well keep a part of itself there.
    if reference.device.kind != "caller":
        return parameter in checker.evidence.sent_on and not api_names.is_forward(entry.name)
    if wrong.how == "move" and callee_name(wrong.site.node) == "cpu":
        return wrong.previous is None or wrong.previous.root is not parameter  # It was fetched to meet the parameter.
    if wrong.how == "layer" and (candidate.constructing or guesses.names_builder(entry.name)):
        return True  # The parameter is a sample, by which the module is sized.
    return parameter in checker.evidence.sent_on or _is_optional(entry, parameter)


def _is_optional(entry: Function, parameter: ast.arg) -> bool:
    """Return whether a parameter has a default. Its argument then belongs where the function's own value would."""
    spec = entry.node.args
    return parameter in spec.args[len(spec.args) - len(spec.defaults) :]
