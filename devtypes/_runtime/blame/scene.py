"""What is known at the moment of a fault, and the finding that is made of it."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FrameType
from typing import Any

import torch

from devtypes._core.codes import Code
from devtypes._diagnostics.finding import Finding, Fix, Related
from devtypes._runtime.blame.syntax import Site
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.builds import Builds
from devtypes._runtime.tracking.parties import Party
from devtypes._runtime.tracking.placement import Cause
from devtypes._runtime.tracking.scopes import Choice, Scopes, choices_in, stored
from devtypes._source.edits import Edit


@dataclass(frozen=True)
class Evidence:
    """What a run gathers beforehand, in case of a fault."""

    scopes: Scopes
    builds: Builds


@dataclass(frozen=True)
class Blame:
    code: Code
    site: Site
    message: str
    advice: str
    edits: Sequence[Edit] = ()
    safe: bool = False
    notes: Sequence[Related] = ()


class Scene:
    """`suspect` is on the wrong device. `other` is what it meets, if it meets anything."""

    def __init__(self, suspect: Party | None, other: Party | None, evidence: Evidence | None) -> None:
        self.suspect, self.other, self.evidence = suspect, other, evidence
        self.frame = frames.user_frame() or next(frames.stack())

    @cached_property
    def here(self) -> Site:
        return Site.at((self.frame.f_code, self.frame.f_lasti))

    def frame_of(self, line: frames.Line) -> FrameType | None:
        return next((frame for frame in frames.stack() if frame.f_code is line[0]), None)

    def device_at(self, line: frames.Line, within: str = "") -> Choice | None:
        """The best expression, at a line that has run, for the other party's device. It must read `within`."""
        if self.other is None:
            return None
        wanted = self.other.place.device
        choices = self.evidence.scopes.at(line) if self.evidence else []
        if not any(each.device.type == wanted.type for each in choices) and (frame := self.frame_of(line)) is not None:
            choices = [each for each in choices_in(frame) if _is_bound_before(each, Site.at(line))]
        choices = [each for each in choices if not within or re.search(rf"\b{within}\.", each.expression)]
        is_literal = self.suspect is not None and self.suspect.place.on_gpu
        # A bare "cuda" is the GPU that is current.
        same = (wanted, torch.device(wanted.type)) if self.other.place.root.cause is Cause.CURRENT_GPU else (wanted,)
        fitting = [each for each in choices if each.device in same] or [
            each for each in choices if each.device.type == wanted.type and not (is_literal and each.device.index == 0)
        ]
        named = {self.here.text(node) + ".device" for node in ast.walk(self.here.statement or ast.Pass())}
        return min(
            fitting, key=lambda each: line[0] is self.frame.f_code and each.expression not in named, default=None
        )

    def operand(self, party: Party) -> ast.expr | None:
        """The variable or attribute by which the failing line names a tensor."""
        nodes = [each for each in ast.walk(self.here.node or ast.Pass()) if isinstance(each, ast.Name | ast.Attribute)]
        return next((each for each in nodes if party.tensor is not None and self.value(each) is party.tensor), None)

    def name(self, party: Party) -> str:
        node = self.operand(party)
        return party.label if node is None else f'"{self.here.text(node)}"'

    def value(self, node: ast.expr) -> Any:
        return value_of(node, self.frame)

    def finding(self, blame: Blame) -> Finding:
        site, related = blame.site, [*blame.notes]
        if self.other is not None:
            related.append(self.here.note(f"it meets {self.name(self.other)}, on {self.other.place.device}, here"))
        elif site.line != self.here.line:
            related.append(self.here.note("it fails here"))
        told = {(site.path, site.line), *((each.file, each.line) for each in related)}
        for line, message in self._history():
            if line is not None and frames.is_users(line):
                note = Related(frames.file_of(line[0]), frames.number_of(line), message)
                related += [note] * ((note.file, note.line) not in told)
                told.add((note.file, note.line))
        related.append(site.note(blame.advice))
        fix = Fix(tuple(blame.edits), blame.safe) if blame.edits else None
        span, code = site.span(), blame.code.name
        return Finding(site.path, *span, code, blame.message, tuple(related), site.scope, fix, confidence="seen")

    def _history(self) -> Iterable[tuple[frames.Line | None, str]]:
        if self.suspect is not None and (place := self.suspect.place).cause is not Cause.UNKNOWN:
            yield place.reduced, "it is computed here"
            yield place.root.line, f"it gets its device, {place.device}, here"
            yield place.root.caller, "the function that makes it is called from here"
            yield place.via or place.line, "its device is passed on here"
        if self.other is not None and self.other.place.cause in (Cause.CHOSEN, Cause.CURRENT_GPU):
            yield self.other.place.line, f"{self.name(self.other)} gets its device here"


def value_of(node: ast.expr, frame: FrameType) -> Any:
    """What a name or a chain of attributes stands for, or None. It runs nothing of the program's."""
    if isinstance(node, ast.Attribute):
        return stored(value_of(node.value, frame)).get(node.attr)
    if isinstance(node, ast.Name):
        scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
        return next((scope[node.id] for scope in scopes if node.id in scope), None)
    return None


def _is_bound_before(choice: Choice, site: Site) -> bool:
    """Whether a variable that the function has now was there at an earlier line."""
    names = [each.id for each in ast.walk(ast.parse(choice.expression)) if isinstance(each, ast.Name)]
    scope = site.function or site.file.tree
    if any(isinstance(each, ast.arg) and each.arg == names[-1] for each in ast.walk(scope)):
        return True
    stores = [each for each in ast.walk(scope) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
    first = min((each.lineno for each in stores if each.id == names[-1]), default=0)
    return first < (site.statement.lineno if site.statement else site.line)
