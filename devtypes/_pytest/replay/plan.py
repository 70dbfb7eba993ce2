"""The tests that a child pytest is to rerun, and how far it has got. Both are files that it shares with its parent."""

import json
from dataclasses import asdict, dataclass
from io import FileIO
from pathlib import Path
from typing import NamedTuple, Self


@dataclass
class RecordedTest:
    """One test as it ran under plain pytest."""

    nodeid: str
    has_passed: bool = True
    seconds: float = 0.0


@dataclass(frozen=True)
class Invocation:
    """What a child needs to start pytest as the user started it."""

    arguments: list[str]
    plugins: list[str]
    folder: str
    argv: list[str]
    search_path: list[str]


class Step(NamedTuple):
    """One run of a test that the replay has to make: which test, in which variant of which scenario."""

    test: int
    """Its position in the plan."""
    scenario: str = "moved"
    variant: int = 0
    imports_see_gpus: bool = False


@dataclass(frozen=True)
class Plan:
    """The tests that one child replays, in order."""

    invocation: Invocation
    tests: list[RecordedTest]
    journal: str
    log: str
    """The file of `Progress`."""
    imports_see_gpus: bool = False
    """Which kind of steps this child takes."""

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), "ascii")

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_text("ascii"))
        fields["invocation"] = Invocation(**fields["invocation"])
        fields["tests"] = [RecordedTest(**test) for test in fields["tests"]]
        return cls(**fields)


class Progress:
    """The queue of test runs left to replay, kept in a file. Children append to it, and everyone reads the new lines.

    At first there is a step in the scenario `moved` for each test. Those steps add the others that are worth taking.
    """

    def __init__(self, plan: Plan) -> None:
        self.waiting = dict.fromkeys(map(Step, range(len(plan.tests))))
        self.running: Step | None = None
        self.started = 0
        """How many steps have begun."""
        self._path, self._offset = plan.log, 0
        self.read()

    def add(self, event: str, step: Step) -> None:
        """Record that a run of a test is "wanted", has "started" or has "ended"."""
        with FileIO(self._path, "a") as file:
            file.write(json.dumps([event, *step]).encode() + b"\n")

    def read(self) -> bool:
        """Update the queue from the new lines of its file, and return whether there were any."""
        with FileIO(self._path) as file:
            file.seek(self._offset)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self._offset += len(line) + 1
            event, *fields = json.loads(line)
            if event == "wanted":
                self.waiting[Step(*fields)] = None
            elif event == "started":
                self.running = Step(*fields)
                self.waiting.pop(self.running, None)
                self.started += 1
            else:
                self.running = None
        return bool(lines)

    def next_group(self, imports_see_gpus: bool) -> list[Step]:
        """Return the waiting test runs of one variant of one scenario, which can share their wider fixtures."""
        steps = [step for step in self.waiting if step.imports_see_gpus == imports_see_gpus]
        return [step for step in steps if step[1:] == steps[0][1:]]
