"""Run the engines of one audit, each on what the earlier ones have left, and merge their results."""

import importlib.util
import json
import shlex
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from devtypes._audit.cache.store import Cache
from devtypes._audit.probe_report import results_of_probe
from devtypes._audit.probe_request import files_to_probe, jobs_of, request_for
from devtypes._audit.probing import ProbeRun, result_of
from devtypes._audit.progress import Progress
from devtypes._audit.scope import Scope
from devtypes._audit.scripts import run_script
from devtypes._audit.testing import PytestRun, results_of_tests
from devtypes._audit.units import SHARED, Assignment, Unit, seen_by
from devtypes._diagnostics.baseline import Baseline
from devtypes._diagnostics.display import count, printable
from devtypes._diagnostics.journal import Seen
from devtypes._project.checking import StaticCheck, with_named_folders
from devtypes._project.files import digest
from devtypes._report.merging import merge_results
from devtypes._report.results import Results, results_of_check
from devtypes._report.runs import results_of_run
from devtypes._report.termination import Terminated
from devtypes._scenarios.probing.requests import Request

_NOTHING_RAN = "Give the probe arguments with --probe-arguments, or name a program with --script."
_NOT_PROBED = "no test called it, and it lies outside the library's packages; name its path to have it probed"


class Audit:
    """One run of `devtypes audit`: the static checks, tests, scripts and probe of a project.

    After `run`, its attributes say what each of those has done, which proving a fix starts from.
    """

    def __init__(self, scope: Scope, baseline: Baseline | None) -> None:
        self.scope, self.settings = scope, scope.settings
        self.started = time.time()
        self.check = StaticCheck(with_named_folders(self.settings, scope.paths), scope.found.files, baseline, {})
        self.tests: dict[str, Unit] = {}
        self.probes: list[Unit] = []
        self.scripts: dict[tuple[str, ...], Results] = {}
        self.request: Request | None = None
        self.interruption: KeyboardInterrupt | None = None

        self._static: Results | None = None
        self._own = Results("check")
        """What the audit itself has to say."""
        self._pytest: PytestRun | None = None
        self._probe: ProbeRun | None = None
        self._probe_stop: str | None = None
        self._known_tests: dict[str, Unit] = {}

    def run(self) -> Results:
        """Run every engine that can run. After Ctrl-C or SIGTERM, return what they have found so far."""
        self._progress = Progress()
        with tempfile.TemporaryDirectory(prefix="devtypes-", ignore_cleanup_errors=True) as folder:
            self._work = Path(folder)
            try:
                self._run_engines()
            except KeyboardInterrupt as interruption:
                self.interruption = interruption
                cause = interruption.number.name if isinstance(interruption, Terminated) else "Ctrl-C"
                self._own.unfinished.append(f"the audit was ended by {cause}")
            finally:
                if self._pytest is not None:
                    self.tests = self._known_tests | self._pytest.stop()
                if self._probe is not None:
                    self.probes = self._probe.stop()
                self._progress.close()
        return self._merged()

    def assignment(self, listed: Iterable[str] = ()) -> Assignment:
        """Return the instructions for a child pytest that is to run all tests but the `listed` ones."""
        settings = self.settings
        traces_tests = settings.cache or settings.fix or settings.diff
        root, saves = str(settings.root), settings.save is not None
        return Assignment(root, jobs_of(settings), traces_tests, settings.cache, saves, dict.fromkeys(listed))

    def _run_engines(self) -> None:
        if importlib.util.find_spec("torch") is None:
            self._cannot("the tests, the scripts and the probe", "PyTorch", "torch")
            self._check()
            return
        cache = Cache(self.scope)
        self._start_tests(cache)  # The static checks and the scripts run beside them.
        self._check()
        for words in self.scope.scripts:
            self._progress.begin(f"running {printable(shlex.join(words))}")
            self.scripts[tuple(words)] = run_script(words, self.settings, self._work, self._progress)
        self._finish_tests(cache)
        order = self._run_probe(cache)
        if self._probe_stop is None:
            cache.store(self.tests, self.probes, order)

    def _cannot(self, engines: str, package: str, name: str) -> None:
        problem = f"{package} is not installed; install it with `pip install {name}`"
        self._own.errors.append(f"devtypes: error: {engines} could not run: {problem}")

    def _check(self) -> None:
        files, done = self.scope.found.files, 0

        def advance() -> None:
            nonlocal done
            done += 1
            self._progress.update(f"{done} done")

        self._progress.begin(f"reading {count(len(files), 'file')}")
        self._static = results_of_check(self.scope.found, self.check.examine({}, advance))

    def _start_tests(self, cache: Cache) -> None:
        if not self.settings.tests or self.scope.pytest_call is None:
            self._own.details.append("Tests: none were found" if self.settings.tests else "Tests: not run, as asked")
        elif importlib.util.find_spec("pytest") is None:
            self._cannot("the tests", "pytest", "pytest")
        else:
            self.tests = self._known_tests = cache.valid_tests()
            if not cache.has_all_tests():
                self._pytest = PytestRun(self.scope, self.assignment(self._known_tests), self._work)

    def _finish_tests(self, cache: Cache) -> None:
        if self._pytest is None:
            return
        known = len(self._known_tests.keys() - {SHARED})
        self._progress.begin(
            f"running the tests, except {known} that no edit affects" if known else "running the tests"
        )
        fresh = self._pytest.finish(self._progress)
        if (tests := cache.with_known_tests(fresh)) is None:
            self._progress.begin("running all the tests, as the edits have changed what some reach")
            self._known_tests = {}
            self._pytest = PytestRun(self.scope, self.assignment(), self._work)
            tests = self._pytest.finish(self._progress)
        self.tests, self._pytest = tests, None

    def _run_probe(self, cache: Cache) -> str:
        """Probe what has not run on a GPU, and aim at the static findings. Return a hash of what was asked for."""
        scope, tests = self.scope, seen_by(self.tests.values())
        files = files_to_probe(scope.probed_paths, self.settings).files
        if not files:
            return ""
        covered, targets = self._covered(tests), self._targets()
        request = request_for(files, scope.probed_paths, self.settings)
        self.request = replace(request, examples=tests.examples, covered=covered, targets=targets)
        lines = [sorted((str(path), sorted(numbers)) for path, numbers in by.items()) for by in (covered, targets)]
        order = digest(json.dumps([lines, list(map(str, files))]).encode())
        if (probes := cache.all_probes(order)) is not None:
            self.probes = probes
            return order
        self._progress.begin("probing the rest" if covered else "probing")
        settings = self.settings
        traced_root = settings.root if settings.cache or settings.fix or settings.diff else None
        self._probe = ProbeRun(self.request, cache.valid_probes(), traced_root, self._work)
        self.probes, self._probe_stop = self._probe.finish(self._progress)
        self._probe = None
        return order

    def _covered(self, tests: Seen) -> dict[Path, set[int]]:
        covered = defaultdict(set, {Path(file): set(lines) for file, lines in tests.lines["gpu"].items()})
        for results in self.scripts.values():
            for path, lines in results.lines_on_gpu.items():
                covered[path] |= lines
        return dict(covered)

    def _targets(self) -> dict[Path, set[int]]:
        """Return the lines of the static findings, `possible` ones too, that no test or script has seen fail."""
        outcomes = [outcome for results in self.scripts.values() for outcome in results.outcomes]
        found = [finding for outcome in outcomes for finding in outcome.findings]
        found += [finding for unit in self.tests.values() for finding in unit.findings]
        seen = {(finding.file, finding.line) for finding in found if finding.confidence == "seen"}
        targets: dict[Path, set[int]] = defaultdict(set)
        for outcome in self._static.outcomes if self._static else ():
            for finding in outcome.findings:
                for file, line in () if (finding.file, finding.line) in seen else finding.places:
                    targets[Path(file)].add(line)
        return dict(targets)

    def _merged(self) -> Results:
        scope, static = self.scope, self._static or Results("check")
        for lines in ("unfinished", "errors", "details"):
            getattr(static, lines).extend(getattr(self._own, lines))
        parts = [static, *self.scripts.values()]
        if self.tests:
            parts.append(results_of_tests(self.tests, scope))
        parts.append(self._results_of_probe())
        for part in parts:
            _limit(part, scope)
        return merge_results(parts, self.settings)

    def _results_of_probe(self) -> Results:
        if self.request is None:
            results = results_of_run("probe", Seen(), self.settings, roots=())
            reason = "the probe did not run" if self._own.errors or self._own.unfinished else ""
        else:
            probed = [result_of(unit) for unit in self.probes]
            results = results_of_probe(probed, self.request, self.settings, self._probe_stop)
            reason = ""
        results.details, results.advice = [], "" if self._own.errors else _NOTHING_RAN
        for file in self.scope.found.files:
            if reason or file.suffix == ".ipynb":
                results.reasons[file] = {"": reason or "a notebook runs only if it is among the scripts"}
            elif not _is_under(file, self.scope.probed_paths):
                results.reasons[file] = {"": _NOT_PROBED}
        return results


def _is_under(file: Path, paths: Sequence[Path]) -> bool:
    return any(map(file.is_relative_to, paths))


def _limit(part: Results, scope: Scope) -> None:
    """Remove from an engine's results all that is outside the audited paths.

    A finding is inside them if its tensor was made there, or failed there.
    """
    part.selection = scope.selection
    if part.engine == "check":
        return
    for outcome in part.outcomes:
        outcome.findings = [
            finding for finding in outcome.findings if any(scope.holds(Path(file)) for file, _ in finding.places)
        ]
    part.outcomes = [outcome for outcome in part.outcomes if outcome.findings]
    part.left_out = {path: reason for path, reason in part.left_out.items() if scope.holds(path)}
    if part.coverage is not None:
        part.coverage.files = {path: file for path, file in part.coverage.files.items() if scope.holds(path)}
        part.ran_on_gpu = bool(part.outcomes) or not part.coverage.files.keys().isdisjoint(part.lines_on_gpu)
