"""Run the tests, probes and scripts that bear on some fixes, with or without those fixes, in a scratch folder."""

import shlex
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from devtypes._audit.auditing import Audit
from devtypes._audit.fixing.candidates import Place
from devtypes._audit.probing import ProbeRun
from devtypes._audit.progress import Progress
from devtypes._audit.scripts import run_script
from devtypes._audit.staging import Stage
from devtypes._audit.testing import PytestRun
from devtypes._audit.units import SHARED, Unit
from devtypes._containment.scratch import scratch_folder
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import cause_of
from devtypes._report.results import Results

_WITH_NO_GPU = ", with no GPU,"
"""What follows a script's name for its run on the CPU alone."""


@dataclass
class Piece:
    """The findings, GPU lines and outcome of one test, probed function or script in one run."""

    label: str
    findings: list[Finding]
    on_gpu: set[Place]
    functions: set[Place] | None
    """The functions that it has run. None stands for any."""
    outcome: str
    """How it ended. It is "passed" for a probed function that could be called, and for a script that finished."""
    is_cut_short: bool = False
    """Whether it stopped on the GPU for a reason that is no finding."""
    failed_at: Place | None = None
    """For a test that has failed on the CPU, the project's innermost line in the traceback."""
    must_run: bool = True
    """Whether it runs whenever it is asked to. The probe leaves out what its other calls have covered."""


@dataclass
class Trial:
    """The results of running some tests, probed functions and scripts once, with or without candidate fixes."""

    pieces: dict[str, Piece] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    """The names of those that were to run."""
    static: list[Finding] = field(default_factory=list)
    problems: set[str] = field(default_factory=set)
    """What went wrong that belongs to no single piece, such as a file that could not be imported."""

    @property
    def findings(self) -> list[Finding]:
        """The findings of all the tests, probed functions and scripts in this run."""
        return [finding for piece in self.pieces.values() for finding in piece.findings]

    @property
    def on_gpu(self) -> set[Place]:
        """The lines that have run on a GPU."""
        return {place for piece in self.pieces.values() for place in piece.on_gpu}

    def running(self, functions: set[Place]) -> set[str]:
        """Return the names of the tests, probes and scripts that run one of `functions`."""
        files = {file for file, line in functions if line == 0}
        return {
            name
            for name, piece in self.pieces.items()
            if piece.functions is None
            or any(function in functions or function[0] in files for function in piece.functions)
        }

    def name_that_shows(self, finding: Finding) -> str:
        """Return the name of the test, probe or script whose finding with this cause is most like this one."""
        likeness = {
            (name, own.confidence == "seen", own.reproduce == finding.reproduce)
            for name, piece in self.pieces.items()
            for own in piece.findings
            if cause_of(own) == cause_of(finding)
        }
        return max(sorted(likeness), key=lambda entry: entry[1:], default=(SHARED,))[0]


class Trials:
    """Reruns an audit's tests, probes and scripts to try fixes. `function_at` gives the function that holds a line."""

    def __init__(self, audit: Audit, function_at: Callable[[Place], Place], work: Path, progress: Progress) -> None:
        self._audit, self._function_at, self._work, self._progress = audit, function_at, work, progress
        self.first = Trial()
        """What the audit itself has shown."""
        self._add_tests(self.first, audit.tests)
        self._add_probes(self.first, audit.probes)
        for words, results in audit.scripts.items():
            self._add_script(self.first, shlex.join(words), results)
            # The audit has not run it so. The control will tell how it ends.
            self._add_script(self.first, shlex.join(words), Results("run"), _WITH_NO_GPU)

    def run(self, names: Collection[str], contents: Mapping[Path, bytes], on_cpu: Collection[str] = ()) -> Trial:
        """Run the named tests, probes and scripts, and the static checks, as if the files had these contents.

        The tests and scripts among `on_cpu` run too, but not on a GPU.
        """
        audit = self._audit
        tests = [name for name in audit.tests if name in names or name in on_cpu]
        trial = Trial(asked={*names, *tests})
        with ExitStack() as stack:

            def new_stage() -> Stage:
                return Stage(stack.enter_context(scratch_folder([self._work])), contents, self._work)

            pytest: PytestRun | None = None
            probe: ProbeRun | None = None
            if tests:
                pytest = self._start_tests(tests, [name for name in tests if name in names], new_stage())
                stack.callback(pytest.stop)
            if probes := [unit for unit in audit.probes if unit.name in names]:
                probe = self._start_probe(probes, new_stage())
                stack.callback(probe.stop)
            trial.static = [finding for outcome in audit.check.examine(contents) for finding in outcome.findings]
            for words in audit.scripts:
                if shlex.join(words) in names:
                    results = run_script(words, audit.settings, self._work, self._progress, new_stage())
                    self._add_script(trial, shlex.join(words), results)
                if (name := shlex.join(words) + _WITH_NO_GPU) in names or name in on_cpu:
                    results = run_script(words, audit.settings, self._work, self._progress, new_stage(), has_gpus=False)
                    self._add_script(trial, shlex.join(words), results, _WITH_NO_GPU)
                    trial.asked.add(name)
            if pytest is not None:
                self._add_tests(trial, by_test := pytest.finish(self._progress))
                trial.problems |= {value for kind, value in by_test[SHARED].rows if kind == "unfinished"}
                trial.problems.update(by_test[SHARED].not_run)
            if probe is not None:
                units, stop = probe.finish(self._progress)
                self._add_probes(trial, units)
                trial.problems |= {stop} if stop else set()
        return trial

    def _start_tests(self, tests: list[str], replayed: list[str], stage: Stage) -> PytestRun:
        # What runs as the tests are collected bears on them all. Replays would share their writes here, so one runs.
        listed = self._audit.tests if SHARED in tests else tests
        assignment = replace(
            self._audit.assignment(listed),
            runs_listed=True,
            replayed=None if SHARED in replayed else replayed,
            jobs=1,
            traces_tests=False,
            traces_replay=False,
        )
        return PytestRun(self._audit.scope, assignment, self._work, stage)

    def _start_probe(self, probes: list[Unit], stage: Stage) -> ProbeRun:
        request = self._audit.request
        assert request is not None
        # The arguments that the first probe has found let this one build what it is not asked to probe.
        examples = [example for unit in self._audit.probes for example in unit.probed["result"]["examples"]]
        only = sorted({unit.probed["result"]["name"] for unit in probes} - {""})
        request = replace(request, only=only, examples=[*request.examples, *examples], allow_writes=True)
        return ProbeRun(request, {}, None, self._work, stage)

    def _piece(self, unit: Unit, label: str, outcome: str) -> Piece:
        ran = None if unit.reach is None else {*unit.reach, *unit.lines("cpu"), *unit.lines("gpu")}
        functions = None if ran is None else set(map(self._function_at, ran))
        is_cut_short = any(kind == "not checked" for kind, _ in unit.rows)
        return Piece(label, list(unit.findings), unit.lines("gpu"), functions, outcome, is_cut_short, unit.failed_at)

    def _add_tests(self, trial: Trial, units: Mapping[str, Unit]) -> None:
        for name, unit in units.items():
            trial.pieces[name] = self._piece(unit, name or "collecting the tests", unit.outcome)

    def _add_probes(self, trial: Trial, units: Collection[Unit]) -> None:
        for unit in units:
            result = unit.probed["result"]
            if unit.probed["aims"] is None and not (result["name"] and unit.rows):
                continue  # It could not even be tried, or it only lists the files that were protected.
            label = f"the probe of {result['name']}" if result["name"] else f"importing {Path(result['file']).name}"
            piece = self._piece(unit, label, "failed" if result["failure"] else "passed")
            piece.must_run = False
            trial.pieces[unit.name] = piece

    def _add_script(self, trial: Trial, script: str, results: Results, how: str = "") -> None:
        findings = [finding for outcome in results.outcomes for finding in outcome.findings]
        on_gpu = {(str(path), line) for path, lines in results.lines_on_gpu.items() for line in lines}
        outcome = "failed" if results.unfinished or results.errors else "passed"
        trial.pieces[script + how] = Piece(
            f'the script "{script}"{how}', [] if how else findings, on_gpu, None, outcome
        )
