"""What a replay is to do, and how far it has got. Both are files, which the parent and the child share."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self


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


@dataclass(frozen=True)
class Plan:
    """The tests that one child replays, in order."""

    invocation: Invocation
    tests: list[RecordedTest]
    journal: str
    progress: str
    """A file to which the child adds one byte when it has collected the tests, and one more after each test."""

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), "ascii")

    @classmethod
    def load(cls, path: Path) -> Self:
        fields = json.loads(path.read_text("ascii"))
        fields["invocation"] = Invocation(**fields["invocation"])
        fields["tests"] = [RecordedTest(**test) for test in fields["tests"]]
        return cls(**fields)

    def add_step(self) -> None:
        """Tell the parent that the collection, or one more test, is done."""
        with open(self.progress, "ab") as file:
            file.write(b".")

    def steps_done(self) -> int:
        """Return 0 while the child collects, and then one more than the number of tests that it has finished."""
        return Path(self.progress).stat().st_size
