"""Whether code that would fail on a GPU shows that it is not meant to run there, or not in that way."""

import ast

from devtypes._core import codes
from devtypes._source.syntax import last_name
from devtypes._static.checks.checker import Checker
from devtypes._static.checks.evidence import Candidate
from devtypes._static.domain.devices import CPU, CUDA
from devtypes._static.domain.values import Function, Place
from devtypes._static.source import heuristics
from devtypes._static.source.index import Source

_HABIT = 3
"""How often a file converts with a bare `.numpy()` before that is its way, and no slip."""


def is_assumed(place: Place) -> bool:
    """Whether a device is only supposed to be anyone's choice, with no `device` argument to show for it."""
    return place.device.kind == "own" or (place.root is not None and not heuristics.names_device(place.root.arg))


def is_meant_as_it_is(checker: Checker, candidate: Candidate) -> bool:
    """`candidate` has at least one place, and its last is the one that can be a GPU."""
    source = checker.ctx.source
    if _is_overruled_by_calls(checker, candidate) or _asks_for_no_gpu(source, candidate.places[-1]):
        return True
    if len(candidate.places) < 2:
        return candidate.code == codes.HOST_ONLY.name and _fetches_other_tensors(candidate)
    fault, home = candidate.places
    if fault.loader is not None and heuristics.is_test(source.path):
        return True  # a test's dataset is small enough to be kept on the GPU
    if _are_one_gpu(candidate, fault, home) or _is_a_setting(source, fault):
        return True
    return _is_a_librarys_affair(source, candidate, fault, home) or _expects_the_host(checker, candidate, fault, home)


def _fetches_other_tensors(candidate: Candidate) -> bool:
    """A function that calls `.cpu()` where it must, or never needs to, knows which arguments are on the host."""
    entry, place = candidate.entry, candidate.places[0]
    if entry is None or place.root is None or place.how != "parameter" or heuristics.names_forward(entry.name):
        return False
    source = entry.scope.source
    if any(last_name(call.func) == "cpu" for call in source.calls_in(entry.node)):
        return True
    return last_name(getattr(candidate.site.node, "func", None)) == "numpy" and source.unfetched_conversions >= _HABIT


def _are_one_gpu(candidate: Candidate, fault: Place, home: Place) -> bool:
    """Whether two ways of naming a GPU are meant for the same one."""
    if fault.stuck is not None or fault.device.kind not in ("auto", "fixed"):
        return False
    if fault.device.kind == "fixed":
        if home.root is None and home.named_at is not None and home.named_at == fault.named_at:
            return True  # one variable names both
        # Code that is told its GPU's number has had that GPU made the current one, if only in another file.
        is_numbered = last_name(getattr(home.site.node, "func", None)) == "cuda" and home.named_at is None
        return fault.device == CUDA and is_numbered and candidate.assumed
    if home.device.kind == "chosen":
        return home.root is None and home.named_at is not None  # the same literal GPU, behind a flag
    is_method = candidate.entry is not None and candidate.entry.owner is not None
    return home.device.kind == "caller" and is_method  # an object with a device of its own is given data there


def _is_a_setting(source: Source, fault: Place) -> bool:
    """A device variable that another file sets to the CPU is there to be set to something else."""
    named = fault.named_at
    if fault.device != CPU or named is None or named.source is source:
        return False
    statement = next(
        (node for node in reversed(named.source.ancestors(named.node)) if isinstance(node, ast.stmt)), None
    )
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    return any(heuristics.names_device(last_name(target)) for target in targets)


def _is_a_librarys_affair(source: Source, candidate: Candidate, fault: Place, home: Place) -> bool:
    """Code that picks a GPU by itself, for a caller who names none, also moves what it is given, if out of sight."""
    if fault.device.kind == "auto" and _is_picked_elsewhere(source, fault):
        return True
    if fault.device.kind == "fixed" and home.device.kind == "auto" and fault.site.source is not source:
        return True  # the two differ only where there is no GPU, and there nobody asks the library for one
    return _is_picked_elsewhere(source, home) and (candidate.path[-1].source is not source or fault.device != CPU)


def _is_picked_elsewhere(source: Source, place: Place) -> bool:
    is_named_here = any(site is not None and site.source is source for site in (place.site, place.named_at))
    return place.device.kind in ("auto", "chosen") and place.root is None and not is_named_here


def _is_overruled_by_calls(checker: Checker, candidate: Candidate) -> bool:
    """Whether the file's own calls show that the entry point never runs as it did with made-up arguments."""
    calls, entry, fault = checker.evidence.calls, candidate.entry, candidate.places[0]
    if any(place.root is not None and calls.keep_on_cpu(place.root) for place in candidate.places):
        return True
    if entry is None:
        return False
    if fault.how == "layer" and fault.stuck is None and candidate.assumed and candidate.code == codes.UNREGISTERED.name:
        return fault.site.node in checker.evidence.built_early
    return (
        (candidate.repeated and calls.reach(entry.node))
        or (fault.is_default and calls.set_a_default_for(entry.node))
        or (candidate.assumed and calls.keep_on_host(entry.node))
    )


def _asks_for_no_gpu(source: Source, home: Place) -> bool:
    """A test, or a file that knows of no device, leaves the device of the code that it uses to its default."""
    if not home.device.is_free:
        return False
    is_test = heuristics.is_test(source.path)
    if home.site.source is not source and home.root is None and home.device.kind == "chosen":
        return is_test or not source.knows_of_devices
    if home.device.kind == "caller" and is_assumed(home) and not source.knows_of_devices:
        return is_test or any(map(heuristics.names_backward, source.names))  # it trains on the CPU alone
    return is_test and is_assumed(home)  # its arguments are fixtures, and it moves its own modules


def _expects_the_host(checker: Checker, candidate: Candidate, fault: Place, home: Place) -> bool:
    """Whether the code treats as a CPU tensor the parameter that was supposed to be on a GPU."""
    entry = candidate.entry
    if fault.device != CPU or entry is None or home.root is None or not is_assumed(home):
        return False
    is_modules_input = home.device.kind != "caller" and home.root in ast.walk(entry.node.args)
    if candidate.code == codes.HARDCODED.name and candidate.assumed and not is_modules_input:
        return True  # an object that names the CPU may well keep a part of itself there
    if home.device.kind != "caller":
        return False
    if fault.how == "move" and last_name(getattr(fault.site.node, "func", None)) == "cpu":
        return fault.previous is None or fault.previous.root is not home.root  # it was fetched to meet the parameter
    if fault.how == "layer" and (candidate.constructing or heuristics.names_builder(entry.name)):
        return True  # the parameter is a sample, by which the module is sized
    return home.root in checker.evidence.sent_on or _may_be_left_out(entry, home.root)


def _may_be_left_out(entry: Function, parameter: ast.arg) -> bool:
    """An optional argument stands in for something that the function would make, and is kept where that would be."""
    spec = entry.node.args
    return parameter in spec.args[len(spec.args) - len(spec.defaults) :]
