"""What all the intercepted calls of one process share: the GPUs, and what is known of the project's objects."""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.tracking import placement


class Objects:
    """A set of objects that goes by identity and keeps none alive. One that has no weak reference is never in it."""

    def __init__(self) -> None:
        self._members: Any = WeakIdKeyDictionary()

    def add(self, member: object, note: Any = True) -> None:
        with suppress(TypeError):
            self._members[member] = note

    def get(self, member: object) -> Any:
        """Return the note that a member was added with, or None if it is no member."""
        return self._members.get(member) if self._members and type(member).__weakrefoffset__ else None

    def has_any(self, candidates: Iterable[object]) -> bool:
        return bool(self._members) and any(map(self.get, candidates))


class Stage:
    """The state that all intercepted calls share: the simulated GPUs, and what is known of the project's objects."""

    def __init__(self, gpus: Gpus, note_gap: Callable[[str, str, int], None], always_shows_gpus: bool) -> None:
        self.gpus = gpus
        self.note_gap = note_gap
        """Records that code ran on the CPU only. It takes a file, a reason and a line."""
        self.always_shows_gpus = always_shows_gpus
        """Whether imports and tests see the GPUs too, and not only lifted calls."""
        self.files: set[str] = set()
        """The project's files whose functions pass the gate."""
        self.import_asked_for_gpus = False
        self.project_sets_default = False
        """Whether one of those files makes a GPU the default device."""
        self.built_for_cpu = Objects()
        """The objects whose constructor a test has told to use the CPU."""
        self.told_of_gpu = Objects()
        """The objects whose constructor was given the GPU. The note is the names of its parameters."""
        self.keeping_default_device = Objects()
        """The modules that store their constructor's default for `device`, which `Module.to()` does not change."""
        self.used = Objects()
        """The objects in which a call of this run has stored a tensor."""
        self.last_traits = Objects()
        """The objects that were called in this run. The note is the traits of the latest call."""
        self._lent: ExitStack | None = None
        self.show_gpus(False)

    def show_gpus(self, is_shown: bool) -> None:
        self.gpus.show(is_shown or self.always_shows_gpus)

    @property
    def has_tensors_on_gpu(self) -> bool:
        return self._lent is not None

    def keep_on_gpu(self) -> None:
        """Let whatever comes to a GPU stay there, through later calls and a backward pass, until `bring_back`.

        A test does not notice, since its own operations are not watched.
        """
        if self._lent is None:
            self._lent = ExitStack()
            self._lent.enter_context(placement.temporary_placements())

    def bring_back(self) -> None:
        """Put every tensor that has come to a GPU back on the CPU, as if its user had moved it there."""
        if self._lent is not None:
            self._lent.close()
            self._lent = None

    def start_run(self) -> None:
        self.bring_back()
        self.used, self.last_traits = Objects(), Objects()

    def is_own_class(self, kind: type) -> bool:
        """Return whether the project defines a class or one of its bases."""
        modules = (sys.modules.get(base.__module__) for base in kind.__mro__)
        return any(getattr(module, "__file__", None) in self.files for module in modules)
