"""Notes which of the user's lines work on GPU tensors, by themselves or through a library's code."""

from types import CodeType, FrameType
from typing import Any

from devtypes._diagnostics.journal import Journal, Where
from devtypes._runtime.base.mode import HANDLER_DEPTH, Args, Handler, Kwargs
from devtypes._runtime.tracking.frames import Owner, owner_of, stack, user_frame
from devtypes._runtime.tracking.passages import Passages
from devtypes._runtime.tracking.placement import MIXED, common_placement, first_gpu, tracker
from devtypes._source.instructions import file_name

__tracebackhide__ = True  # pytest then ends a traceback at the user's line.


class Coverage:
    """Writes to the journal each of the user's lines that has run an operation, on the CPU or on a GPU."""

    def __init__(self, journal: Journal, notes_passages: bool) -> None:
        """Start recording. Passages cost time, and are only of use if static findings are merged with the run's."""
        self._journal = journal
        self._passages = Passages(journal) if notes_passages else None
        self._sites: dict[Where, dict[tuple[int, int], CodeType]] = {"cpu": {}, "gpu": {}}
        self._noted: dict[Where, set[tuple[str, int]]] = {"cpu": set(), "gpu": set()}

    def around(self, handler: Handler) -> Handler:
        """Wrap a torch call's handler to also record the user's calling line as having run on the CPU or on a GPU."""
        done = self._sites["gpu"]
        if self._passages is not None:
            handler = self._passages.around(handler)

        def handle(function: Any, args: Args, kwargs: Kwargs) -> Any:
            result = handler(function, args, kwargs)
            frame = user_frame(HANDLER_DEPTH)
            if frame is not None and (site := (id(frame.f_code), frame.f_lasti)) not in done:
                place = common_placement((result, *args))
                place = first_gpu((result, args)) if place is MIXED else place
                where: Where = "gpu" if place is not None and place.on_gpu else "cpu"
                if where == "cpu" and (listener := tracker().on_cpu_operation) is not None:
                    listener(frame, args)
                if site not in self._sites[where]:
                    self._sites[where][site] = frame.f_code
                    self._note(where, frame)
            return result

        return handle

    def note_constructor(self) -> None:
        """Record the user's running line as having run on the CPU. `torch.from_numpy` and its like have no handler."""
        frame = user_frame()
        if frame is not None and (site := (id(frame.f_code), frame.f_lasti)) not in self._sites["cpu"]:
            self._sites["cpu"][site] = frame.f_code
            self._note("cpu", frame)

    def _note(self, where: Where, frame: FrameType) -> None:
        """Write the running line to the journal. For a GPU operation, write the lines that led to it too."""
        callers = [caller for caller in stack() if owner_of(caller) is Owner.USER] if where == "gpu" else [frame]
        for line in {(file_name(caller.f_code), caller.f_lineno) for caller in callers} - self._noted[where]:
            self._noted[where].add(line)
            self._journal.add_line(where, *line)
