"""Replays one test in one scenario, and reruns it in other ways to decide whose fault a failure is."""

import doctest
import os
import shlex
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pytest

from devtypes._core import codes
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import CauseKey, cause_of
from devtypes._pytest.internals import run_quietly, tear_down_for
from devtypes._pytest.replay.plan import Step
from devtypes._pytest.replay.repeats import is_lifted
from devtypes._pytest.replay.snapshots import Snapshot
from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime.tracking.placement import CPU
from devtypes._scenarios import errors
from devtypes._scenarios.lifting import doubts
from devtypes._scenarios.lifting.calls import Lifter, TraitTable
from devtypes._scenarios.lifting.intercepted import InterceptedCall
from devtypes._scenarios.lifting.sampling import Goal, GoalReached
from devtypes._scenarios.lifting.triage import Sighting, Triage
from devtypes._scenarios.probing.examples.recording import ExampleRecorder
from devtypes._scenarios.probing.requests import KEEP_EXAMPLES
from devtypes._scenarios.runner import CallError
from devtypes._scenarios.scenario import Use
from devtypes._scenarios.ways import default_device, table
from devtypes._scenarios.ways.moved import MOVED

if TYPE_CHECKING:
    from devtypes._pytest.replay.child import Replay

_MOST_RERUNS = 3
_Variant = tuple[str, int]
"""The name of a scenario, and a variant of it."""


@dataclass
class _Outcome:
    """The failure, the findings and the exceptions of one run of a test."""

    failure: BaseException | None
    """The exception with which it failed or was skipped, if it was."""
    sightings: list[Sighting] = field(default_factory=list)
    fault_keys: set[Any] = field(default_factory=set)
    errors: list[CallError] = field(default_factory=list)
    ended_on_gpu: set[str] = field(default_factory=set)


class Lifted:
    """The plugin that runs each replayed test in its scenario on a simulated GPU, and reports the findings."""

    def __init__(self, replay: "Replay", lifter: Lifter, triage: Triage, device: str, scenarios: Sequence[str]) -> None:
        """Set the plugin up for the `device` and the `scenarios` that the user has asked for."""
        self._replay, self._lifter, self._triage = replay, lifter, triage
        self._asked_device, self._chosen = device, scenarios
        self._gpu = lifter.runner.use.device
        self._failure: BaseException | None = None
        self._has_failed_in_setup = False
        self._reported: set[CauseKey] = set()
        self._wanted: set[_Variant] = set()
        """What the calls of the running test, or of the fixture that is being set up, have called for."""
        self._wanted_by_fixture: dict[str, set[_Variant]] = {}
        self._branches_tried: dict[_Variant, set[int]] = defaultdict(set)
        self._new_branches: dict[Step, set[int]] = {}
        """The branches for which each further step was asked for."""
        self._traits: dict[int, TraitTable] = {}
        """What the first run of a test has shown, while it has further steps."""
        keeps_examples = os.environ.get(KEEP_EXAMPLES)
        self._examples = ExampleRecorder(lifter.stage.files, replay.journal.add_example) if keeps_examples else None
        lifter.on_end.append(self._note_wishes)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Note whether the tests or conftests mention a default device, and report the findings from collection."""
        plugins = session.config.pluginmanager.get_plugins()
        conftests = [name for plugin in plugins if str(name := getattr(plugin, "__file__", "")).endswith("conftest.py")]
        for path in {*conftests, *(item.path for item in session.items)}:
            with suppress(OSError), open(path, "rb") as file:
                self._lifter.mentioned_defaults |= default_device.variants_mentioned(file.read())
        self._report(self._triage.sightings, self._lifter.runner.use, None)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        """Remember which scenarios a fixture's calls need, as later tests that share it will not see it set up."""
        outer, self._wanted = self._wanted, set()
        try:
            return (yield)
        finally:
            if self._wanted and fixturedef.scope != "function":
                self._wanted_by_fixture[fixturedef.argname] = set(self._wanted)
            self._wanted |= outer

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        """Let a long test end once it has taken the branches for which this step was asked for."""
        run, branches = self._lifter.run, self._new_branches.get(self._replay.step)
        run.goal = None if branches is None else Goal(branches)
        try:
            return (yield)
        finally:
            run.goal = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if not report.passed and self._failure is None:
            self._failure = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
            self._has_failed_in_setup = call.when == "setup"
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        if is_lifted(item):
            self._take(item, self._replay.step)
        with suppress(Exception, pytest.fail.Exception):  # The user's own run has reported it.
            tear_down_for(item.session, nextitem)
        return True

    def _take(self, item: pytest.Item, step: Step) -> None:
        scenario = table.BY_NAME[step.scenario]
        use = Use(
            scenario, self._lifter.stage.gpus.devices[0] if scenario.uses_current_gpu else self._gpu, step.variant
        )
        self._snapshot, self._table = Snapshot(item), self._traits.get(step.test, {})
        if scenario is not MOVED and not scenario.imports_see_gpus and step.test not in self._traits:
            self._run(item, Use(MOVED, self._gpu), is_control=True)  # The process that knew its traits has died.
        self._wanted = set()
        is_chosen = not self._chosen or step.scenario in self._chosen
        with self._examples.watching() if self._examples and scenario is MOVED else nullcontext():
            outcome = self._run(item, use, is_control=not is_chosen)
        sightings, forced = outcome.sightings, frozenset[int]()
        for _ in range(_MOST_RERUNS if is_chosen else 0):
            sampler = self._lifter.run.sampler
            if not self._triage.wants_another_run and not sampler.has_missed_a_branch():
                break
            forced |= sampler.missed
            outcome = self._run(item, use, forced=forced)
            sightings += outcome.sightings
        if scenario is MOVED:
            self._ask_for_steps(item, step)
        self._settle(item, use, sightings, outcome)
        if outcome.failure is not None and is_chosen and self._replay.plan.tests[step.test].has_passed:
            self._explain(item, use, outcome)

    def _run(
        self, item: pytest.Item, use: Use, is_control: bool = False, forced: frozenset[int] = frozenset()
    ) -> _Outcome:
        """Run a test from the state with which it first started."""
        if self._has_failed_in_setup:
            with suppress(Exception, pytest.fail.Exception):
                tear_down_for(item.session, None)  # A wider fixture would remember its error.
        self._failure, self._has_failed_in_setup = None, False
        self._snapshot.restore()
        self._triage.start_run(is_control)
        self._lifter.start_run(use, self._table, forced)
        run_quietly(item)
        triage, failure, self._failure = self._triage, self._failure, None
        failure = None if _is_goal(failure) else failure
        return _Outcome(failure, triage.sightings, triage.keys, self._lifter.runner.errors[:], triage.ended_on_gpu)

    def _note_wishes(self, call: InterceptedCall, error: BaseException | None) -> None:
        if self._lifter.runner.use.scenario is MOVED:
            wanted = table.wanted_by(call, self._chosen, self._lifter.mentioned_defaults)
            self._wanted.update((scenario.name, variant) for scenario, variant in wanted)

    def _ask_for_steps(self, item: pytest.Item, step: Step) -> None:
        """Queue another run of the test in each scenario that it needs, if it takes a branch that is new there."""
        from_fixtures = (self._wanted_by_fixture.get(name, ()) for name in getattr(item, "fixturenames", ()))
        branches = self._lifter.run.branches
        for name, variant in sorted(self._wanted.union(*from_fixtures)):
            if not branches <= self._branches_tried[name, variant]:
                further = Step(step.test, name, variant, table.BY_NAME[name].imports_see_gpus)
                self._new_branches[further] = branches - self._branches_tried[name, variant]
                self._branches_tried[name, variant] |= branches
                self._traits[step.test] = self._table
                self._replay.progress.add("wanted", further)

    def _settle(self, item: pytest.Item, use: Use, sightings: list[Sighting], outcome: _Outcome) -> None:
        """Report a test's findings.

        One that a rerun with other inputs avoids is only possible, and names that change.
        """
        controls: dict[Use, _Outcome] = {}

        def is_avoided_by(control: Use, sighting: Sighting) -> bool:
            if control not in controls:
                controls[control] = self._run(item, control, is_control=True)
            other = controls[control]
            # With all its work on the CPU any code is right, which shows nothing unless it asks for the CPU.
            must_use_gpu = sighting.finding.code != codes.HOST_ONLY.name
            if must_use_gpu and not {function for function, _ in control.left_on_cpu} <= other.ended_on_gpu:
                return False
            gets_as_far = other.failure is None or outcome.failure is not None
            return gets_as_far and sighting.key not in other.fault_keys and other.fault_keys <= outcome.fault_keys

        # If a control kills this process, these are not lost.
        self._report([sighting for sighting in sightings if not _controls_for(sighting, use)], use, item)
        for sighting in sightings:
            if cause_of(sighting.finding) not in self._reported and (tries := _controls_for(sighting, use)):
                reasons = [guess for guess, control in tries if is_avoided_by(control, sighting)]
                self._report([replace(sighting, finding=guesses.lowered(sighting.finding, reasons))], use, item)

    def _explain(self, item: pytest.Item, use: Use, outcome: _Outcome) -> None:
        """Find out why a test that passed on the CPU fails on the GPU, and report a finding or that it is unchecked."""
        assert outcome.failure is not None
        verdict, stop = self._examine(outcome, use), f"it stops on the GPU with {errors.describe(outcome.failure)}"
        if verdict.finding is not None and cause_of(verdict.finding) in self._reported:
            return
        # The other scenarios make many a test's assertions wrong, which is worth no control run.
        if use.scenario is not MOVED and (verdict.finding is None or not use.scenario.reports_errors):
            if use.scenario.reports_errors:
                reason = f"in the scenario {use.scenario.name}, {stop}; not reported, as {verdict.doubt}"
                self._replay.journal.add_not_checked(item.nodeid, reason)
            return
        if (control := self._run(item, replace(use, device=CPU), is_control=True).failure) is not None:
            reason = f"it fails when it runs a second time, on the CPU too: {errors.describe(control)}"
        elif verdict.finding is None:
            reason = f"{stop}; not reported, as {verdict.doubt}"
        elif not self._fails_again(item, use, verdict.finding):
            reason = f"{stop}; not reported, as it did so only once"
        else:
            self._report([Sighting(verdict.finding)], use, item)
            return
        self._replay.journal.add_not_checked(item.nodeid, reason)

    def _examine(self, outcome: _Outcome, use: Use) -> errors.Verdict:
        """Decide whether the exception that failed a run is the project's fault."""
        failure = outcome.failure
        if isinstance(failure, doctest.UnexpectedException):
            failure = failure.exc_info[1]
        escaped = [raised for raised in outcome.errors if failure and raised.error in (failure, failure.__context__)]
        if not escaped:
            return errors.Verdict(doubt="the test itself raised that")
        raised, stage = escaped[-1], self._lifter.stage
        verdict = errors.examine(raised, use.device, stage.files.__contains__)
        if verdict.finding is None:
            return verdict
        call = raised.subject
        assert isinstance(call, InterceptedCall)
        missing = () if stage.always_shows_gpus else doubts.from_missing_state(raised.error, call.code, call.contents)
        return errors.Verdict(guesses.lowered(verdict.finding, (*call.doubts, *missing)))

    def _fails_again(self, item: pytest.Item, use: Use, finding: Finding) -> bool:
        """Return whether the same line fails with other random numbers, and with plain "cuda" for a named device."""
        self._snapshot.forget_random_numbers()
        if use.scenario.name == "built-on-gpu":
            use = replace(use, device=self._lifter.stage.gpus.devices[0], is_bare=True)
        outcome = self._run(item, use, is_control=True)
        again = outcome.failure and self._examine(outcome, use).finding
        return bool(again and cause_of(again) == cause_of(finding))

    def _report(self, sightings: Sequence[Sighting], use: Use, item: pytest.Item | None) -> None:
        """Write findings to the journal. With no test, they come from the collection."""
        words = ["python", "-m", "pytest", "--devtypes-on", self._asked_device]
        if item is not None:
            _, separator, name = item.nodeid.partition("::")
            path = os.path.relpath(item.path, item.config.invocation_params.dir)
            words += ["--devtypes-scenarios", use.scenario.name, path + separator + name]
            if isinstance(item, pytest.DoctestItem):
                words.append("--doctest-modules")
        for sighting in sightings:
            if (cause := cause_of(sighting.finding)) not in self._reported:
                witness = "collecting the tests" if item is None else item.nodeid
                self._replay.journal.add_finding(use.witnessed(sighting.finding, witness, shlex.join(words)))
                if sighting.finding.confidence == "seen" and sighting.finding.code != codes.RESULT.name:
                    self._reported.add(cause)


def _is_goal(failure: BaseException | None) -> bool:
    """Return whether a test has only been ended early. doctest wraps what it raises."""
    return isinstance(failure.exc_info[1] if isinstance(failure, doctest.UnexpectedException) else failure, GoalReached)


def _controls_for(sighting: Sighting, use: Use) -> list[tuple[Guess, Use]]:
    """Return the other ways in which a GPU user might make a failing call, each with the guess that they would."""
    controls: list[tuple[Guess, Use]] = []
    if sighting.inputs_to_try:
        controls.append((guesses.INPUT_ON_CPU, replace(use, left_on_cpu=sighting.inputs_to_try)))
    # On the current GPU, a hard-coded one cannot show.
    if sighting.was_told and use.device.index and sighting.finding.code != codes.HARDCODED.name:
        first_gpu = type(use.device)(use.device.type, 0)
        controls.append((guesses.DEVICE_GIVEN_OTHERWISE, replace(use, device=first_gpu, is_bare=True)))
    is_sure = sighting.finding.confidence == "seen"
    return [(guess, control) for guess, control in controls if is_sure and guess.is_on]
