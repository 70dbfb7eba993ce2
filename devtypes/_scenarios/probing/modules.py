"""Finds the module classes that an imported file defines, and probes one."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from torch import nn

from devtypes._diagnostics.finding import Related
from devtypes._diagnostics.journal import Journal
from devtypes._rules import guesses
from devtypes._runtime import session
from devtypes._runtime.tracking import frames
from devtypes._scenarios.probing import controls, files, inputs, limits, values
from devtypes._scenarios.probing.inputs import Arguments, Input
from devtypes._scenarios.probing.operations import OperationCounter
from devtypes._scenarios.probing.requests import Request, Result
from devtypes._scenarios.probing.search import names, signatures
from devtypes._scenarios.probing.search.attempts import describe
from devtypes._scenarios.probing.search.call_sites import CallSites
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.finder import Finder, NotFound
from devtypes._scenarios.probing.trials import Sighting, SilentRecorder, Trial
from devtypes._scenarios.probing.values import CALL, INIT, Plan, Value
from devtypes._source.syntax import last_name

_LONGEST_CALL = 120
"""How many characters of a failed call's arguments are shown."""


@dataclass(frozen=True)
class ModuleClass:
    """A subclass of `nn.Module` that a probed file defines."""

    file: Path
    line: int
    name: str
    kind: type[nn.Module] | None
    """The class itself, or None if no name refers to it once its file is imported."""

    def result(self, failure: str = "") -> Result:
        """Return an empty result for this class, with the reason why it was not checked, if there is one."""
        return Result(self.file, self.line, self.name, failure)


def classes_in(file: Path, tree: ast.Module, module: ModuleType) -> Iterator[ModuleClass]:
    """Yield the module classes that a file defines, given its syntax tree and the module that importing it gave."""
    defined = list(files.classes_in(tree))
    for name, node in defined:
        found: object = module
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and issubclass(found, nn.Module) and found.__module__ == module.__name__:
            namesakes = [other_node for other_name, other_node in defined if other_name == name]
            if node is _definition(found, namesakes):
                yield ModuleClass(file, node.lineno, name, found)
                continue
        elif isinstance(found, type):
            continue
        if any(last_name(base) == "Module" for base in node.bases):
            yield ModuleClass(file, node.lineno, name, None)


def _definition(kind: type, nodes: list[ast.ClassDef]) -> ast.ClassDef:
    """Return the one of several class statements with one name that made this class."""
    lines = [member.__code__.co_firstlineno for member in vars(kind).values() if inspect.isfunction(member)]
    return next((node for node in nodes if lines and node.lineno <= lines[0] <= (node.end_lineno or 0)), nodes[-1])


def obstacle(module: ModuleClass) -> str | None:
    """Return why a class cannot be probed, or None if it can."""
    if module.kind is None:
        return "it is defined in a function or in a branch that did not run, or its name is given to something else"
    if inspect.isabstract(module.kind):
        return "it is abstract"
    return "it has no forward method" if signatures.call_method(module.kind) is None else None


def probe(
    module: ModuleClass, request: Request, call_sites: CallSites, counter: OperationCounter, journal: Journal
) -> Result:
    """Find arguments for a module, run it with them on a GPU, and return what ran. Findings go to the journal."""
    with guesses.disabled(request.disabled_guesses):
        return _Probe(module, request, call_sites, counter, journal).run()


class _Probe:
    """The probe of one module class."""

    def __init__(
        self, module: ModuleClass, request: Request, call_sites: CallSites, counter: OperationCounter, journal: Journal
    ) -> None:
        assert module.kind is not None
        self._module, self._request, self._counter, self._journal = module, request, counter, journal
        self._candidates = Candidates(module.kind, signatures.call_method(module.kind) or "", call_sites)
        self._result = module.result()
        self._failures: list[str] = []
        """Why each set of arguments that did not lead to a run on a GPU failed."""

    def run(self) -> Result:
        """Search for arguments, try each set that works, and return the result."""
        plans = self._find_plans()
        for plan in plans:
            self._try_plan(plan)
        if plans and not self._result.took_input:
            self._try_tensor_input(plans)
        if self._result.call:
            self._result.gaps += self._failures
        else:
            self._result.failure, self._result.gaps = self._failures[0], []
        return self._result

    def _find_plans(self) -> list[Plan]:
        """Return the sets of arguments that work on the CPU. Those from `--input` come before any search."""
        own_names = (self._module.name, self._candidates.kind.__name__)
        own = [given for given in self._request.inputs if given.name in own_names]
        general = [given for given in self._request.inputs if given.name is None]
        outcomes = [self._search(given) for given in own or general]
        successes = [outcome for outcome in outcomes if not isinstance(outcome, NotFound)]
        self._result.took_input = bool(successes)
        if not own:  # An input that names no class is only for those that take it.
            outcomes = [*successes] or [self._search(None)]
        plans: list[Plan] = []
        for outcome in outcomes:
            if isinstance(outcome, NotFound):
                self._failures.append(self._explain(outcome))
            else:
                plans += outcome
        return plans

    def _search(self, given: Input | None) -> list[Plan] | NotFound:
        """Search for arguments that work, keeping those that the user has given."""
        plan, fixed = dict[values.Path, Value](), list[values.Path]()
        for root, arguments in ((INIT, given.init), (CALL, given.call)) if given else ():
            if arguments is None:
                continue
            try:
                bound = _bind(root, arguments, [path for path in self._candidates.slots if path[:-1] == root])
            except TypeError as error:
                return NotFound({}, root == CALL, str(error))
            plan |= bound
            fixed += [root] if root == CALL else bound
        with session.recording(SilentRecorder()):
            return Finder(self._candidates, self._counter, controls.spare_gpu()).find(plan, fixed)

    def _try_plan(self, plan: Plan) -> None:
        """Run one set of arguments on a GPU, and add what that shows to the result and the journal."""
        trial, setup = controls.run_with_controls(self._candidates, plan)
        problems = _problems(trial)
        self._add_findings([*trial.seen.values(), *trial.possible])
        if not trial.calls and not trial.seen:
            self._failures.append(f"it runs on the CPU, but on a simulated GPU {next(iter(problems), 'not')}")
            return
        result = self._result
        result.call = result.call or inputs.spell(self._module.name, setup.plan)
        result.gaps += [problem for problem in problems if problem not in result.gaps]
        result.inside |= {(inspect.getfile(kind), kind.__qualname__) for kind in trial.classes_run if _has_file(kind)}

    def _try_tensor_input(self, plans: list[Plan]) -> None:
        """Try a tensor as the first input of a module that got none, since only the input's name spoke against it."""
        with session.recording(SilentRecorder()):
            plan = Finder(self._candidates, self._counter, controls.spare_gpu()).find_with_tensor_input(plans)
        if plan is not None:
            trial, _ = controls.run_with_controls(self._candidates, plan)
            doubts = (guesses.ARGUMENT_NAME,) if guesses.ARGUMENT_NAME.is_on else ()
            sightings = (*trial.seen.values(), *trial.possible)
            self._add_findings([replace(sighting, doubts=(*sighting.doubts, *doubts)) for sighting in sightings])

    def _add_findings(self, sightings: list[Sighting]) -> None:
        """Write the findings to the journal, each with the call that shows it."""
        for sighting in sightings:
            call = inputs.spell(self._module.name, sighting.plan)
            for finding in sighting.findings:
                if frames.is_users_file(finding.file):
                    reproducer = Related(finding.file, finding.line, f'"{call}" shows it {sighting.step}')
                    finding_with_call = replace(finding, related=(*finding.related, reproducer))
                    self._journal.add_finding(guesses.lowered(finding_with_call, sighting.doubts))
                elif not sighting.doubts:
                    self._result.gaps.append(f"a fault {sighting.step} leads to no line of yours: {finding.message}")

    def _explain(self, missed: NotFound) -> str:
        """Return why the search failed, with the arguments that got furthest."""
        reason = limits.too_large(self._request.limits) if missed.is_out_of_memory else missed.reason
        text = f"cannot {'call' if missed.is_built else 'build'} it: {reason}"
        if not missed.plan:
            return text
        tried = inputs.spell(self._module.name, missed.plan)
        if not missed.is_built:
            tried = tried.rpartition("):")[0] + ")"
        if len(tried) > _LONGEST_CALL:
            tried = tried[: _LONGEST_CALL - 3] + "..."
        return f'{text}; tried "{tried}"'


def _problems(trial: Trial) -> list[str]:
    """Return a sentence for each distinct error of a trial that is no device fault, with the first step to raise it."""
    first_steps: dict[str, str] = {}
    for step, raised in trial.errors.items():
        reason = "it runs out of memory" if limits.is_out_of_memory(raised.error) else describe(raised.error)
        first_steps.setdefault(f"{reason}; not reported, as {trial.reasons[step]}", step)
    return [f"it fails {step}: {reason}" for reason, step in first_steps.items()]


def _has_file(kind: type) -> bool:
    return getattr(inspect.getmodule(kind), "__file__", None) is not None


def _bind(root: values.Path, arguments: Arguments, slots: Sequence[values.Path]) -> dict[values.Path, Value]:
    """Return the plan that gives the arguments of `--input` to these parameters. Raise TypeError for too many."""
    plan = {(*root, name): value for name, value in arguments.named.items()}
    left = list(arguments.positional)
    for path in slots:
        if left and path[-1].startswith("*"):
            plan[path], left = values.Items(tuple(left), tuple), []
        elif left:
            plan[path] = left.pop(0)
    if left:
        raise TypeError(f"--input gives {len(arguments.positional)} arguments, and it takes {len(slots)}")
    for path, value in plan.items():
        if isinstance(value, values.Tensor) and value.dtype.startswith("int") and names.may_be_on_cpu(path[-1]):
            plan[path] = replace(value, fill=1)  # A length cannot be 0.
    return plan
