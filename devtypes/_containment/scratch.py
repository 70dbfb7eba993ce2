"""The scratch folder that takes the writes of contained code, and the ways for a process to enter it."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from devtypes._containment import backstop, guard, libraries, redirect, refusals, renames
from devtypes._containment.changes import Change, in_layer
from devtypes._containment.stand_ins import StandIns
from devtypes._containment.union import Union
from devtypes._core.errors import DevtypesError
from devtypes._core.locations import BOOT, SCRATCH_VARIABLE

Method = Literal["overlay", "backstop", "guard"]
"""How writes are kept from the user's files.

With "overlay" the kernel redirects them all. With the others, Python's are redirected, and the rest are refused: by the
kernel with "backstop", and by an audit hook with "guard".
"""


@dataclass(frozen=True)
class Scratch:
    """A folder that takes the writes of contained processes."""

    folder: str
    method: Method
    passed: Sequence[str] = ()
    """The folders of devtypes' own, such as the journal's, in which writes really happen."""

    def confine(self) -> None:
        """Have the kernel contain this process and its children for good. Call it right after a fork.

        Python's part of the work is `join`, which a Python that is started afterwards does by itself.
        """
        needs_own_temporary_folder = True
        if self.method == "overlay":
            from devtypes._containment import overlay

            needs_own_temporary_folder = not overlay.enter(Path(self.folder, "layers"), [self.folder, *self.passed])
        elif self.method == "backstop":
            backstop.enter([self.folder, *self.passed])
        os.environ.update(self.variables(needs_own_temporary_folder))
        if needs_own_temporary_folder:
            tempfile.tempdir = self._temporary_folder

    def variables(self, with_temporary_folder: bool = True) -> dict[str, str]:
        """Return the environment variables that make a Python that starts with them call `join`."""
        paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path and path != str(BOOT)]
        variables = {SCRATCH_VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join([str(BOOT), *paths])}
        if with_temporary_folder:  # C code and sockets need one that they can really write to.
            variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._temporary_folder)
        if self.method != "overlay":
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        return variables

    def join(self) -> ExitStack:
        """Do Python's part of the containment in this process, until the returned stack is closed."""
        stand_ins = StandIns()
        if self.method == "overlay":
            renames.install(stand_ins)
            return stand_ins
        union = Union(self.folder, self.passed)
        stand_ins.put(sys, "dont_write_bytecode", True)
        redirect.install(union, stand_ins)
        libraries.install(union, stand_ins)
        stand_ins.replace_references()
        if self.method == "guard":
            rules = guard.rules(union, {SCRATCH_VARIABLE: json.dumps(asdict(self))})
            stand_ins.enter_context(refusals.refuse(rules, self.record_refusal))
        return stand_ins

    @contextmanager
    def in_this_process(self) -> Iterator[None]:
        """Contain this process until the block ends. Only the method "guard" can be undone."""
        before = {name: os.environ.get(name) for name in self.variables()}
        temporary_folder = tempfile.tempdir
        self.confine()
        try:
            with self.join():
                yield
        finally:
            tempfile.tempdir = temporary_folder
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value

    def record_refusal(self, action: str) -> None:
        """Note something that a contained process was not allowed to do."""
        with suppress(OSError), open(Path(self.folder, "refused"), "a", encoding="utf-8") as file:
            file.write(json.dumps(action) + "\n")

    def refusals(self) -> list[str]:
        """Return what the contained processes were not allowed to do, as in "starting git"."""
        with suppress(FileNotFoundError):
            return sorted(set(map(json.loads, Path(self.folder, "refused").read_text("utf-8").split("\n")[:-1])))
        return []

    def changes(self) -> list[Change]:
        """Return what would have happened to the user's files. New temporary files are left out."""
        found = dict(self._overlay_changes() if self.method == "overlay" else self._union_changes())
        temporary, current = Path(tempfile.gettempdir()).resolve(), Path.cwd()
        return sorted(
            (path, kind)
            for path, kind in found.items()
            if kind != "added" or Path(path).parent not in {temporary, Path("/dev/shm")} - {current}
        )

    @property
    def _temporary_folder(self) -> str:
        return os.path.join(self.folder, "t")  # The path of a socket in it must fit in 104 bytes on a Mac.

    def _overlay_changes(self) -> Iterator[Change]:
        from devtypes._containment import overlay

        for written, original in overlay.layers_in(Path(self.folder, "layers")):
            yield from in_layer(written, original)

    def _union_changes(self) -> Iterator[Change]:
        union = Union(self.folder, self.passed)
        for path, is_replaced in union.hidden_paths():
            yield path, "changed" if is_replaced else "deleted"
        for written, original in union.roots():
            yield from in_layer(written, original)


@contextmanager
def scratch_folder(passed: Sequence[Path] = (), may_fork: bool = True) -> Iterator[Scratch]:
    """Make a scratch folder for this block, with the strongest method that works here.

    `passed` are folders of devtypes' own that contained processes must really write to. Trying a method takes a fork.
    """
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="devtypes-", ignore_cleanup_errors=True))
            for name in ("layers", "t"):
                os.mkdir(os.path.join(folder, name))
        except OSError as error:
            if may_fork:
                raise DevtypesError(f"cannot make a scratch folder in {tempfile.gettempdir()}: {error}") from None
            folder = os.path.join(tempfile.gettempdir(), f"devtypes-{os.urandom(4).hex()}")  # Writes are refused.
        scratch = Scratch(os.path.realpath(folder), "guard", [os.path.realpath(path) for path in passed])
        methods: list[Method] = ["overlay", "backstop"] if sys.platform == "linux" else ["backstop"]
        for method in methods if may_fork and hasattr(os, "fork") else []:
            if _works_in_a_child(replace(scratch, method=method).confine):
                scratch = replace(scratch, method=method)
                break
        yield scratch


def join_inherited() -> None:
    """Do Python's part of the containment that this process has inherited, until it ends."""
    Scratch(**json.loads(os.environ[SCRATCH_VARIABLE])).join()


def _works_in_a_child(attempt: Callable[[], object]) -> bool:
    """Try something that cannot be undone in a forked child, and return whether it succeeded."""
    if not (pid := os.fork()):
        status = 1
        try:
            attempt()
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0
