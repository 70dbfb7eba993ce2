"""Probes all the files of a request.

This process starts the simulation. A child of it imports the files that share a search path, once, and forks a child
of its own for each module. If an import takes that child with it, another starts without the file.
"""

import ast
import gc
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch

from devtypes._containment.isolation import isolated
from devtypes._containment.scratch import Scratch, scratch_folder
from devtypes._core.sources import SourceError
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._ops import RuleBook
from devtypes._runtime import contexts, session
from devtypes._runtime.base import mode
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device import gpus
from devtypes._runtime.events.recorder import Recorder
from devtypes._runtime.handlers.routing import Router
from devtypes._runtime.tracking import frames
from devtypes._scenarios.probing import children, files, limits, modules, shrink_layers
from devtypes._scenarios.probing.children import Child, Lost
from devtypes._scenarios.probing.files import Target
from devtypes._scenarios.probing.modules import ModuleClass
from devtypes._scenarios.probing.operations import OperationCounter
from devtypes._scenarios.probing.requests import Request, Result
from devtypes._scenarios.probing.search import code
from devtypes._scenarios.probing.search.attempts import describe
from devtypes._scenarios.probing.search.call_sites import CallSites

_Message = Result | Path | int | None
"""A result, the file whose import begins, the number of modules once all are imported, or None at the end."""


def run(
    request: Request, expect: Callable[[int], object], should_run: Callable[[Result], bool] = lambda result: True
) -> Generator[Result, None, None]:
    """Yield the result of each import and each module. `expect` is told how many more modules are coming.

    `should_run` is given each one's empty result before it begins, and may settle it.
    """
    trees: dict[Path, ast.Module] = {}
    for file in request.files:
        try:
            trees[file] = files.parse(file)
        except SyntaxError as error:
            yield Result(file, error.lineno or 0, failure=error.msg)
        except (SourceError, ValueError, RecursionError, MemoryError) as error:
            yield Result(file, failure=str(error) or type(error).__name__)
    if request.only:
        trees = {
            file: tree
            for file, tree in trees.items()
            if any({name, node.name} & {*request.only} for name, node in files.classes_in(tree))
        }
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
        shrink_layers.install(stack.enter_context(Patches()))
        scheduler = _Scheduler(request, trees, scratch)
        scheduler.should_run = should_run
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
    """Imports files and probes their modules, each within the limits."""

    should_run: Callable[[Result], bool]

    def __init__(self, request: Request, trees: dict[Path, ast.Module], scratch: Scratch | None) -> None:
        self._request, self._trees, self._scratch = request, trees, scratch
        self._journal = MemoryJournal()
        self._counter = OperationCounter(self._journal)
        classes = {node.name for tree in trees.values() for _, node in files.classes_in(tree)}
        self._call_sites = CallSites(dict.fromkeys((*trees, *request.callers)), classes)
        owners = frames.Owners(request.packages)
        owners |= {frame.f_code.co_filename: frames.Owner.LIBRARY for frame in frames.stack()}
        owners |= {str(file): frames.Owner.USER for file in request.files}  # Even if they are installed.
        frames.use(owners)
        mode.watcher.use(Router(RuleBook(request.stubs), self._counter))
        torch.set_num_threads(1)  # A pool of threads does not survive a fork.
        if request.jobs:
            _warm_up()

    def in_this_process(self, targets: list[Target]) -> Iterator[_Message]:
        """Probe files that share a search path without starting a child."""
        with self._scratch.in_this_process() if self._scratch else nullcontext():
            yield from self._import_and_probe(targets)

    def in_children(self, targets: list[Target]) -> Iterator[_Message]:
        """Probe files that share a search path in a child, and start another if an import ends that one."""
        imported: dict[Path, Result] = {}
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
                    elif not message.name and imported.setdefault(message.file, message) is not message:
                        continue
                    yield message
                return
            except Lost as lost:
                failed = [target.file for target in targets if importing in (target.file, None)]
                yield from (Result(file, failure=str(lost)) for file in failed)
                failed += [file for file, result in imported.items() if result.failure]
                targets = [target for target in targets if target.file not in failed]
            finally:
                child.end()

    def _import_and_probe(self, targets: Sequence[Target]) -> Iterator[_Message]:
        request, found = self._request, list[ModuleClass]()
        with _importing_from(targets[0].path):
            for target in targets:
                yield target.file
                yield self._guarded(Result(target.file), lambda: self._import(target, found))  # noqa: B023
            if request.only:
                found = [module for module in found if {module.name, module.name.split(".")[-1]} & {*request.only}]
            yield len(found)
            yield from (module.result(reason) for module in found if (reason := modules.obstacle(module)))
            found = [module for module in found if not modules.obstacle(module)]
            if not request.jobs:
                yield from map(self._probe, found, range(len(found), 0, -1))
            else:
                for kind in (module.kind for module in found if module.kind):
                    code.methods_of(kind)  # Parsed once, and not in each child.
                gc.freeze()  # Or each child would copy every page that it collects.
                for subject, answer in children.map_in_children(found, self._probe, request.jobs, request.limits):
                    yield subject.result(str(answer)) if isinstance(answer, Lost) else answer
        yield None

    def _import(self, target: Target, found: list[ModuleClass]) -> Result:
        with session.recording(Recorder(self._journal, keep_going=True)):
            module = files.load(target)
        found += modules.classes_in(target.file, self._trees[target.file], module)
        return Result(target.file)

    def _probe(self, subject: ModuleClass, left: int = 1) -> Result:
        arguments = subject, self._request, self._call_sites, self._counter, self._journal
        refused: list[str] = []
        with _torch_restored(), isolated(refused.append, for_good=bool(self._request.jobs)):
            result = self._guarded(subject.result(), lambda: modules.probe(*arguments), left)
        for action in dict.fromkeys(refused):
            self._journal.add_refused(f"{action}, in {subject.name}")
        result.rows += self._journal.take()
        return result

    def _guarded(self, result: Result, work: Callable[[], Result], left: int = 1) -> Result:
        """Do some work within the limits and return its result. If it fails, return `result` with the reason."""
        if not self.should_run(result):
            return result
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
    """Load what each child would otherwise load for itself."""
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
    """Restore the default dtype and the current GPU on exit, so that one module cannot affect the next."""
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.enter_context(torch.accelerator.device_index(torch.accelerator.current_device_index()))
        yield
