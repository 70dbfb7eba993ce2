"""Probes all the files of a request.

This process starts the simulation. A child of it imports the files that share a search path, once, and forks a child
of its own for each module and function. If an import takes that child with it, another starts without the file.
"""

import ast
import gc
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from devtypes._containment.isolation import isolated
from devtypes._containment.scratch import Scratch, scratch_folder
from devtypes._core.sources import SourceError
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._ops import RuleBook
from devtypes._rules import guesses
from devtypes._runtime import contexts, session
from devtypes._runtime.backends.common import scripted
from devtypes._runtime.base import mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.handlers.routing import Router
from devtypes._runtime.tracking import frames
from devtypes._scenarios.probing import children, files, limits, probe, shrink_layers
from devtypes._scenarios.probing.children import Child, Lost
from devtypes._scenarios.probing.examples.supplied import Supplier
from devtypes._scenarios.probing.files import Target
from devtypes._scenarios.probing.missing_packages import MissingPackages
from devtypes._scenarios.probing.operations import OperationCounter
from devtypes._scenarios.probing.reading.callees import Callee, callees_in
from devtypes._scenarios.probing.requests import Request, Result
from devtypes._scenarios.probing.rounds import Rounds, Survey, Task, defines_any, unimported_functions
from devtypes._scenarios.probing.search.attempts import describe
from devtypes._scenarios.probing.search.knowledge import Knowledge

Supervisor = Callable[[Result, Callable[[], Result]], Result]
"""Is given each piece of work, after its empty result. It does the work, or returns a result that it knows already."""
_Message = Result | Path | int | None
"""A result, the file whose import begins, the number of callees in the round that begins, or None at the end."""


def run(
    request: Request, expect: Callable[[int], object], supervise: Supervisor = lambda result, work: work()
) -> Generator[Result, None, None]:
    """Yield the result of each import, module and function. `expect` is told how many more results are coming."""
    trees: dict[Path, ast.Module] = {}
    for file in request.files:
        try:
            trees[file] = files.parse(file)
        except SyntaxError as error:
            yield Result(file, error.lineno or 0, failure=error.msg)
        except (SourceError, ValueError, RecursionError, MemoryError) as error:
            yield Result(file, failure=str(error) or type(error).__name__)
    if request.only:
        trees = {file: tree for file, tree in trees.items() if defines_any(tree, request.only)}
    groups: dict[tuple[Path, ...], list[Target]] = {}
    for target in files.targets(trees, request.roots):
        groups.setdefault(target.path, []).append(target)
    with ExitStack() as stack:
        scratch = (
            None if request.allow_writes else stack.enter_context(scratch_folder(in_this_process=not request.jobs))
        )
        stack.enter_context(contexts.simulate(accelerator=request.accelerator))
        assert gpus.simulated is not None
        gpus.simulated.may_compile = False
        shrink_layers.install(patches := stack.enter_context(Patches()))
        scripted.run_functions_as_python(patches)
        os.environ["MPLBACKEND"] = "Agg"  # Or a function that shows a plot would open a window, and wait.
        scheduler = _Scheduler(request, trees, scratch, supervise)
        for targets in groups.values():
            for message in scheduler.in_children(targets) if request.jobs else scheduler.in_this_process(targets):
                if isinstance(message, Result):
                    yield message
                elif isinstance(message, int):
                    expect(message)
        if scratch is not None and trees:
            scratch.write_to(journal := MemoryJournal())
            yield Result(next(iter(trees)), rows=journal.take())


class _Scheduler:
    """Imports files and probes what they define, each within the limits."""

    def __init__(
        self, request: Request, trees: dict[Path, ast.Module], scratch: Scratch | None, supervise: Supervisor
    ) -> None:
        self._request, self._trees, self._scratch = request, trees, scratch
        self._supervise = supervise
        self._journal = MemoryJournal()
        self._counter = OperationCounter(self._journal)
        self._survey = Survey(request, trees)
        self._supplier: Supplier | None = None
        self._missing = MissingPackages()
        owners = frames.Owners(request.packages)
        owners |= {frame.f_code.co_filename: frames.Owner.LIBRARY for frame in frames.stack()}
        owners |= {str(file): frames.Owner.USER for file in request.files}  # Even if they are installed.
        frames.use(owners)
        mode.watcher.use(Router(RuleBook(request.stubs), self._counter))
        torch.set_num_threads(1)  # A pool of threads does not survive a fork.
        _warm_up()

    def in_this_process(self, targets: list[Target]) -> Iterator[_Message]:
        """Probe files that share a search path without starting a child."""
        with self._scratch.in_this_process() if self._scratch else nullcontext():
            yield from self._import_and_probe(targets)

    def in_children(self, targets: list[Target]) -> Iterator[_Message]:
        """Probe files that share a search path in a child, and start another if an import ends that one."""
        imported: dict[tuple[Path, str], Result] = {}
        while targets:
            child = Child(partial(self._import_and_probe, targets), self._request.limits, self._scratch)
            importing: Path | None = targets[0].file
            try:
                while (message := child.receive()) is not None:
                    if isinstance(message, Path):
                        importing = message
                        child.start_clock()
                    elif isinstance(message, int):
                        importing = None
                        child.stop_clock()
                    elif importing and imported.setdefault((message.file, message.name), message) is not message:
                        continue
                    yield message
                return
            except Lost as lost:
                failed = [target.file for target in targets if importing in (target.file, None)]
                for target in (target for target in targets if target.file in failed):
                    yield from self._failed_import(target, Result(target.file, failure=str(lost)))
                failed += [result.file for result in imported.values() if result.failure]
                targets = [target for target in targets if target.file not in failed]
            finally:
                child.end()

    def _import_and_probe(self, targets: Sequence[Target]) -> Iterator[_Message]:
        request, found, self._missing = self._request, list[Callee](), MissingPackages()
        with _importing_from(targets[0].path):
            for target in targets:
                yield target.file
                result = self._guarded(Result(target.file), partial(self._import, target, found))
                yield from self._failed_import(target, result) if result.failure else [result]
            yield 0
            if request.supplier is not None:
                yield (loaded := self._guarded(Result(request.supplier[0]), self._load_supplier))
                found = [] if loaded.failure else found
            with guesses.disabled(request.disabled_guesses):
                rounds = Rounds(request, found, self._survey, self._supplier)
            rounds.knowledge.lacks_packages = self._missing.were_needed
            for tasks in rounds:
                yield len(tasks)
                for task, result in self._probe_all(tasks, rounds.knowledge):
                    rounds.note(task, result)
                    yield result
        yield None

    def _failed_import(self, target: Target, result: Result) -> Iterator[Result]:
        """Yield the results for a file that cannot be imported. That is an error only if it may define a module."""
        if not target.has_modules:
            yield from unimported_functions(result, self._trees[target.file])
            result.failure = ""
        yield result

    def _probe_all(self, tasks: list[Task], knowledge: Knowledge) -> Iterator[tuple[Task, Result]]:
        """Probe a batch of modules or functions, and yield each task with its result."""
        yield from ((task, task.result(task.obstacle)) for task in tasks if task.obstacle)
        tasks = [task for task in tasks if not task.obstacle]
        work = partial(self._probe, knowledge)
        if not self._request.jobs:
            yield from zip(tasks, map(work, tasks, range(len(tasks), 0, -1)), strict=True)
            return
        gc.freeze()  # Or each child would copy every page that it collects.
        for task, answer in children.map_in_children(tasks, work, self._request.jobs, self._request.limits):
            yield task, task.result(str(answer)) if isinstance(answer, Lost) else answer

    def _import(self, target: Target, found: list[Callee]) -> Result:
        tree = self._trees[target.file]
        end = None if target.has_modules else files.work_starts_at(tree)
        with session.recording(Recorder(self._journal, keep_going=True)), self._missing.replaced():
            try:
                module = files.load(target) if end is None else files.load_definitions(target, tree, end)
            except Exception as error:
                if not (lacks := self._missing.error_of(target.name)) and target.has_modules:
                    raise
                try:  # Its top level needs a package or a file, as a script's does. Its definitions may not.
                    module = files.load_definitions(target, tree, files.work_starts_at(tree) or len(tree.body))
                except Exception:
                    return Result(target.file, failure=lacks or describe(error))
        found += callees_in(target.file, tree, module)
        lacks = self._missing.error_of(module.__name__) if target.has_modules else ""
        return Result(target.file, lacks=lacks)

    def _load_supplier(self) -> Result:
        assert self._request.supplier is not None
        self._supplier = Supplier(*self._request.supplier)
        return Result(self._request.supplier[0])

    def _probe(self, knowledge: Knowledge, task: Task, left: int = 1) -> Result:
        work = partial(probe.run, task, self._request, knowledge, self._counter, self._journal)
        refused: list[str] = []
        with _torch_restored(), isolated(refused.append, for_good=bool(self._request.jobs)):
            result = self._guarded(replace(task.result(), known=list(knowledge.reported)), work, left)
        for action in dict.fromkeys(refused):
            self._journal.add_refused(f"{action}, in {task.callee.name}")
        result.rows += self._journal.take()
        if result.is_contrived:
            result.rows = [row for row in result.rows if row[0] != "passage"]
        return result

    def _guarded(self, result: Result, work: Callable[[], Result], left: int = 1) -> Result:
        """Do some work within the limits and return its result. If it fails, return `result` with the reason."""
        return self._supervise(result, partial(self._within_limits, result, work, left))

    def _within_limits(self, result: Result, work: Callable[[], Result], left: int) -> Result:
        folder = os.getcwd()
        try:
            with limits.enforced(self._request.limits, left):
                result = work()
        except limits.OutOfTime as error:
            result.failure = str(error)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not self._request.jobs:
                raise
            is_large = limits.is_out_of_memory(error)
            result.failure = limits.too_large(self._request.limits) if is_large else describe(error)
        os.chdir(folder)
        result.rows = self._journal.take()
        return result


def _warm_up() -> None:
    """Load what torch imports lazily, so that no child repeats that and no module's time limit interrupts it."""
    layer = torch.nn.Sequential(torch.nn.Conv1d(1, 1, 1), torch.nn.Linear(1, 1)).to(0)
    output = layer(torch.ones(1, 1, 1).to(0))
    output.backward(torch.ones_like(output))


@contextmanager
def _importing_from(folders: Sequence[Path]) -> Iterator[None]:
    """Put folders first on `sys.path`, and forget their modules on exit, as another folder may use the same names."""
    path, argv, known = sys.path[:], sys.argv, set(sys.modules)
    sys.path[:0] = map(str, folders)
    try:
        yield
    finally:
        folders = [*folders, *(Path(entry) for entry in sys.path if entry not in path)]
        tops = {name for name in sys.modules.keys() - known if "." not in name and _is_from(name, folders)}
        sys.path[:], sys.argv = path, argv
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]


def _is_from(name: str, folders: Sequence[Path]) -> bool:
    return any(os.path.exists(folder / file) for folder in folders for file in (name, f"{name}.py"))


@contextmanager
def _torch_restored() -> Iterator[None]:
    """Restore torch's global switches and the current GPU on exit, so that one module cannot affect the next."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        is_deterministic = torch.are_deterministic_algorithms_enabled()
        stack.callback(_restore_determinism, is_deterministic, warn_only)
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.enter_context(torch.accelerator.device_index(torch.accelerator.current_device_index()))
        yield


def _restore_determinism(is_on: bool, warn_only: bool) -> None:
    now = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    if now != (is_on, warn_only):  # Setting it imports the compiler, which takes seconds.
        torch.use_deterministic_algorithms(is_on, warn_only=warn_only)
