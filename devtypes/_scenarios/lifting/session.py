"""Sets a process up to run tests' calls on a simulated GPU, which only the project's own code can see."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from devtypes._core.hardware import Accelerator
from devtypes._diagnostics.journal import Journal
from devtypes._rules import guesses
from devtypes._runtime import session
from devtypes._runtime.backends.common import scripted
from devtypes._runtime.base import environment, mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus
from devtypes._runtime.events import policy
from devtypes._runtime.tracking import frames, placement
from devtypes._runtime.tracking.observing import CallObserver
from devtypes._scenarios import checkpoints, choosing
from devtypes._scenarios.lifting.calls import Lifter
from devtypes._scenarios.lifting.gate import gate
from devtypes._scenarios.lifting.importing import Finder
from devtypes._scenarios.lifting.triage import Triage


@contextmanager
def lifting(
    accelerator: Accelerator,
    index: int,
    is_projects: Callable[[str, Path], bool],
    journal: Journal,
    always_shows_gpus: bool,
    **config: Any,
) -> Iterator[tuple[Lifter, Triage]]:
    """Run calls into the project on the simulated GPU of this index, while GPU 0 is the current one.

    `is_projects` is given a module's name and its file. With `always_shows_gpus`, imports and the tests themselves see
    the GPUs too. `config` is added to the run configuration. Child processes run as they would without the lift.
    """
    with ExitStack() as stack:
        stack.enter_context(guesses.disabled(config.get("disabled_guesses", ())))
        with environment.inheriting(coverage=str(journal.folder), tests=True, **config):
            stack.enter_context(session.simulating(max(index + 1, 2), accelerator))
            assert gpus.simulated is not None
            lifter = Lifter(gpus.simulated, index, journal, always_shows_gpus)
            stack.enter_context(session.recording(triage := Triage(journal, lifter)))
        if not always_shows_gpus:
            stack.enter_context(mode.switched_off())
        patches = stack.enter_context(Patches())
        checkpoints.install(patches, lifter.runner, triage.add)
        choosing.install(patches, lifter.runner, lifter.note_question, always_shows_gpus)
        scripted.run_functions_as_python(patches)
        patches.set(placement.tracker(), "on_cpu_operation", triage.check_callback)

        def note_unchecked(message: str, category: type[Warning]) -> None:
            if (frame := frames.user_frame()) is not None and frame.f_code.co_filename in lifter.stage.files:
                lifter.leave(frame.f_code.co_filename, message, frame.f_lineno)

        policy.current.watches_new_threads, policy.current.say = always_shows_gpus, note_unchecked
        finder = Finder(is_projects, lifter)
        sys.meta_path.insert(0, finder)
        stack.callback(sys.meta_path.remove, finder)
        patches.set(gate, "observer", CallObserver(journal) if config.get("observes_calls") else None)
        gate.handler = lifter  # A test's module may call the project as it is collected.
        stack.callback(setattr, gate, "handler", None)
        yield lifter, triage
