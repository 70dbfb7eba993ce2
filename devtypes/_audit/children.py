"""Start an engine in a child process, wait for it, and leave none of its processes behind."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from devtypes._audit.staging import Stage

_POLL_SECONDS = 0.1
_SECONDS_TO_CLEAN_UP = 5.0
_LONGEST_QUOTE = 300


class Child:
    """A child process whose output goes to a file in `folder`. With a `stage`, it runs on edited scratch files."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        cwd: Path,
        variables: Mapping[str, str] | None = None,
        stage: Stage | None = None,
    ) -> None:
        self._output = folder / "output"
        start: Callable[..., subprocess.Popen[bytes]] = stage.start if stage else subprocess.Popen
        environment = {**os.environ, **(variables or {})}
        with open(self._output, "wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._process = start(command, cwd=cwd, env=environment, **streams)

    def wait(self, meanwhile: Callable[[], object]) -> int:
        """Wait for the process and return its exit status, calling `meanwhile` now and then."""
        while True:
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(_POLL_SECONDS)
            meanwhile()

    def stop(self) -> None:
        """End the process and all that it started, after giving it a moment to remove its scratch folders."""
        if self._process.poll() is not None:
            return
        family: list[psutil.Process] = []
        with suppress(psutil.Error):
            family = psutil.Process(self._process.pid).children(recursive=True)
        if os.name == "posix":
            self._process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                self._process.wait(_SECONDS_TO_CLEAN_UP)
        self._process.kill()
        self._process.wait()
        for process in family:
            with suppress(psutil.Error):
                process.kill()

    def last_words(self, ignored: str = "\n") -> str:
        """Return the output line that most likely says why the process failed, skipping those that start `ignored`."""
        lines = [line.strip() for line in self._output.read_text("utf-8", "replace").splitlines() if line.strip()]
        lines = [line for line in lines if not line.startswith(ignored)]
        errors = [line for line in lines if re.search(r"Error:|ERROR:|error: (?!.*\]$)", line)]
        return (errors or lines or ["it printed nothing"])[-1].removeprefix("E ").strip()[:_LONGEST_QUOTE]
