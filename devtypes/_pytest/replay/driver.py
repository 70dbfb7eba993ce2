"""Starts the children that replay tests, and starts another when a test crashes or hangs one."""

import math
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from tqdm import tqdm

from devtypes._containment.scratch import Scratch, scratch_folder
from devtypes._diagnostics.display import count
from devtypes._diagnostics.journal import Journal
from devtypes._pytest.replay.plan import Invocation, Plan, RecordedTest
from devtypes._runtime.launch.programs import interpreter

_POLL_SECONDS = 0.02
_LEAST_SECONDS, _TIMES_SLOWER = 120.0, 50
"""A step may take this long, plus this many times what it took plainly. A test may be replayed three times."""
_SECONDS_TO_EXIT = 20.0


class Driver:
    """Replays tests in children, which write what they find to the journal."""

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
            bar = stack.enter_context(tqdm(total=total, desc="Replaying", unit="test", leave=False, disable=None))
            while sum(worker.watch() for worker in workers) and time.monotonic() < deadline:
                bar.update(total - sum(worker.count_left() for worker in workers) - bar.n)
                time.sleep(_POLL_SECONDS)


class _Worker:
    """One share of the tests, and the child that is replaying it."""

    def __init__(self, driver: Driver, tests: list[RecordedTest], scratch: Scratch | None, seconds: float) -> None:
        self._driver, self._scratch, self._seconds_to_collect = driver, scratch, seconds
        self._folder = Path(tempfile.mkdtemp(prefix="replay-", dir=driver.journal.folder))
        self._plan = self._plan_for(tests)
        self._child: subprocess.Popen[bytes] | None = None
        self._steps, self._step_began = 0, 0.0

    def start(self) -> None:
        """Start a child for the tests of the plan."""
        self._plan.save(path := self._folder / "plan")
        command = [*interpreter(), "-P", "-m", "devtypes._pytest.replay.child", str(path)]
        start = self._scratch.start if self._scratch else subprocess.Popen
        with open(self._folder / "output", "wb") as output:
            place = {"cwd": self._plan.invocation.folder, "env": self._driver.environment}
            self._child = start(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **place)  # type: ignore[call-overload]
        self._steps, self._step_began = 0, time.monotonic()

    def count_left(self) -> int:
        """Return how many tests have not been replayed yet."""
        return len(self._plan.tests) - max(self._plan.steps_done() - 1, 0)

    def watch(self) -> bool:
        """Deal with a child that has ended or hangs, and return whether there is still one at work."""
        if self._child is None:
            return False
        status = self._child.poll()
        if (steps := self._plan.steps_done()) != self._steps:
            self._steps, self._step_began = steps, time.monotonic()
        if status is None and time.monotonic() - self._step_began < self._seconds_allowed():
            return True
        self._kill()
        if self.count_left():
            limit = f"it took more than {self._seconds_allowed():.0f} s"
            self._recover(limit if status is None else f"its process ended with status {status}")
        return self._child is not None

    def close(self) -> None:
        """End the child, and record what was left undone and which files were protected."""
        self._kill()
        if left := self.count_left():
            self._driver.journal.add_unfinished(f"the replay was stopped with {count(left, 'test')} left")
        if self._scratch is not None:
            self._scratch.write_to(self._driver.journal)

    def _recover(self, cause: str) -> None:
        """Go on after the test that the child was at. A child that never got to a test would fail again."""
        journal = self._driver.journal
        if self._steps:
            failed, *rest = self._plan.tests[self._steps - 1 :]
            journal.add_not_checked(failed.nodeid, f"in the replay, {cause}")
        else:
            output, rest = (self._folder / "output").read_text("utf-8", "replace").strip(), []
            journal.add_unfinished(f"the replay could not start: {cause}: {output.rpartition(chr(10))[2]}")
        self._plan = self._plan_for(rest)
        if rest:
            self.start()

    def _plan_for(self, tests: list[RecordedTest]) -> Plan:
        (progress := self._folder / "progress").write_bytes(b"")
        return Plan(self._driver.invocation, tests, str(self._driver.journal.folder), str(progress))

    def _seconds_allowed(self) -> float:
        if not self.count_left():
            return _SECONDS_TO_EXIT
        plain = self._plan.tests[self._steps - 1].seconds if self._steps else self._seconds_to_collect
        return _LEAST_SECONDS + _TIMES_SLOWER * plain

    def _kill(self) -> None:
        if self._child is not None and self._child.poll() is None:
            with suppress(psutil.Error):
                for process in psutil.Process(self._child.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        process.kill()
            self._child.kill()
            self._child.wait()
        self._child = None
