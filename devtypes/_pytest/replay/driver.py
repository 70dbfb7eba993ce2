"""Starts the children that replay tests, and starts another when a test crashes or hangs one."""

import math
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from tqdm import tqdm

from devtypes._containment.scratch import Scratch, scratch_folder
from devtypes._diagnostics.display import count
from devtypes._diagnostics.journal import Journal
from devtypes._pytest.replay.plan import Invocation, Plan, Progress, RecordedTest
from devtypes._runtime.launch.programs import interpreter

_POLL_SECONDS = 0.02
_LEAST_SECONDS, _TIMES_SLOWER = 120.0, 50
"""A step may take this long, plus this many times what it took plainly. Controls may run its test several times."""
_SECONDS_TO_EXIT = 20.0


class Driver:
    """Reruns tests on a simulated GPU in child processes, which write what they find to the journal."""

    def __init__(self, invocation: Invocation, environment: dict[str, str], journal: Journal, allow_writes: bool):
        self.invocation, self.environment, self.journal = invocation, environment, journal
        self._allow_writes = allow_writes

    def replay(self, shares: Sequence[list[RecordedTest]], seconds_to_collect: float, seconds: float | None) -> None:
        """Replay each share of the tests in a child of its own, all at once, and stop after `seconds` if given."""
        total, deadline = sum(map(len, shares)), time.monotonic() + (seconds or math.inf)
        with ExitStack() as stack:
            workers = []
            for tests in shares:
                scratch = None if self._allow_writes else stack.enter_context(scratch_folder([self.journal.folder]))
                workers.append(worker := _Worker(self, tests, scratch, seconds_to_collect))
                stack.callback(worker.close)
                worker.start()
            bar = stack.enter_context(tqdm(total=total, desc="Replaying", unit="run", leave=False, disable=None))
            while sum(worker.watch() for worker in workers) and time.monotonic() < deadline:
                bar.total = sum(worker.progress.started + len(worker.progress.waiting) for worker in workers)
                bar.update(sum(worker.progress.started for worker in workers) - bar.n)
                time.sleep(_POLL_SECONDS)


class _Worker:
    """Starts, watches and restarts the child process that replays one share of the tests."""

    def __init__(self, driver: Driver, tests: list[RecordedTest], scratch: Scratch | None, seconds: float) -> None:
        self._driver, self._scratch, self._seconds_to_collect = driver, scratch, seconds
        self._folder = Path(tempfile.mkdtemp(prefix="replay-", dir=driver.journal.folder))
        (log := self._folder / "log").touch()
        self._plan = Plan(driver.invocation, tests, str(driver.journal.folder), str(log))
        self.progress = Progress(self._plan)
        self._child: subprocess.Popen[bytes] | None = None
        self._started_before, self._last_news = 0, 0.0

    def start(self) -> None:
        """Start a child process for the test runs that are left, if any. Those whose imports see GPUs come last."""
        if not self.progress.waiting:
            return
        self._plan = replace(self._plan, imports_see_gpus=all(step.imports_see_gpus for step in self.progress.waiting))
        self._plan.save(path := self._folder / "plan")
        command = [*interpreter(), "-P", "-m", "devtypes._pytest.replay.child", str(path)]
        start: Callable[..., subprocess.Popen[bytes]] = self._scratch.start if self._scratch else subprocess.Popen
        with open(self._folder / "output", "wb") as output:
            place = {"cwd": self._plan.invocation.folder, "env": self._driver.environment}
            self._child = start(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **place)
        self._started_before, self._last_news = self.progress.started, time.monotonic()

    def watch(self) -> bool:
        """Deal with a child that has ended or hangs, and return whether there is still one at work."""
        if self._child is None:
            return False
        status = self._child.poll()
        if self.progress.read():
            self._last_news = time.monotonic()
        allowed = self._seconds_allowed()
        if status is None and time.monotonic() - self._last_news < allowed:
            return True
        self._kill()
        self._note_loss(
            f"it took more than {allowed:.0f} s" if status is None else f"its process ended with status {status}"
        )
        self.start()
        return self._child is not None

    def close(self) -> None:
        """End the child, and record what was left undone and which files were protected."""
        self._kill()
        self.progress.read()
        if left := {step.test for step in (*self.progress.waiting, self.progress.running) if step is not None}:
            self._driver.journal.add_unfinished(f"the replay was stopped with {count(len(left), 'test')} left")
        if self._scratch is not None:
            self._scratch.write_to(self._driver.journal)

    def _note_loss(self, cause: str) -> None:
        """Record the test that a dead child was running as not checked.

        If it never got to a test, give up all of its tests, since another child would not either.
        """
        journal, progress = self._driver.journal, self.progress
        output = (self._folder / "output").read_text("utf-8", "replace").strip()
        if failures := re.findall(r"^INTERNALERROR> (.*)", output, re.MULTILINE):
            journal.add_unfinished(f"the replay failed inside pytest or devtypes: {failures[-1]}")
        if (step := progress.running) is not None:
            journal.add_not_checked(self._plan.tests[step.test].nodeid, f"in the scenario {step.scenario}, {cause}")
            progress.running = None
        elif progress.started == self._started_before:
            reason = f"{cause}: {output.rpartition(chr(10))[2]}"
            if self._plan.imports_see_gpus:  # The project may need a real GPU's packages then.
                journal.add_not_checked(
                    "the scenario own-choice", f"pytest does not start with GPUs in sight: {reason}"
                )
            else:
                journal.add_unfinished(f"the replay could not start: {reason}")
            progress.waiting.clear()

    def _seconds_allowed(self) -> float:
        if (step := self.progress.running) is not None:
            return _LEAST_SECONDS + _TIMES_SLOWER * self._plan.tests[step.test].seconds
        if self.progress.started == self._started_before:
            return _LEAST_SECONDS + _TIMES_SLOWER * self._seconds_to_collect
        return _SECONDS_TO_EXIT

    def _kill(self) -> None:
        if self._child is not None and self._child.poll() is None:
            with suppress(psutil.Error):
                for process in psutil.Process(self._child.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
            self._child.kill()
            self._child.wait()
        self._child = None
