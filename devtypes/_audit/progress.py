"""Show on standard error what the audit is doing."""

import sys

from tqdm import tqdm


class Progress:
    """The audit's progress display: one line that a terminal keeps up to date, or in a log one line for each stage."""

    def __init__(self) -> None:
        tqdm.monitor_interval = 0  # Its thread would be there at each fork.
        self._line = tqdm(bar_format="[{elapsed}] {desc}", leave=False, dynamic_ncols=True, disable=None)
        self._stage = ""

    def begin(self, stage: str) -> None:
        """Say that a stage begins, as in "running the tests"."""
        self._stage = stage
        if self._line.disable:
            print(f"devtypes: {stage}", file=sys.stderr, flush=True)
        self.update("")

    def update(self, state: str) -> None:
        """Show how far the current stage has got, as in "12 done"."""
        if not self._line.disable:
            self._line.set_description_str(f"{self._stage}: {state}" if state else self._stage)

    def close(self) -> None:
        """Remove the progress line from the terminal."""
        self._line.close()
