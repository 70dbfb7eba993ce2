"""Record which of the project's functions some code has run, to know later which edits can affect it."""

import cProfile
import functools
import os
import sys
from collections.abc import Iterable
from types import CodeType

Reach = set[tuple[str, int]] | None
"""The file and the first line of each function that has run. None stands for any function at all."""

_ESCAPES = frozenset({"os.fork", "subprocess.Popen", "os.system", "os.posix_spawn", "_thread.start_new_thread"})
_ESCAPES |= {"_thread.start_joinable_thread", "_winapi.CreateProcess"}
"""The audit events after which the project's code may run where it is not seen."""


def joined(*reaches: Reach) -> Reach:
    """Return the union of several sets of functions that ran, or None (any function) if one of them is None."""
    if any(reach is None for reach in reaches):
        return None
    return {function for reach in reaches for function in reach or ()}


def reach_from(data: Iterable[Iterable[object]] | None) -> Reach:
    """Return a set of functions that ran, each as a file and a first line, from its JSON form."""
    return None if data is None else {(str(file), int(str(line))) for file, line in data}


class Tracer:
    """Records which functions under the folder `root` this thread calls from now on, unless `is_on` is false.

    Python's profiler does the noting, as it is written in C, and leaves `sys.settrace` to coverage.py and the probe.
    """

    def __init__(self, root: str, is_on: bool = True) -> None:
        self._root = root
        self._profile: cProfile.Profile | None = None
        self._started: set[CodeType] = set()
        self._tool: int | None = None
        self._has_escaped = False
        if not is_on:
            return
        if sys.version_info >= (3, 12):
            # There, only one profiler can be on at a time, and the tests may want it.
            monitoring = sys.monitoring
            self._tool = next((tool for tool in (4, 3) if monitoring.get_tool(tool) is None), None)
            if self._tool is not None:
                monitoring.use_tool_id(self._tool, "devtypes")
                monitoring.register_callback(self._tool, monitoring.events.PY_START, self._on_start)
                monitoring.set_events(self._tool, monitoring.events.PY_START)
                monitoring.restart_events()
        elif sys.getprofile() is None:
            self._profile = cProfile.Profile(subcalls=False, builtins=False)
            self._profile.enable()

    def watch_for_children(self) -> None:
        """From now on, treat starting a process or a thread as possibly running any of the project's functions.

        The hook cannot be removed, and would slow the simulator down.
        """
        if self._tool is not None or self._profile is not None:
            sys.addaudithook(self._on_audit_event)

    def take(self) -> Reach:
        """Return the functions that have run since the last call, or None if some may have run unseen."""
        is_complete = not self._has_escaped and (self._tool is not None or self._profile is not None)
        if self._profile is not None:
            current: object = sys.getprofile()
            is_complete &= current is self._profile  # The tests may have put their own in its place.
            self._profile.disable()
            self._started = {entry.code for entry in self._profile.getstats() if isinstance(entry.code, CodeType)}
            self._profile.clear()
            self._profile.enable()
        started, self._started, self._has_escaped = self._started, set(), False
        if sys.version_info >= (3, 12) and self._tool is not None:
            sys.monitoring.restart_events()
        if not is_complete or any(code.co_qualname == "ThreadPoolExecutor.submit" for code in started):
            return None
        functions = (code for code in started if code.co_name != "<module>")
        return {(name, code.co_firstlineno) for code in functions for name in names_under(self._root, code.co_filename)}

    def stop(self) -> None:
        """Stop recording function calls, for good."""
        if self._profile is not None:
            self._profile.disable()
        if sys.version_info >= (3, 12) and self._tool is not None:
            sys.monitoring.set_events(self._tool, 0)
            sys.monitoring.free_tool_id(self._tool)
        self._profile = self._tool = None

    def _on_start(self, code: CodeType, offset: int) -> object:
        self._started.add(code)
        return vars(sys)["monitoring"].DISABLE

    def _on_audit_event(self, event: str, arguments: object) -> None:
        if event in _ESCAPES and not self._is_importing_library():
            self._has_escaped = True

    def _is_importing_library(self) -> bool:
        """Return whether a library's top level is running. What that starts runs none of the project's code."""
        frame = sys._getframe(1)
        while frame.f_back is not None and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        is_import = frame.f_back is not None and "importlib" in frame.f_back.f_code.co_filename
        return is_import and not names_under(self._root, frame.f_code.co_filename)


@functools.cache
def names_under(root: str, file: str) -> frozenset[str]:
    """Return the paths that a file has under `root`, however it was spelled when it was imported."""
    if file.startswith("<") or "site-packages" in file.removeprefix(root):
        return frozenset()
    spellings = ((os.path.abspath(file), root), (os.path.realpath(file), os.path.realpath(root)))
    inside = (os.path.relpath(path, top) for path, top in spellings if path.startswith(os.path.join(top, "")))
    return frozenset(os.path.join(root, name) for name in inside)
