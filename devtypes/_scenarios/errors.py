"""Decides whether an exception that only the simulated GPU raises is the project's fault.

The caller has seen the same use pass on the CPU. What is left is to rule out the other causes: the test, a deliberate
refusal, and everything in which this machine is not a GPU machine.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import FrameType, ModuleType

import torch

from devtypes._core.errors import DevtypesError
from devtypes._diagnostics.finding import Finding
from devtypes._rules.diagnoses import RaisedOnGpu
from devtypes._rules.findings import finding_for
from devtypes._runtime.tracking import frames
from devtypes._scenarios.runner import CallError
from devtypes._source import imports, instructions
from devtypes._source.sites import Site

_LONGEST_MESSAGE = 120
_OF_THE_MACHINE = (DevtypesError, ImportError, OSError, MemoryError, RecursionError, Warning)
"""Errors that tell of what is installed or allowed here. The simulator's frames also make the stack deeper."""
_ACCELERATOR_MODULES = tuple(
    f"torch.{name}."
    for name in "cuda mps accelerator backends version distributed ops library utils.cpp_extension".split()  # noqa: SIM905
)
_CPU_BUILD = re.compile(
    r"not implemented for|Could not run|not compiled|not linked|NVIDIA|cudnn|cublas|\bCUDA\b|\bCPU\b|allocate memory",
    re.I,
)
"""What torch says when its CPU kernels, which do the simulator's arithmetic, cannot stand in for a GPU's."""
_ABOUT_DEVICES = re.compile(r"cuda|gpu|cpu|mps|device", re.I)
_PASSED_THROUGH = ("function", "original")
"""The names by which the simulator calls the torch function that the program asked for."""


@dataclass(frozen=True)
class Verdict:
    """What an exception on the GPU means: either a finding, or the reason why the project is not blamed."""

    finding: Finding | None = None
    doubt: str = ""


def describe(error: BaseException) -> str:
    """Return an exception's type and the start of its message."""
    first_line = str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def examine(raised: CallError, device: torch.device, is_projects: Callable[[str], bool]) -> Verdict:
    """Return a finding at the innermost project line that an exception passed, or why it may have another cause.

    `is_projects` takes the name of a file.
    """
    error = raised.error
    if raised.follows_fault:
        return Verdict(doubt="a device fault came first")
    steps = list(_steps(error))
    own = [number for number, (frame, _) in enumerate(steps) if is_projects(frame.f_code.co_filename)]
    if not own:
        return Verdict(doubt="the project's code did not raise it")
    frame, sites = steps[own[-1]][0], [steps[number][1]() for number in own]
    doubt = (
        _doubt_from_type(error)
        or _doubt_from_callee(error, steps[own[-1] + 1 :])
        or _doubt_from_line(error, frame, sites[-1])
        or _doubt_from_intent(sites)
    )
    if doubt:
        return Verdict(doubt=doubt)
    details = {"error_type": type(error).__name__, "error_message": str(error), "device": str(device)}
    return Verdict(finding_for(RaisedOnGpu(site=sites[-1], **details), "seen"))


_Step = tuple[FrameType, Callable[[], Site]]


def _steps(error: BaseException) -> Iterator[_Step]:
    """Yield each frame of a traceback, outermost first, with a function that finds its line's syntax."""
    trace = error.__traceback__
    while trace is not None:
        instruction = trace.tb_frame.f_code, trace.tb_lasti
        yield trace.tb_frame, partial(instructions.site_at, instruction)
        trace = trace.tb_next


def _doubt_from_type(error: BaseException) -> str:
    """Return why the type of an exception, or of one in its chain, clears the project of blame, or else ""."""
    if not isinstance(error, Exception):
        return "the code stopped on purpose"
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if isinstance(cause, _OF_THE_MACHINE):
            return "it may come from this machine or from the simulation"
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return ""


def _doubt_from_callee(error: BaseException, beyond: list[_Step]) -> str:
    """Return why the code that the project called, where the exception began, clears the project, or else ""."""
    for frame, _ in beyond:
        module = f"{frame.f_globals.get('__name__')}."
        package = module.partition(".")[0]
        if frames.is_ours(frame):
            continue
        if frames.owner_of(frame) is frames.Owner.USER:
            return "code that was passed to the project raised it"
        if module.startswith(_ACCELERATOR_MODULES) or re.match(r"torch\._(dynamo|inductor)", module):
            return "the simulation does not cover this part of torch"
        if package not in ("torch", "numpy", *sys.stdlib_module_names):
            return f"{package} raised it, and may need a real GPU"
    if beyond and frames.is_ours(beyond[-1][0]) and beyond[-1][1]().callee not in _PASSED_THROUGH:
        return "the simulation raised it"
    if beyond and _CPU_BUILD.search(str(error)) and isinstance(error, RuntimeError | AssertionError):
        return "the simulation does not cover this operation"
    return ""


def _doubt_from_line(error: BaseException, frame: FrameType, site: Site) -> str:
    """Return why the failing line needs a GPU build of torch or a package that is missing here, or else ""."""
    attributes = [node for node in ast.walk(site.statement or site.node) if isinstance(node, ast.Attribute)]
    names = [f"{imports.meaning(site.source, node)}." for node in attributes]
    if any(name.startswith((*_ACCELERATOR_MODULES, "torch._")) for name in names) and not isinstance(error, KeyError):
        return "the simulation does not cover this part of torch"
    if isinstance(error, AttributeError) and _is_simulated(error.obj):
        return "the simulation does not cover this attribute"
    if isinstance(error, TypeError) and "<locals>" in str(error):  # The signature of one of the simulator's functions.
        return "the simulation does not cover these arguments"
    is_missing = isinstance(error, NameError | AttributeError) or "'NoneType'" in str(error)
    if is_missing and _uses_optional_import(frame, site):
        return "it may need a package that this machine lacks"
    return ""


def _is_simulated(value: object) -> bool:
    """Return whether an object is a part of torch that differs between builds, or the simulator's stand-in for one."""
    if isinstance(value, ModuleType):
        return f"{value.__name__}.".startswith((*_ACCELERATOR_MODULES, "torch._"))
    kind = value if isinstance(value, type) else type(value)
    is_handle = issubclass(kind, torch.Stream | torch.Event)
    return is_handle or any(
        f"{base.__module__}.".startswith(("devtypes.", *_ACCELERATOR_MODULES)) for base in kind.__mro__
    )


def _uses_optional_import(frame: FrameType, site: Site) -> bool:
    """Return whether a line reads a name that is imported under a condition, or that an import has left None."""
    read = {node.id for node in ast.walk(site.statement or site.node) if isinstance(node, ast.Name)}
    for node in site.source.nodes[ast.Import] + site.source.nodes[ast.ImportFrom]:
        is_conditional = any(isinstance(around, ast.Try | ast.If) for around in site.source.ancestors(node))
        for name in read & {alias.asname or alias.name.partition(".")[0] for alias in node.names}:
            if is_conditional or frame.f_globals.get(name, name) is None:
                return True
    return False


def _doubt_from_intent(sites: list[Site]) -> str:
    """Return a reason not to report a `raise` or `assert` that refuses a device on purpose, or else "".

    The condition about the device may also be in a caller's branch.
    """
    if not isinstance(sites[-1].statement, ast.Raise | ast.Assert):
        return ""
    for site in sites:
        branches = [node for node in site.nesting() if isinstance(node, ast.If | ast.IfExp | ast.Match)]
        conditions = [node.subject if isinstance(node, ast.Match) else node.test for node in branches]
        if site is sites[-1]:  # An earlier `return` may have let the CPU leave.
            earlier = ast.walk(site.function) if site.function else ()
            conditions += [node.test for node in earlier if isinstance(node, ast.If) and node.lineno < site.line]
        parts = [*conditions, *([site.statement] if site is sites[-1] and site.statement else [])]
        if any(_ABOUT_DEVICES.search(ast.unparse(part)) for part in parts):
            return "the project refuses this device on purpose"
    return ""
