"""Probes one module or function: finds arguments that work on the CPU, and runs them on a GPU in each scenario."""

import inspect
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path as FilePath

from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._diagnostics.journal import Journal
from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime import session
from devtypes._runtime.tracking import frames
from devtypes._scenarios.probing import controls, doubts, inputs, limits, reproducer, trials, values
from devtypes._scenarios.probing.examples import store
from devtypes._scenarios.probing.examples.supplied import SupplierError
from devtypes._scenarios.probing.inputs import Arguments, Input
from devtypes._scenarios.probing.operations import OperationCounter
from devtypes._scenarios.probing.reading.callees import Callee, is_module
from devtypes._scenarios.probing.requests import Request, Result
from devtypes._scenarios.probing.rounds import Task
from devtypes._scenarios.probing.search import making, names, offers, order
from devtypes._scenarios.probing.search.attempts import describe
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.finder import Finder, NotFound
from devtypes._scenarios.probing.search.knowledge import Knowledge
from devtypes._scenarios.probing.trials import Setup, Sighting, SilentRecorder, Trial
from devtypes._scenarios.probing.values import CALL, INIT, Path, Plan, Value
from devtypes._scenarios.scenario import Scenario
from devtypes._scenarios.ways import default_device, table
from devtypes._scenarios.ways.built_on_gpu import BUILT_ON_GPU
from devtypes._scenarios.ways.moved import MOVED

_LONGEST_CALL = 120
"""How many characters of a failed call's arguments are shown."""
_MOST_EARLIER_CALLS = 2
_NO_GPU = "it takes no tensor and no device, so it runs on the CPU"
_NO_SCENARIO = "none of the chosen scenarios applies to it"
_MADE_UP_STATE = "nothing that sets its object up could be called, so the attributes that it reads were made up"
_ONLY_ON_CPU = "it works only with its inputs on the CPU, which is a possible finding"


def run(task: Task, request: Request, knowledge: Knowledge, counter: OperationCounter, journal: Journal) -> Result:
    """Find arguments for a task's module or function, run it on a GPU, and return what ran.

    Findings go to the journal.
    """
    with guesses.disabled(request.disabled_guesses):
        try:
            return _Probe(task, request, knowledge, counter, journal).run()
        except SupplierError as error:
            journal.add_unfinished(str(error))
            return task.result(str(error))
        finally:
            knowledge.remove_folder()


class _Probe:
    """Finds arguments for one module or function, runs them on a simulated GPU, and collects the result."""

    def __init__(
        self, task: Task, request: Request, knowledge: Knowledge, counter: OperationCounter, journal: Journal
    ) -> None:
        self._task, self._request, self._knowledge = task, request, knowledge
        self._counter, self._journal = counter, journal
        self._result, self._aims = task.result(), list(task.aims)
        self._failures: list[str] = []
        """Why each set of arguments that did not lead to a run on a GPU failed."""
        self._reported = set(knowledge.reported)
        """The causes that have a finding which is not in doubt."""

    def run(self) -> Result:
        """Search for arguments, try each set that works, and return the result."""
        result = self._result
        for callee in [replace(self._task.callee, home=kind) for kind in self._task.kinds] or [self._task.callee]:
            candidates = Candidates(callee, self._knowledge)
            if plans := self._find_plans(candidates):
                self._failures = self._failures if result.took_input else []
                self._try_plans(candidates, plans)
                break
        if self._task.is_under_default_device:
            return replace(self._task.result(), known=result.known)
        if result.call:
            on_gpu = self._counter.lines_on_gpu()  # A backward pass runs only in a trial.
            result.gaps += [failure for failure in self._failures if failure != _NO_GPU]
            result.unreached = self._task.own_lines([aim for aim in self._aims if not aim.is_in(on_gpu)])
        else:
            result.failure, result.gaps = self._failures[0], []
        return result

    def _find_plans(self, candidates: Candidates) -> list[Plan]:
        """Return the sets of arguments that work on the CPU. Those from `--input` come before any search."""
        callee = self._task.callee
        own = [given for given in self._request.inputs if given.name and f".{callee.name}".endswith(f".{given.name}")]
        general = [given for given in self._request.inputs if given.name is None and callee.style == "module"]
        outcomes = [self._search(candidates, given) for given in own or general]
        successes = [outcome for outcome in outcomes if not isinstance(outcome, NotFound)]
        self._result.took_input = bool(successes)
        if not own:  # An input that names no class is only for those that take it.
            outcomes = [*successes] or [self._search(candidates, None)]
        plans: list[Plan] = []
        for outcome in outcomes:
            if isinstance(outcome, NotFound):
                self._failures.append(self._explain(candidates.callee, outcome))
            else:
                plans += outcome
        for plan in plans:
            self._keep_example(candidates.callee, plan, outcomes[0])
        if not plans:
            self._keep_example(candidates.callee, None, outcomes[0])
        return plans

    def _search(self, candidates: Candidates, given: Input | None) -> list[Plan] | NotFound:
        """Search for arguments that work, keeping those that the user has given, and then for variants of them."""
        try:
            plan, fixed = _bind_input(candidates, given) if given else ({}, [])
        except TypeError as error:
            return NotFound({}, candidates.kind is None or (given is not None and given.call is not None), str(error))
        with session.recording(SilentRecorder()):
            first = self._search_and_aim(candidates, plan, fixed)
            plans = [] if isinstance(first, NotFound) else first
            if isinstance(first, NotFound) and not first.is_built:
                return first
            suspects = first.suspects if isinstance(first, NotFound) else None
            depth = _MOST_EARLIER_CALLS if self._aims or not plans else 0
            for earlier in self._prepared(candidates.callee, depth, suspects):
                start, held = _following(earlier, candidates.callee)
                later = self._search_and_aim(candidates, values.changed(start, plan), [*held, *fixed])
                if not isinstance(later, NotFound):
                    plans += later
                    break
            if not plans and isinstance(first, NotFound) and first.lacks_state:
                # The call that sets the object up cannot be made, so its attributes are made up too.
                finder = self._finder(candidates)
                finder.makes_up_state = True
                if not isinstance(found := finder.find(plan, fixed), NotFound):
                    self._result.is_contrived = True
                    self._result.gaps.append(_MADE_UP_STATE)
                    plans = [found, *finder.aim(found, fixed, self._aims, self._task.has_targets)]
        return plans or first

    def _search_and_aim(self, candidates: Candidates, given: Plan, fixed: Collection[Path]) -> list[Plan] | NotFound:
        finder = self._finder(candidates)
        found = finder.find(given, fixed)
        if isinstance(found, NotFound):
            return found
        return [found, *finder.aim(found, fixed, self._aims, self._task.has_targets)]

    def _prepared(self, callee: Callee, depth: int, suspects: Collection[str] | None) -> Iterator[Plan]:
        """Yield working arguments for calls, such as `fit`, that may have to come before the call of `callee`.

        With `suspects`, a call must set one of those attributes.
        """
        for preparer in order.preparers(callee, self._knowledge, suspects) if depth else ():
            if (preparer.home, preparer.attribute) in self._knowledge.uncallable:
                continue
            finder = self._finder(Candidates(preparer, self._knowledge))
            found = finder.find({}, ())
            if isinstance(found, NotFound):
                earlier = next(self._prepared(preparer, depth - 1, found.suspects), None) if found.is_built else None
                found = found if earlier is None else finder.find(*_following(earlier, preparer))
            if not isinstance(found, NotFound):
                yield values.as_earlier(found, preparer.attribute)

    def _finder(self, candidates: Candidates) -> Finder:
        return Finder(candidates, self._counter, controls.spare_gpu())

    def _keep_example(self, callee: Callee, plan: Plan | None, outcome: list[Plan] | NotFound) -> None:
        """Add to the result the arguments that worked, or at least those with which the object was built."""
        if plan is not None:
            is_prepared = bool(values.earlier_calls(plan)) or any(map(values.attribute_at, plan))
            function = None if callee.style == "constructor" or is_prepared else callee.function
            built_with, arguments = values.folded(plan, INIT), values.folded(plan, CALL)
            self._result.examples.append(store.row_of(callee.kind, built_with, function, arguments, False))
        elif isinstance(outcome, NotFound) and outcome.was_tried and outcome.is_built:
            self._result.examples.append(store.row_of(callee.kind, values.folded(outcome.plan, INIT), None, {}, False))

    def _try_plans(self, candidates: Candidates, plans: list[Plan]) -> None:
        if self._task.is_under_default_device:
            for plan in plans:
                setup = controls.first_setup(plan, default_device.DEFAULT_DEVICE, default_device.DEVICE)
                self._add_findings(candidates, trials.run(candidates, replace(setup, known=frozenset(self._reported))))
            return
        for plan in plans:
            self._try_plan(candidates, plan)
        if not self._result.took_input:
            self._try_tensor_input(candidates, plans)
        self._try_follower(candidates, plans[0])

    def _try_plan(self, candidates: Candidates, plan: Plan) -> None:
        """Run one set of arguments in each scenario, and add what that shows to the result and the journal."""
        result, has_run, problems = self._result, False, list[str]()
        for trial, setup in self._trials(candidates, plan):
            self._add_findings(candidates, trial)
            if not has_run:
                problems = _problems(trial) or problems
            if trial.is_on_gpu and (trial.calls or trial.seen or trial.possible or trial.known):
                has_run = True
                self._note_entered(candidates, trial)
                is_left_by_control = set(setup.placing.on_cpu) - set(setup.placing.loaders_on_cpu)
                if is_left_by_control and not trial.ends_on_gpu and not trial.has_gpu_input:
                    problems.append(_ONLY_ON_CPU)
                result.call = result.call or _spell(candidates.callee, setup.plan)
            result.inside |= {
                (inspect.getfile(kind), kind.__qualname__) for kind in trial.classes_run if _has_file(kind)
            }
        if has_run:
            result.gaps += [problem for problem in dict.fromkeys(problems) if problem not in result.gaps]
        elif problems:
            self._failures.append(f"it runs on the CPU, but on a simulated GPU {problems[0]}")
        else:
            has_device = any(isinstance(value, values.Tensor | values.DeviceArgument) for value in plan.values())
            self._failures.append(_NO_SCENARIO if has_device and self._request.scenarios else _NO_GPU)

    def _note_entered(self, candidates: Candidates, trial: Trial) -> None:
        """Count a function as run on a GPU if it was given GPU values, even if it only made CPU tensors."""
        if trial.calls and trial.has_gpu_input and candidates.callee.style != "constructor":
            for body in candidates.reach.close[:1]:
                self._journal.add_line("gpu", body.file, body.node.body[0].lineno)

    def _trials(self, candidates: Candidates, plan: Plan) -> Iterator[tuple[Trial, Setup]]:
        """Yield the outcome of one set of arguments in `moved` and in each chosen scenario that may add something."""
        chosen = self._request.scenarios
        is_chosen = not chosen or MOVED.name in chosen
        start = replace(controls.first_setup(plan, MOVED, 0), known=frozenset(self._reported))
        first, setup = controls.run_with_controls(candidates, start)
        known = set(self._reported)
        if is_chosen:
            known |= _causes(first)
            yield first, setup
            if first.is_on_gpu and (loading := controls.with_loaders_on_cpu(setup)) is not None:
                yield controls.run_with_controls(candidates, replace(loading, known=frozenset(known)))
        wanted: dict[tuple[Scenario, int], None] = {}
        for subject in first.subjects:
            wanted |= dict.fromkeys(table.wanted_by(subject, chosen, self._knowledge.default_devices))
        if is_chosen and first.is_on_gpu and not is_module(candidates.kind):
            wanted.pop((BUILT_ON_GPU, 0), None)  # It has been given everything on the GPU already.
        elif BUILT_ON_GPU.name in chosen and first.is_on_gpu:
            wanted[BUILT_ON_GPU, 0] = None
        for scenario, variant in wanted:
            # The inputs that a control has left on the CPU stay there.
            start = controls.first_setup(setup.plan, scenario, variant)
            placing = replace(start.placing, on_cpu=setup.placing.on_cpu)
            start = replace(start, placing=placing, known=frozenset(known), keeps_tensors=first.keeps_tensors)
            trial, other = controls.run_with_controls(candidates, start)
            known |= _causes(trial)
            yield trial, other

    def _try_tensor_input(self, candidates: Candidates, plans: list[Plan]) -> None:
        """Try a tensor as the first input of a module that got none, since only the input's name spoke against it."""
        if candidates.callee.style != "module":
            return
        with session.recording(SilentRecorder()):
            plan = self._finder(candidates).find_with_tensor_input(plans)
        for trial, _ in self._trials(candidates, plan) if plan is not None else ():
            self._add_findings(candidates, trial, [guesses.ARGUMENT_NAME] if guesses.ARGUMENT_NAME.is_on else [])

    def _try_follower(self, candidates: Candidates, plan: Plan) -> None:
        """After a method that makes a tensor and stores it, call one that reads it. Only that one can fail."""
        callee = candidates.callee
        if (follower := order.follower(callee, self._knowledge)) is None:
            return
        later = Candidates(follower, self._knowledge)
        with session.recording(SilentRecorder()):
            found = self._finder(later).find(*_following(values.as_earlier(plan, callee.attribute), follower))
        for trial, _ in () if isinstance(found, NotFound) else self._trials(later, found):
            self._add_findings(later, trial, earlier=candidates)

    def _add_findings(
        self, candidates: Candidates, trial: Trial, more_doubts: Sequence[Guess] = (), earlier: Candidates | None = None
    ) -> None:
        """Write the findings of one run on the GPU to the journal, each with the call that shows it."""
        self._result.known = sorted({*self._result.known, *(trial.known & self._knowledge.reported)})
        for sighting in (*trial.seen.values(), *trial.possible):
            for finding in sighting.findings:
                reasons = [*sighting.doubts, *more_doubts, *doubts.about_callee(candidates, finding)]
                reasons += doubts.about_setup(sighting.setup.plan, self._task.is_under_default_device)
                reasons += doubts.about_callee(earlier, finding) if earlier else []
                finding = guesses.lowered(finding, list(dict.fromkeys(reasons)))
                if self._is_projects(finding.file):
                    self._journal.add_finding(self._witnessed(candidates, sighting, finding))
                elif finding.confidence == "seen":
                    self._result.gaps.append(f"a fault {sighting.step} leads to no line of yours: {finding.message}")

    def _is_projects(self, file: str) -> bool:
        """Return whether a file is the project's, and no test and not the one that supplies arguments."""
        supplier = self._knowledge.supplier
        if supplier is not None and file == str(supplier.file):
            return False
        root, path = self._knowledge.root, FilePath(file)
        is_inside = root is not None and path.is_relative_to(root) and not guesses.is_test(path)
        return file in self._knowledge.files or (is_inside and frames.is_users_file(file))

    def _witnessed(self, candidates: Candidates, sighting: Sighting, finding: Finding) -> Finding:
        """Return a finding with its scenario, the call that shows it, and the command that shows it again."""
        call, command = _spell(candidates.callee, _as_made(candidates, sighting)), ""
        if finding.confidence == "seen":
            self._reported.add(cause_of(finding))
            command = reproducer.command(candidates, sighting, finding, self._request, self._task.callee)
        when = "" if sighting.step == "when it is called" else f" {sighting.step}"
        return sighting.setup.use.witnessed(finding, f'"{call}"{when}', command)

    def _explain(self, callee: Callee, missed: NotFound) -> str:
        """Return why the search failed, with the arguments that got furthest."""
        reason = limits.too_large(self._request.limits) if missed.is_out_of_memory else missed.reason
        is_class = callee.style in ("module", "constructor")
        built = "it" if is_class or callee.kind is None else callee.kind.__name__
        text = f"cannot call it: {reason}" if missed.is_built else f"cannot build {built}: {reason}"
        if not missed.plan:
            return text
        tried = _spell(callee, missed.plan)
        if not missed.is_built and callee.kind is not None:
            tried = inputs.spell_construction(callee.kind.__qualname__, missed.plan)
        if len(tried) > _LONGEST_CALL:
            tried = tried[: _LONGEST_CALL - 3] + "..."
        return f'{text}; tried "{tried}"'


def _causes(trial: Trial) -> set[CauseKey]:
    return {cause_of(sighting.findings[0]) for sighting in (*trial.seen.values(), *trial.possible)}


def _as_made(candidates: Candidates, sighting: Sighting) -> Plan:
    """Return the arguments that showed a fault, without the devices that the scenario left to their defaults."""
    plan = sighting.setup.plan
    placings = {action.root: action.placing for action in sighting.actions}
    slots = {path: slot for path, slot in candidates.slots.items() if path in plan and path[:1] in placings}
    omitted = [path for path, slot in slots.items() if making.is_omitted(slot, plan[path], placings[path[:1]])]
    return values.changed(plan, {}, without=omitted)


def _following(earlier: Plan, callee: Callee) -> tuple[Plan, list[Path]]:
    """Return the first arguments to try for a call that follows earlier ones, and the paths that must not change."""
    roots = [root for root, _ in values.earlier_calls(earlier)]
    return {**earlier, **offers.borrowed_from(earlier, roots[-1], callee)}, [INIT, values.DOUBLE, *roots]


def _spell(callee: Callee, plan: Plan) -> str:
    if callee.style == "module":
        return inputs.spell(callee.name, plan)
    if callee.style == "constructor":
        return inputs.spell_construction(callee.name, plan)
    name = f"{callee.kind.__qualname__}.{callee.attribute}" if callee.kind else callee.name
    return inputs.spell_call(name, plan, callee.kind is not None, callee.style == "property")


def _problems(trial: Trial) -> list[str]:
    """Return a sentence for each distinct exception of a run that is no device fault, saying when it first came."""
    first_steps: dict[str, str] = {}
    for step, raised in trial.errors.items():
        if trial.calls and trial.reasons[step] == "the CPU can fail too" and not step.endswith(" mode"):
            continue  # Many a function cannot be called twice, or has no backward pass.
        reason = "it runs out of memory" if limits.is_out_of_memory(raised.error) else describe(raised.error)
        first_steps.setdefault(f"{reason}; not reported, as {trial.reasons[step]}", step)
    return [f"it fails {step}: {reason}" for reason, step in first_steps.items()]


def _has_file(kind: type) -> bool:
    return getattr(inspect.getmodule(kind), "__file__", None) is not None


def _bind_input(candidates: Candidates, given: Input) -> tuple[Plan, list[Path]]:
    """Return the arguments that an `--input` gives, and the paths that it fixes. Raise TypeError if it does not fit."""
    plan, fixed = dict[Path, Value](), list[Path]()
    parts = [(INIT, given.init), (CALL, given.call)]
    if candidates.callee.style not in ("module", "constructor") and given.call is None:
        parts = [(CALL, given.init)]  # It is written as a call: "ramp(float32[4])".
    for root, arguments in parts:
        if arguments is not None:
            bound = _bind(root, arguments, [path for path in candidates.slots if path[:-1] == root])
            plan |= bound
            fixed += [root] if root == CALL else bound
    return plan, fixed


def _bind(root: Path, arguments: Arguments, slots: Sequence[Path]) -> dict[Path, Value]:
    """Match the arguments of `--input` to these parameters, and return them by path. Raise TypeError for too many."""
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
