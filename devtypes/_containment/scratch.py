"""The scratch folder that takes the writes of contained code, and the ways for a process to enter it."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from devtypes._containment import backstop, guard, libraries, overlay, redirect, refusals, renames
from devtypes._containment.changes import Change, in_layer
from devtypes._containment.stand_ins import StandIns
from devtypes._containment.union import Union
from devtypes._core.errors import DevtypesError
from devtypes._core.locations import BOOT, SCRATCH_VARIABLE

if TYPE_CHECKING:
    from devtypes._diagnostics.journal import Journal

Method = Literal["overlay", "backstop", "guard"]
"""How writes are kept from the user's files.

With "overlay" the kernel redirects them all. With the others, Python's are redirected, and the rest are refused: by the
kernel with "backstop", and by an audit hook with "guard".
"""

_LAUNCHER = str(Path(__file__).with_name("launch.py"))


@dataclass(frozen=True)
class Scratch:
    """A folder that takes the writes of contained processes."""

    folder: str
    method: Method
    passed: Sequence[str] = ()
    """The folders of devtypes' own, such as the journal's, in which writes really happen."""

    @classmethod
    def from_json(cls, description: str) -> Self:
        """Return the scratch folder that another process has described."""
        return cls(**json.loads(description))

    def start(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        """Start a command in this scratch folder. The options are those of `subprocess.Popen`."""
        if self.method == "guard":
            environment = options.pop("env", os.environ)
            return subprocess.Popen(command, env={**environment, **self._variables(environment, True)}, **options)
        return subprocess.Popen([sys.executable, "-I", "-S", _LAUNCHER, self._as_json(), *command], **options)

    def confine(self) -> None:
        """Have the kernel contain this process and its children for good. The process must have one thread.

        Python's part of the work is `join`, which a Python that is started afterwards does by itself.
        """
        needs_own_temporary_folder = True
        if self.method == "overlay":
            needs_own_temporary_folder = not overlay.enter(Path(self.folder, "layers"), [self.folder, *self.passed])
        elif self.method == "backstop":
            backstop.enter([self.folder, *self.passed])
        os.environ.update(self._variables(os.environ, needs_own_temporary_folder))
        if needs_own_temporary_folder:
            tempfile.tempdir = self._temporary_folder

    def join(self) -> ExitStack:
        """Patch this process's file functions to work with the scratch folder, until the returned stack closes."""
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
            platform.uname()  # On Windows its first call starts cmd.exe, and importing torch calls it.
            rules = guard.rules(union, {SCRATCH_VARIABLE: self._as_json()})
            stand_ins.enter_context(refusals.refuse(rules, self._record_refusal))
        return stand_ins

    @contextmanager
    def in_this_process(self) -> Iterator[None]:
        """Contain this process until the block ends. Only the method "guard" can be undone like this."""
        before = {name: os.environ.get(name) for name in self._variables(os.environ, True)}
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

    def changes(self) -> list[Change]:
        """Return what would have happened to the user's files. New temporary files are left out."""
        found = dict(self._overlay_changes() if self.method == "overlay" else self._union_changes())
        temporary = {Path(tempfile.gettempdir()).resolve(), Path("/dev/shm")} - {Path.cwd()}
        return sorted(
            change for change in found.items() if change[1] != "added" or Path(change[0]).parent not in temporary
        )

    def refusals(self) -> list[str]:
        """Return what the contained processes were not allowed to do, as in "starting git"."""
        with suppress(FileNotFoundError):
            return sorted(set(map(json.loads, Path(self.folder, "refused").read_text("ascii").split("\n")[:-1])))
        return []

    def write_to(self, journal: "Journal") -> None:
        """Record the files that were protected, and what was refused."""
        for path, change in self.changes():
            journal.add_protected(path, change)
        for action in self.refusals():
            journal.add_refused(action)

    @property
    def _temporary_folder(self) -> str:
        return os.path.join(self.folder, "t")  # The path of a socket in it must fit in 104 bytes on a Mac.

    def _as_json(self) -> str:
        return json.dumps(asdict(self))

    def _variables(self, environment: Mapping[str, str], with_temporary_folder: bool) -> dict[str, str]:
        """Return the variables to add to an environment, so that a Python that starts with it calls `join`."""
        paths = [path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if path and path != str(BOOT)]
        variables = {SCRATCH_VARIABLE: self._as_json(), "PYTHONPATH": os.pathsep.join([str(BOOT), *paths])}
        if with_temporary_folder:  # C code and sockets need one that they can really write to.
            variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._temporary_folder)
        if self.method != "overlay":
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        return variables

    def _record_refusal(self, action: str) -> None:
        with suppress(OSError), open(Path(self.folder, "refused"), "a", encoding="ascii") as file:
            file.write(json.dumps(action) + "\n")

    def _overlay_changes(self) -> Iterator[Change]:
        for written, original in overlay.layers_in(Path(self.folder, "layers")):
            yield from in_layer(written, original)

    def _union_changes(self) -> Iterator[Change]:
        union = Union(self.folder, self.passed)
        for path, is_replaced in union.hidden_paths():
            yield path, "changed" if is_replaced else "deleted"
        for written, original in union.roots():
            yield from in_layer(written, original)


@contextmanager
def scratch_folder(passed: Sequence[Path] = (), in_this_process: bool = False) -> Iterator[Scratch]:
    """Make a scratch folder for this block, with the strongest method that works on this machine.

    `passed` are folders of devtypes' own that contained processes must really write to. With `in_this_process`, no
    child is started, and the method is one that can be undone.
    """
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="devtypes-", ignore_cleanup_errors=True))
            for name in ("layers", "t"):
                os.mkdir(os.path.join(folder, name))
        except OSError as error:
            if not in_this_process:
                raise DevtypesError(f"cannot make a scratch folder: {error}") from None
            # The caller runs in a sandbox of its own. With a folder that does not exist, every write is refused.
            folder = os.path.join(tempfile.gettempdir(), f"devtypes-{os.urandom(4).hex()}")
        scratch = Scratch(os.path.realpath(folder), "guard", [os.path.realpath(path) for path in passed])
        yield scratch if in_this_process else _strongest(scratch)


def join_inherited() -> None:
    """Install the Python file redirection for the scratch folder that the environment names, until the process ends."""
    Scratch.from_json(os.environ[SCRATCH_VARIABLE]).join()


def _strongest(scratch: Scratch) -> Scratch:
    """Return `scratch` with the strongest method of containing writes that works on this machine.

    Each is tried in a child, since a failed attempt cannot be undone.
    """
    methods: dict[str, list[Method]] = {"linux": ["overlay", "backstop"], "darwin": ["backstop"]}
    for method in methods.get(sys.platform, []):
        attempt = replace(scratch, method=method)
        if attempt.start([], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0:
            return attempt
    return scratch
