"""Finds the modules that an imported file defines, and probes one."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from torch import nn

from devtypes._diagnostics.finding import Related
from devtypes._diagnostics.journal import Journal
from devtypes._runtime import session
from devtypes._runtime.tracking import frames
from devtypes._scenarios.probing import controls, files, inputs, limits, values
from devtypes._scenarios.probing.inputs import Arguments, Input
from devtypes._scenarios.probing.operations import OperationCounter
from devtypes._scenarios.probing.requests import Request, Result
from devtypes._scenarios.probing.search import names, signatures
from devtypes._scenarios.probing.search.call_sites import CallSites
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.finder import Finder, NotFound
from devtypes._scenarios.probing.trials import Deaf
from devtypes._scenarios.probing.values import CALL, INIT, Plan, Value
from devtypes._source.syntax import last_name


@dataclass(frozen=True)
class ModuleClass:
    file: Path
    line: int
    name: str
    kind: type[nn.Module] | None
    """None for a class that has no name once its file is imported."""

    def result(self, failure: str = "") -> Result:
        return Result(self.file, self.line, self.name, failure)


def classes_in(file: Path, tree: ast.Module, module: ModuleType) -> Iterator[ModuleClass]:
    for name, node in (defined := list(files.classes_in(tree))):
        found: object = module
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and issubclass(found, nn.Module) and found.__module__ == module.__name__:
            if node is _definition(found, [each for other, each in defined if other == name]):
                yield ModuleClass(file, node.lineno, name, found)
                continue
        elif isinstance(found, type):
            continue
        if any(last_name(base) == "Module" for base in node.bases):
            yield ModuleClass(file, node.lineno, name, None)


def _definition(kind: type, nodes: list[ast.ClassDef]) -> ast.ClassDef:
    """Of several with one name, that which has run last."""
    lines = [each.__code__.co_firstlineno for each in vars(kind).values() if inspect.isfunction(each)]
    return next((each for each in nodes if lines and each.lineno <= lines[0] <= (each.end_lineno or 0)), nodes[-1])


def obstacle(subject: ModuleClass) -> str | None:
    """Why it is no use trying."""
    if subject.kind is None:
        return "it is defined in a function or in a branch that did not run, or its name is given to something else"
    if inspect.isabstract(subject.kind):
        return "it is abstract"
    return "it has no forward method" if signatures.call_method(subject.kind) is None else None


def probe(
    subject: ModuleClass, request: Request, call_sites: CallSites, counter: OperationCounter, journal: Journal
) -> Result:
    assert subject.kind is not None
    candidates = Candidates(subject.kind, signatures.call_method(subject.kind) or "", call_sites)
    own = [each for each in request.inputs if each.name in (subject.name, subject.kind.__name__)]
    found = [_find(candidates, counter, each) for each in own or [e for e in request.inputs if e.name is None]]
    result = subject.result()
    result.took_input = any(not isinstance(each, NotFound) for each in found)
    if not own:
        found = [each for each in found if not isinstance(each, NotFound)] or [_find(candidates, counter, None)]
    failures = [_reason(subject, each, request) for each in found if isinstance(each, NotFound)]
    for plan in (plan for each in found if not isinstance(each, NotFound) for plan in each):
        trial, setup = controls.judge(candidates, plan)
        call = inputs.spell(subject.name, setup.plan)
        problems = {reason: f"it fails {step}: {reason}" for step, reason in reversed(trial.errors.items())}
        if not trial.calls and not trial.findings:
            failures.append(f"it runs on the CPU, but on a simulated GPU {next(reversed(problems.values()), 'not')}")
            continue
        result.call = result.call or call
        result.gaps += [each for each in reversed(problems.values()) if each not in result.gaps]
        result.inside |= {(inspect.getfile(each), each.__qualname__) for each in trial.inside if _has_file(each)}
        for cause, findings in trial.findings.items():
            for each in findings:
                if frames.is_users_file(each.file):
                    witness = Related(each.file, each.line, f'"{call}" shows it {trial.steps[cause]}')
                    journal.add_finding(replace(each, related=(*each.related, witness)))
                else:
                    result.gaps.append(f"a fault {trial.steps[cause]} leads to no line of yours: {each.message}")
    result.failure, result.gaps = ("", result.gaps + failures) if result.call else (failures[0], [])
    return result


def _has_file(kind: type) -> bool:
    return getattr(inspect.getmodule(kind), "__file__", None) is not None


def _find(candidates: Candidates, counter: OperationCounter, given: Input | None) -> list[Plan] | NotFound:
    plan, fixed = dict[values.Path, Value](), list[values.Path]()
    for root, arguments in ((INIT, given.init), (CALL, given.call)) if given else ():
        if arguments is not None:
            try:
                bound = _bound(root, arguments, [each for each in candidates.slots if each[:-1] == root])
            except TypeError as error:
                return NotFound({}, root == CALL, str(error))
            plan |= bound
            fixed += [root] if root == CALL else bound
    with session.recording(Deaf()):
        return Finder(candidates, counter, controls.spare_gpu()).find(plan, fixed)


def _bound(root: values.Path, arguments: Arguments, slots: Sequence[values.Path]) -> dict[values.Path, Value]:
    plan, left = {(*root, name): each for name, each in arguments.named.items()}, list(arguments.positional)
    for path in slots:
        if left and path[-1].startswith("*"):
            plan[path], left = values.Items(tuple(left), tuple), []
        elif left:
            plan[path] = left.pop(0)
    if left:
        raise TypeError(f"--input gives {len(arguments.positional)} arguments, and it takes {len(slots)}")
    for path, each in plan.items():
        if isinstance(each, values.Tensor) and each.dtype.startswith("int") and names.may_be_on_host(path[-1]):
            plan[path] = replace(each, fill=1)  # A length cannot be 0.
    return plan


def _reason(subject: ModuleClass, missed: NotFound, request: Request) -> str:
    reason = limits.too_large(request.limits) if missed.is_out_of_memory else missed.reason
    tried = inputs.spell(subject.name, missed.plan)
    tried = tried if missed.is_built else tried.rpartition("):")[0] + ")"
    tried = tried if len(tried) <= 120 else tried[:117] + "..."
    return f"cannot {'call' if missed.is_built else 'build'} it: {reason}" + f'; tried "{tried}"' * bool(missed.plan)
