"""Decides what the probe calls, and in which order.

Modules come first. Then the other classes are built, then the public functions and methods are called, and last the
private ones that no caller has reached. Each round starts from the arguments that the earlier ones have found, and
leaves out what they have run.
"""

import ast
import functools
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

import torch

from devtypes._core.sources import SourceError, read_bytes
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import cause_of
from devtypes._rules import guesses
from devtypes._scenarios.probing import files
from devtypes._scenarios.probing.examples.call_sites import CallSites
from devtypes._scenarios.probing.examples.store import Examples
from devtypes._scenarios.probing.examples.supplied import Supplier
from devtypes._scenarios.probing.reading import code, tensor_lines
from devtypes._scenarios.probing.reading.callees import Callee
from devtypes._scenarios.probing.reading.classes import Classes
from devtypes._scenarios.probing.reading.guards import Aim, Line, innermost_function
from devtypes._scenarios.probing.reading.reach import Body
from devtypes._scenarios.probing.reading.tensor_lines import lines_of
from devtypes._scenarios.probing.requests import Request, Result
from devtypes._scenarios.probing.search import clues, order
from devtypes._scenarios.probing.search.knowledge import Knowledge
from devtypes._scenarios.ways import default_device
from devtypes._source.syntax import Definition, top_level

_MOST_SUBCLASSES = 2
_SMALLEST_BATCH, _MOST_BATCHES = 16, 8
"""A round is cut into batches, each of which learns from the earlier ones. No result may depend on `--jobs`."""
_DISTRIBUTION = re.compile(rb"^\[(build-system|tool\.poetry|tool\.setuptools[^\]]*|tool\.flit[^\]]*)\]", re.MULTILINE)


@dataclass
class Task:
    """One module or function to probe, with the lines that its calls should reach."""

    callee: Callee
    aims: list[Aim] = field(default_factory=list)
    """The lines that it should reach."""
    has_targets: bool = False
    """Whether the request itself names some of those."""
    kinds: list[type] = field(default_factory=list)
    """For a method, the classes on whose objects to try it: its own, and subclasses that inherit it."""
    obstacle: str = ""
    is_under_default_device: bool = False
    """Whether it has run before, and is now to run with the GPU as the default device."""

    def result(self, failure: str = "") -> Result:
        """Return an empty result for this task, with the reason why nothing was checked, if there is one."""
        callee = self.callee
        result = Result(callee.file, callee.line, callee.name, failure, "function", unreached=self.own_lines(self.aims))
        if self.is_under_default_device:
            result.kind, result.failure, result.is_contrived = "default-device", "", True
        elif callee.style in ("module", "constructor"):
            result.kind = "module" if callee.style == "module" else "constructor"
        return result

    def own_lines(self, aims: Sequence[Aim]) -> list[int]:
        """Return the numbers of those lines to reach that lie in the probed function's own file."""
        return sorted({aim.lines.start for aim in aims if aim.body.file == str(self.callee.file)})


class Survey:
    """Facts about the project that need no import: its files, its calls, and whether it is a library."""

    def __init__(self, request: Request, trees: Mapping[Path, ast.Module]) -> None:
        paths = list(dict.fromkeys((*trees, *request.callers)))
        definitions = (node for tree in trees.values() for _, node in _definitions(tree))
        self.call_sites = CallSites(paths, {node.name for node in definitions})
        self.files = {str(path) for path in paths if path in trees or not guesses.is_test(path)}
        self.default_devices = {variant for path in paths for variant in default_device.variants_mentioned(_read(path))}
        self.project_sets_default = any(default_device.sets_gpu(_read(path)) for path in trees)
        root = request.project
        self.is_library = root is not None and (
            (root / "setup.py").exists() or _DISTRIBUTION.search(_read(root / "pyproject.toml")) is not None
        )


def _read(path: Path) -> bytes:
    with suppress(SourceError):
        return read_bytes(path)
    return b""


def _imported_classes(project_files: Collection[str]) -> Iterator[type]:
    """Yield the classes of the project's files that have been imported, also of those that are not probed."""
    for name, module in sorted(sys.modules.items()):
        scope = vars(module) if type(module) is ModuleType else {}
        if scope.get("__file__") in project_files:
            yield from (value for value in scope.values() if issubclass(type(value), type) and value.__module__ == name)


def _definitions(tree: ast.Module) -> Iterator[tuple[str, ast.ClassDef | Definition]]:
    """Yield the classes, the methods and the top-level functions of a file, with their qualified names."""
    yield from ((node.name, node) for node in top_level(tree.body) if isinstance(node, Definition))
    for name, statement in files.classes_in(tree):
        yield name, statement
        yield from ((f"{name}.{node.name}", node) for node in statement.body if isinstance(node, Definition))


def defines_any(tree: ast.Module, names: Collection[str]) -> bool:
    """Return whether a file defines something that `--only` names, or a class that may inherit it."""
    wanted = {*names, *(name.rpartition(".")[0] for name in names)}
    return any(is_named(name, wanted) for name, _ in _definitions(tree))


def is_named(name: str, wanted: Collection[str]) -> bool:
    """Return whether a qualified name, or its class's, ends in one of these."""
    owners = (name, name.rpartition(".")[0])
    return any(f".{qualified}".endswith(f".{other}") for qualified in owners for other in wanted if other)


def unimported_functions(failed: Result, tree: ast.Module) -> Iterator[Result]:
    """Yield a result for each function that handles tensors in a file whose import has failed."""
    for name, node in _definitions(tree):
        if isinstance(node, Definition) and any(map(tensor_lines.places_tensor, ast.walk(node))):
            yield Result(failed.file, node.lineno, name, f"cannot import its file: {failed.failure}", "function")


class Rounds:
    """Yields what to probe in batches: modules, other classes, public functions, and then private ones.

    It must be told all the results of a batch before it is asked for the next.
    """

    def __init__(self, request: Request, callees: list[Callee], survey: Survey, supplier: Supplier | None) -> None:
        self._request = request
        self._probed_files = {str(file) for file in request.files}
        self._classes = [callee for callee in callees if callee.style in ("module", "constructor")]
        self._others = [callee for callee in callees if callee.style not in ("module", "constructor")]
        kinds = [callee.home for callee in self._classes if callee.home is not None]
        kinds = list(dict.fromkeys([*kinds, *_imported_classes(survey.files)]))
        self.knowledge = Knowledge(
            survey.files,
            survey.call_sites,
            Classes(kinds),
            Examples(),
            supplier,
            root=request.project,
            is_library=survey.is_library,
            default_devices=survey.default_devices,
            project_sets_default=survey.project_sets_default,
        )
        self.knowledge.examples.add(request.examples)
        self._targets = {str(file): set(lines) for file, lines in request.targets.items()}
        self._on_gpu = defaultdict(set, {str(file): set(lines) for file, lines in request.covered.items()})
        self._on_cpu: dict[str, set[int]] = defaultdict(set)
        self._reached_targets: set[tuple[str, int]] = set()
        self._postponed: list[Callee] = []
        self._ran_on_cpu: list[tuple[Task, set[Line]]] = []
        self._classes_read: set[type] = set()
        self._results: dict[Callee, Result] = {}
        self._why_unbuilt: dict[type, str] = {}

    def __iter__(self) -> Iterator[list[Task]]:
        for make_tasks in (
            self._modules,
            self._constructors,
            self._public,
            self._following,
            self._private,
            self._on_default,
        ):
            with guesses.disabled(self._request.disabled_guesses):
                tasks = [task for task in make_tasks() if self._is_chosen(task.callee)]
            for task in tasks if self._request.jobs else ():
                self._read_ahead(task.callee)
            size = max(_SMALLEST_BATCH, len(tasks) // (1 if make_tasks == self._modules else _MOST_BATCHES))
            for batch in (tasks[start : start + size] for start in range(0, len(tasks), size)):
                for task in batch:
                    task.aims = [aim for aim in task.aims if aim in self._aims(aim.body)]
                yield batch
                for task in batch:  # In their own order, and not in that of their results, which varies.
                    self._learn(task, self._results.pop(task.callee))

    def note(self, task: Task, result: Result) -> None:
        """Store the result of one task of the current batch, for later batches to learn from."""
        self._results[task.callee] = result

    def _read_ahead(self, callee: Callee) -> None:
        """Analyse a function's source before forking, so that each child need not do so for itself."""
        if callee.home is None:
            return
        reach = self.knowledge.reach(callee)
        functions = [body.node for body in reach.close]
        if callee.kind is not None and callee.kind not in self._classes_read:
            self._classes_read.add(callee.kind)
            functions += code.methods_of(callee.kind)
        for function in functions:
            clues.index_of(function)
        if any("optim" in word for body in reach.all for word in body.words):
            _load_optimizers()

    def _learn(self, task: Task, result: Result) -> None:
        callee = task.callee
        findings = (Finding.from_dict(row) for kind, row in result.rows if kind == "finding")
        self.knowledge.reported.update(cause_of(finding) for finding in findings if finding.confidence == "seen")
        if task.is_under_default_device:
            return
        self._ran_on_cpu.append((task, {tuple(place) for where, place in result.rows if where == "cpu"}))
        self.knowledge.examples.add(result.examples)
        if callee.style in ("module", "constructor") and callee.home is not None:
            self._why_unbuilt[callee.home] = result.failure.removeprefix("cannot build it: ")
        if result.failure.startswith("cannot call it"):
            self.knowledge.uncallable.add((callee.home, callee.attribute))
        for where, place in result.rows:
            if where in ("gpu", "cpu"):
                (self._on_gpu if where == "gpu" else self._on_cpu)[place[0]].add(place[1])
                self._reached_targets.update([tuple(place)] if where == "gpu" else [])

    def _is_chosen(self, callee: Callee) -> bool:
        return not self._request.only or is_named(callee.name, self._request.only)

    def _modules(self) -> Iterator[Task]:
        for callee in self._classes:
            if callee.style == "module" and callee.obstacle:
                yield Task(callee, obstacle=callee.obstacle)
            elif callee.style == "module":
                reach = self.knowledge.reach(callee)
                self.knowledge.used_by_layers.update(reach.all)
                yield self._task(callee, [*reach.close, *self.knowledge.reach(callee, "__init__").close])

    def _constructors(self) -> Iterator[Task]:
        """Yield a task for each class that has no `forward` and handles tensors, or whose `forward` was not called."""
        for callee in self._classes:
            if callee.style == "module" and (callee.home, callee.attribute) in self.knowledge.uncallable:
                constructor = replace(callee, style="constructor", attribute="__init__")
                if (task := self._task(constructor, self.knowledge.reach(constructor).close)).aims:
                    yield task
            methods = code.methods_of(callee.home) if callee.style == "constructor" and not callee.obstacle else []
            if any(_mentions_tensors(method) for method in methods):
                yield self._task(callee, self.knowledge.reach(callee).close)

    def _public(self) -> Iterator[Task]:
        wanted = (callee for callee in self._others if not callee.is_private and self._is_wanted(callee))
        for callee in self._without_repeats(wanted):
            if order.preparers(callee, self.knowledge):
                self._postponed.append(callee)
            else:
                yield self._call_task(callee)

    def _following(self) -> Iterator[Task]:
        """Yield the methods such as `predict`, now that it is known which calls can come before them, and how."""
        return (self._call_task(callee) for callee in self._postponed if self._is_wanted(callee))

    def _without_repeats(self, callees: Iterable[Callee]) -> list[Callee]:
        """Return the callees less some inherited ones. Of those that lead to the same code, the two nearest stay."""
        callees, inherited = list(callees), defaultdict[Hashable, list[Callee]](list)
        for callee in callees:
            if callee.attribute not in vars(callee.home) and not self._request.only:
                inherited[callee.home, *self._own_bodies(callee)].append(callee)
        repeats = set[Callee]()
        for same in inherited.values():
            repeats.update(sorted(same, key=lambda callee: len(self.knowledge.reach(callee).all))[2:])
        return [callee for callee in callees if callee not in repeats]

    def _private(self) -> Iterator[Task]:
        for callee in self._others:
            own = self._own_bodies(callee) if callee.is_private and callee.attribute in vars(callee.home) else []
            is_asked_for = bool(self._request.only)
            if own and (
                is_asked_for or self._has_target(own[0]) or (own[0].has_tensor_code and not self._has_run(own[0]))
            ):
                yield self._call_task(callee)

    def _on_default(self) -> Iterator[Task]:
        """Yield again a library's calls whose functions made all their tensors on the CPU, as a factory of masks does.

        A default device is the only way for their users to have those on a GPU. This round comes last, so that it
        takes no line from another.
        """
        if not self.knowledge.is_library or self._request.scenarios:
            return
        taken: set[Line] = set()
        for task, lines in self._ran_on_cpu:
            callee = task.callee
            bodies = self.knowledge.reach(callee).all if lines else []
            bodies = [*bodies, *(self.knowledge.reach(callee, "__init__").all if lines and callee.kind else ())]
            left = [body for body in bodies if body.file in self._probed_files and not self._has_run(body)]
            aims = [Aim(body, lines_of(call)) for body in dict.fromkeys(left) for call in body.placing]
            # A constructor is meant to run on the CPU, before its object is moved.
            aims = [aim for aim in aims if innermost_function(aim.body.node, aim.lines.start).name != "__init__"]
            if any(aim.is_in(lines) and not aim.is_in(taken) for aim in aims):
                taken.update((aim.body.file, line) for aim in aims if aim.is_in(lines) for line in aim.lines)
                yield replace(
                    task,
                    aims=[aim for aim in aims if aim.is_in(lines)],
                    has_targets=False,
                    is_under_default_device=True,
                )

    def _own_bodies(self, callee: Callee) -> list[Body]:
        """Return the functions that probing `callee` should cover: itself, and the private ones that it leads to."""
        close = self.knowledge.reach(callee).close
        bodies = [*close[:1], *(body for body in close[1:] if guesses.names_private(body.node.name))]
        if callee.is_autograd_function:
            bodies += self.knowledge.reach(callee, "backward").close
        if callee.attribute not in vars(callee.home):  # Its base class has a task of its own.
            own = {code.function_of(member) for member in vars(callee.home).values()}
            bodies = [body for body in bodies if body.function in own]
        return [body for body in bodies if body.file in self._probed_files]

    def _is_wanted(self, callee: Callee) -> bool:
        """Return whether a function leads to tensor code that has not yet run on a GPU, or to a requested line."""
        bodies, reach = self._own_bodies(callee), self.knowledge.reach(callee)
        if any(self._aims(body) for body in bodies) or callee.name in self._request.only:
            return True
        if any(f".{callee.name}".endswith(f".{given.name}") for given in self._request.inputs if given.name):
            return True
        # It may also meet a tensor that another function, or its constructor, has made.
        building = self.knowledge.reach(callee, "__init__").all if callee.kind and reach.reads else []
        meets_tensors = any(body.has_tensor_code for body in (*reach.all, *building))
        is_new = any(body.computes and not self._has_run(body) for body in bodies)
        return (
            is_new and meets_tensors and any(_mentions_tensors(body.node) or body.has_tensor_code for body in reach.all)
        )

    def _call_task(self, callee: Callee) -> Task:
        task = self._task(callee, self._own_bodies(callee))
        if callee.kind is not None and not task.obstacle:
            can_build = self.knowledge.examples.can_build
            below = self.knowledge.classes.below(callee.kind)
            heirs = [
                kind for kind in below if can_build(kind) and replace(callee, home=kind).function is callee.function
            ]
            is_open = can_build(callee.kind) or not self._why_unbuilt.get(callee.kind)
            task.kinds = [
                *([callee.kind] if is_open and not inspect.isabstract(callee.kind) else []),
                *heirs[:_MOST_SUBCLASSES],
            ]
            if not task.kinds:
                reason = self._why_unbuilt.get(callee.kind) or "it is abstract"
                task.obstacle = f"cannot build {callee.kind.__name__}: {reason}"
        return task

    def _task(self, callee: Callee, bodies: list[Body]) -> Task:
        bodies = [body for body in dict.fromkeys(bodies) if body.file in self._probed_files]
        aims = [aim for body in bodies for aim in self._aims(body)]
        return Task(callee, aims, any(map(self._has_target, bodies)), obstacle=callee.obstacle)

    def _has_run(self, body: Body) -> bool:
        return not self._on_gpu[body.file].isdisjoint(lines_of(body.node))

    def _has_target(self, body: Body) -> bool:
        return bool(self._open_targets(body))

    def _open_targets(self, body: Body) -> list[int]:
        lines = self._targets.get(body.file, set()).intersection(lines_of(body.node))
        return sorted(line for line in lines if (body.file, line) not in self._reached_targets)

    def _aims(self, body: Body) -> list[Aim]:
        """Return a function's lines still to reach: requested ones, then tensor-placing ones not yet run with a GPU."""
        on_gpu, on_cpu = self._on_gpu[body.file], self._on_cpu[body.file] if self._has_run(body) else set[int]()
        calls = sorted(body.placing, key=lambda call: (not tensor_lines.chooses_no_device(call), call.lineno))
        spans = [range(line, line + 1) for line in self._open_targets(body)]
        spans += [span for span in map(lines_of, calls) if on_gpu.isdisjoint(span) and on_cpu.isdisjoint(span)]
        return [Aim(body, span) for span in dict.fromkeys(spans)]


@functools.cache
def _load_optimizers() -> None:
    """Make an optimizer. The first one imports torch's compiler, which takes seconds."""
    torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=1)


@functools.cache
def _mentions_tensors(function: Definition) -> bool:
    return tensor_lines.may_compute_on_tensors(function)
