"""Writes the calls that have shown a finding as a short program, and runs that to be sure that it shows it too."""

import enum
import inspect
import itertools
import math
import os
import shlex
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path as FilePath
from typing import Any

import torch

from devtypes._core import codes
from devtypes._diagnostics.display import shown
from devtypes._diagnostics.emit import Event
from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.identity import cause_of
from devtypes._diagnostics.journal import MemoryJournal
from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime import session
from devtypes._runtime.events.recorder import Recorder
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.made_up import Action
from devtypes._scenarios.probing.reading.callees import Callee, is_module
from devtypes._scenarios.probing.requests import Request
from devtypes._scenarios.probing.search import making
from devtypes._scenarios.probing.search.candidates import Candidates
from devtypes._scenarios.probing.search.making import Placing
from devtypes._scenarios.probing.trials import Settled, Sighting
from devtypes._scenarios.probing.values import CALL, INIT, Path
from devtypes._scenarios.ways import default_device
from devtypes._scenarios.ways.load_on_cpu import LOAD_ON_CPU

_LONGEST_DATA = 24
"""The most numbers of a tensor that are written out."""
_LONGEST_LINE = 100
_RECORDS = ("types.SimpleNamespace", "dict")
_LAYERS = ("torch.nn.Identity()", "lambda first, *_, **__: first", "torch.nn.Identity")
"""What can take the place of each stand-in. The first with which the program shows the finding is kept."""


class _CannotWrite(Exception):
    """A value has no short form as Python source."""


def command(candidates: Candidates, sighting: Sighting, finding: Finding, request: Request, probed: Callee) -> str:
    """Return a shell command that shows a finding again, and fails while it is there."""
    accelerator = [] if request.accelerator == "cuda" else ["--accelerator", request.accelerator]
    if sighting.setup.scenario is not LOAD_ON_CPU and not candidates.knowledge.lacks_packages:
        tried = set[str]()
        for is_short, record, layer in itertools.product((True, False), _RECORDS, _LAYERS):
            with suppress(_CannotWrite):
                text = _Program(candidates, sighting, record, layer).write(finding, is_short)
                if text not in tried and _shows(text, finding):
                    # A shortened run writes to a scratch folder, as the probe does.
                    return shlex.join(
                        ["devtypes", "run", *accelerator, "--max-batches", "2", "--", "python", "-c", text]
                    )
                tried.add(text)
    words = [
        "devtypes",
        "probe",
        shown(probed.file),
        "--only",
        probed.name,
        "--scenarios",
        sighting.setup.scenario.name,
    ]
    words += [word for given in request.inputs if given.name == probed.name for word in ("--input", given.text)]
    if request.supplier is not None:
        words += ["--probe-arguments", f"{shown(request.supplier[0])}:{request.supplier[1]}"]
    return shlex.join([*words, *accelerator])


class _UntilShown(Recorder):
    """A recorder that ends the program once it has shown a finding's fault."""

    def __init__(self, journal: MemoryJournal, finding: Finding) -> None:
        super().__init__(journal, keep_going=True)
        self._rows, self._cause = journal.rows, cause_of(finding)

    def record(self, event: Event, doubts: tuple[Guess, ...] = ()) -> None:
        """Record the event, and raise `Settled` if it is the one."""
        before = len(self._rows)
        super().record(event, doubts)
        if any(cause_of(Finding.from_dict(row)) == self._cause for _, row in self._rows[before:]):
            raise Settled


def _shows(program: str, finding: Finding) -> bool:
    """Run a reproducer's source, and return whether it shows the same fault as the finding."""
    journal, raised = MemoryJournal(), None
    with ExitStack() as stack:
        stack.enter_context(session.recording(_UntilShown(journal, finding)))
        stack.enter_context(torch.accelerator.device_index(0))
        stack.callback(default_device.forget)
        try:
            exec(compile(program, "<string>", "exec"), {"__name__": "__main__"})
        except (Exception, SystemExit, Settled) as error:
            raised = error
    if finding.code == codes.RESULT.name:
        return isinstance(raised, AssertionError) and not journal.rows
    if finding.code == codes.ERROR.name:
        return raised is not None and type(raised).__name__ in finding.message
    return cause_of(finding) in map(cause_of, journal.read().findings)


@dataclass
class _Program:
    """The source of one reproducer, as it is being written."""

    candidates: Candidates
    sighting: Sighting
    record: str
    layer: str

    def __post_init__(self) -> None:
        self._plan = self.sighting.setup.plan
        self._imports = {"import torch": None}
        self._folders: dict[str, None] = {}
        self._lines: list[str] = []
        self._wants_gradients = False
        self._owner = "model" if is_module(self.candidates.kind) else "subject"

    def write(self, finding: Finding, is_short: bool) -> str:
        """Return the program. With `is_short`, it makes only the last of the probed calls."""
        setup, actions = self.sighting.setup, list(self.sighting.actions)
        if is_short:
            last = max((position for position, action in enumerate(actions) if action.root == CALL), default=0)
            actions[:last] = [action for action in actions[:last] if action.root != CALL and action.verb != "backward"]
        self._lines.append(f'device = torch.device("{setup.placing.device}")')
        if setup.current_gpu:
            self._lines.append("torch.cuda.set_device(device)")
        if setup.scenario is default_device.DEFAULT_DEVICE:
            is_type = setup.variant == default_device.TENSOR_TYPE and setup.placing.device.type == "cuda"
            setter = 'set_default_tensor_type("torch.cuda.FloatTensor")' if is_type else "set_default_device(device)"
            self._lines.append(f"torch.{setter}")
        self._lines.append("torch.manual_seed(0)")
        for action in actions:
            self._add(action)
        if finding.code == codes.RESULT.name:
            self._lines.append("assert result.device == device")
        search_path = [f"import sys; sys.path.insert(0, {_quoted(folder)})" for folder in self._folders]
        imports = sorted(self._imports, key=lambda line: line.startswith("from"))
        return "\n".join(["", *search_path, *imports, *self._lines, ""])

    def _add(self, action: Action) -> None:
        owner, callee = self._owner, self.candidates.callee
        if action.verb == "build":
            built = self._call(f"{owner} = ", self._named(callee.kind), INIT, action.placing)
            self._lines.append(built + (".double()" if values.DOUBLE in self._plan else ""))
        elif action.verb == "move":
            move = f"{owner}.to({_device(action.placing.device)})"
            self._lines.append(move if is_module(callee.kind) else f"{owner} = {move} or {owner}")
        elif action.verb == "eval":
            self._lines.append(f"{owner}.eval()")
        elif action.verb == "backward":
            self._lines.append("result.sum().backward()")
        else:
            earlier = self._plan.get(action.root)
            called = callee.sibling(earlier.attribute) if isinstance(earlier, values.Earlier) else callee
            prefix = "result = " if action.root == CALL else ""
            if called.style == "property":
                self._lines.append(f"{prefix}{owner}.{called.attribute}")
            else:
                self._wants_gradients = action.wants_gradients
                self._lines.append(self._call(prefix, self._function(called), action.root, action.placing))
                if prefix and inspect.isgeneratorfunction(called.function):
                    self._lines.append("result = next(result)")

    def _function(self, callee: Callee) -> str:
        if callee.style == "module":
            return self._owner
        if callee.kind is not None:
            return f"{self._owner}.{callee.attribute}"
        if isinstance(callee.home, type):
            return f"{self._named(callee.home)}.{'apply' if callee.is_autograd_function else callee.attribute}"
        return self._imported(callee.home.__name__, callee.attribute)

    def _call(self, prefix: str, function: str, root: Path, placing: Placing) -> str:
        arguments = self._arguments(root, placing)
        line = f"{prefix}{function}({', '.join(arguments)})"
        if len(line) <= _LONGEST_LINE:
            return line
        return "\n".join([f"{prefix}{function}(", *(f"    {argument}," for argument in arguments), ")"])

    def _arguments(self, root: Path, placing: Placing) -> list[str]:
        """Return the source text of each argument of one call. Required ones are positional, as in the probe."""
        order = {path: position for position, path in enumerate(self.candidates.slots)}
        positional, named = list[str](), list[str]()
        for path in sorted(values.parts(self._plan, root), key=lambda path: order.get(path, len(order))):
            slot = self.candidates.slots.get(path)
            if slot is not None and making.is_omitted(slot, self._plan[path], placing):
                continue
            if path[-1].startswith("*"):
                positional += [self._value(item, placing) for item in values.parts(self._plan, path)]
            elif slot is not None and slot.is_positional:
                positional.append(self._value(path, placing))
            else:
                named.append(f"{path[-1]}={self._value(path, placing)}")
        return [*positional, *named]

    def _value(self, path: Path, placing: Placing) -> str:
        if path in placing.loaders_on_cpu and isinstance(self._plan[path], values.Items):
            batches = self._value(path, replace(placing, loaders_on_cpu=()))
            return f"torch.utils.data.DataLoader({batches}, batch_size=None)"
        device = making.device_at(path, placing)
        moved = "" if device.type == "cpu" else ".to(device)"
        match value := self._plan[path]:
            case values.Constant(value=held):
                return self._constant(held)
            case values.Tensor():
                if (self._wants_gradients or value.pattern == "weight") and value.dtype.startswith("float"):
                    moved += ".requires_grad_()"
                return _tensor(value) + (".numpy()" if value.is_numpy else moved)
            case values.Items(kind=kind, keys=keys):
                items = [self._value((*path, str(key)), placing) for key in keys or range(len(value.items))]
                if kind is dict:
                    return (
                        "{" + ", ".join(f"{_quoted(key)}: {item}" for key, item in zip(keys, items, strict=True)) + "}"
                    )
                return f"[{', '.join(items)}]" if kind is list else f"({', '.join(items)}{',' * (len(items) == 1)})"
            case values.Instance(kind):
                return f"{self._named(kind)}({', '.join(self._arguments(path, placing))}){moved * is_module(kind)}"
            case values.DeviceArgument():
                argument = making.device_argument(value, placing)
                return (
                    _device(argument)
                    if isinstance(argument, torch.device) and argument.index
                    else self._constant(argument)
                )
            case values.Record():
                self._imports.update({"import types": None} if "." in self.record else {})
                return f"{self.record}({', '.join(self._arguments(path, placing))})"
            case values.Layer("input") if guesses.names_model(path[-1]) and self.layer == _LAYERS[0]:
                return f"torch.nn.PReLU(){moved}"
            case values.Layer("input"):
                return self.layer
            case values.Layer("mean"):
                return "lambda first, *_, **__: first.mean()"
            case values.Layer("result") if (*path, "result") in self._plan:
                return f"lambda *_, **__: {self._value((*path, 'result'), placing)}"
        raise _CannotWrite

    def _constant(self, held: Any) -> str:
        if isinstance(held, str):
            return _quoted(held)
        if isinstance(held, enum.Enum):
            return f"{self._named(type(held))}.{held.name}"
        if isinstance(held, torch.device):
            return f'torch.device("{held}")'
        if callable(held):
            return self._named(held)
        if isinstance(held, int | float | list | tuple | dict | set | torch.dtype | None):
            return repr(held)
        raise _CannotWrite

    def _named(self, value: Any) -> str:
        """Return an expression for a class or a function, and add the import that it needs."""
        name = getattr(value, "__name__", "")
        for namespace in ("torch.nn", "torch", "torch.nn.functional"):
            if getattr(sys.modules[namespace], name, None) is value:
                return f"{namespace}.{name}"
        return self._imported(getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "<"))

    def _imported(self, module_name: str, name: str) -> str:
        module = sys.modules.get(module_name)
        file = FilePath(getattr(module, "__file__", None) or "")
        parts = module_name.split(".") + (["__init__"] if file.stem == "__init__" else [])
        if "<" in name or module is None or (file.name and file.with_suffix("").parts[-len(parts) :] != tuple(parts)):
            raise _CannotWrite  # No import statement gives it.
        if str(file) in self.candidates.knowledge.files and (top := file.parents[len(parts) - 1]) != FilePath.cwd():
            self._folders[os.path.relpath(top) if top.is_relative_to(FilePath.cwd()) else str(top)] = None
        self._imports[f"from {module_name} import {name.partition('.')[0]}"] = None
        return name


def _quoted(text: str) -> str:
    """Return a string's literal, in double quotes where it can be, since the shell gets the program in single ones."""
    literal = repr(text)
    return f'"{literal[1:-1]}"' if '"' not in text and "'" not in text else literal


def _device(device: torch.device) -> str:
    return '"cpu"' if device.type == "cpu" else "device"


def _tensor(value: values.Tensor) -> str:
    """Return an expression that makes a tensor like the described one, on the CPU."""
    shape, count = value.shape, math.prod(value.shape)
    dtype = "" if value.dtype == "float32" else f", dtype=torch.{value.dtype}"
    sizes = ", ".join(map(str, shape)) or "()"
    is_real = value.dtype.startswith(("float", "complex", "bfloat"))
    if value.fill is not None:
        return f"torch.full({shape}, {float(value.fill) if is_real else value.fill}{dtype})"
    if len(value.data) == count and 0 < count <= _LONGEST_DATA:
        numbers = [float(f"{number:.6g}") if is_real else number for number in value.data]
        return f"torch.tensor({numbers}{dtype})" + ("" if len(shape) == 1 else f".reshape({sizes})")
    if value.pattern in ("identity", "definite") and len(shape) > 1:
        matrix = f"torch.eye({shape[-2]}, {shape[-1]}{dtype})"
        matrix = f"({matrix} + 0.1)" if value.pattern == "definite" else matrix
        return matrix if len(shape) == 2 else f"{matrix}.repeat({', '.join(map(str, shape[:-2]))}, 1, 1)"
    if not is_real:
        made = f"torch.arange(1, {count + 1}).remainder(2).reshape({sizes})"
        return made if value.dtype == "int64" else f"{made}.to(torch.{value.dtype})"
    is_signed = value.pattern == "signed" or min(value.data, default=0) < 0
    made = f"torch.{'randn' if is_signed else 'rand'}({sizes}{dtype})"
    if value.pattern == "missing":
        return f"{made}.put(torch.tensor([{count // 2}]), torch.tensor([torch.nan]{dtype}))"
    return made + {"simplex": ".softmax(-1)", "sorted": ".sort().values"}.get(value.pattern or "", "")
