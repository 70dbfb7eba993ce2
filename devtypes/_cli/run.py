"""`devtypes run`: an unchanged program on simulated GPUs."""

import argparse
import atexit
import builtins
import importlib.machinery
import os
import runpy
import shutil
import sys
import tempfile
import types
from pathlib import Path

from devtypes._core.errors import DevtypesError
from devtypes._core.settings import LEVELS, load_settings
from devtypes._runtime import simulate
from devtypes._runtime.events import levels, report
from devtypes._runtime.launch import children, supervision
from devtypes._runtime.tracking import frames

_INTERRUPTED = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "devtypes run [options] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument("--gpus", type=int, metavar="N", help="how many GPUs to simulate (default: 2)")
    devices.add_argument("--real", action="store_true", help="simulate nothing, and watch this machine's own devices")
    parser.add_argument("--strict", action="store_true", help="run under devtypes.strict()")
    for kind, default in levels.DEFAULTS.items():
        parser.add_argument(
            f"--{kind}", choices=LEVELS, help=f"set that level, and imply --strict (default: {default})"
        )
    parser.add_argument("--report", action="store_true", help="end with a table of transfers and syncs by source line")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the script and its arguments")


def main(options: argparse.Namespace) -> int:
    is_module = options.module is not None
    words = [*options.module, *options.program] if is_module else options.program[options.program[:1] == ["--"] :]
    if not words:
        raise DevtypesError("name a script to run, or a module with -m")
    sys.argv[:] = words
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0]))
    if not is_module and not os.access(words[0], os.R_OK):
        cause = "permission denied" if os.path.exists(words[0]) else "no such file"
        raise DevtypesError(f"cannot open {words[0]}: {cause}")

    settings = load_settings()
    facts: dict[str, object] = {"stubs": list(map(str, settings.stubs)), "packages": settings.packages}
    if not options.real:
        facts["gpus"] = count = next(each for each in (options.gpus, settings.gpus, 2) if each is not None)
        simulate(count)  # Refuses a bad count now, not when the program imports torch.
    if options.strict or settings.strict or any(getattr(options, kind) for kind in levels.DEFAULTS):
        facts["levels"] = levels.chosen(options, settings)
    folder = Path(tempfile.mkdtemp(prefix="devtypes-"))
    if options.report or settings.report:
        facts["report"] = str(folder)
    # Registered first, so that it runs after the program's threads, children and own exit handlers.
    atexit.register(_finish, os.getpid(), folder, "report" in facts)
    children.begin(**facts)

    try:
        with supervision.supervising(folder):
            if settings.packages:
                from devtypes import install_import_hook

                install_import_hook(settings.packages)
            _execute(words[0], is_module)
    except (Exception, KeyboardInterrupt) as error:
        if (trace := _trimmed(error)) is None and isinstance(error, ImportError):
            raise DevtypesError(f"cannot run {words[0]}: {error}") from None  # No line of the program ran.
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _execute(name: str, is_module: bool) -> None:
    if is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    elif os.path.isdir(name) or name.endswith((".zip", ".pyz", ".pyc")):
        runpy.run_path(name, run_name="__main__")
    else:
        # Unlike runpy, leave the script as __main__ for the threads and exit handlers that outlast its last line.
        path = os.path.abspath(name)
        script = sys.modules["__main__"] = types.ModuleType("__main__")
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        vars(script).update(__file__=path, __loader__=loader, __builtins__=builtins, __cached__=None)
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(script))


def _trimmed(error: BaseException) -> types.TracebackType | None:
    """The traceback without the frames that started the program, and without the watcher's if it spoke on purpose."""
    is_deliberate = isinstance(error, DevtypesError) or any("devtypes" in n for n in getattr(error, "__notes__", ()))
    entries, trace = [], error.__traceback__
    while trace is not None:
        module = trace.tb_frame.f_globals.get("__name__")
        if module not in (__name__, "runpy") and not (is_deliberate and frames.is_ours(trace.tb_frame)):
            entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):
        trace = types.TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


def _finish(process: int, folder: Path, wants_report: bool) -> None:
    if os.getpid() != process:
        return
    if wants_report:
        print(report.table(folder), file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
