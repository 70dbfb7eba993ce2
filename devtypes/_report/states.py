"""Say how far each function with tensor code was checked: run on a GPU, only read, or not at all."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from devtypes._diagnostics.outcome import Outcome
from devtypes._report.coverage import Function
from devtypes._report.results import Results

State = Literal["ran", "read", "unchecked"]


@dataclass(frozen=True)
class Standing:
    """How far one function was checked (run on a GPU, only read, or not at all), and why no further."""

    function: Function
    state: State
    reason: str = ""
    """Why it got no further."""


def states_of(results: Results) -> dict[Path, list[Standing]]:
    """Return, by file, each function with tensor code and whether it ran on a GPU, was only read, or neither."""
    outcomes = {outcome.path: outcome for outcome in results.outcomes}
    states = {}
    for path, file in results.coverage.files.items() if results.coverage else ():
        outcome, reasons = outcomes.get(path, Outcome(path)), results.reasons.get(path, {})
        functions = [function for function in file.functions if function.handles_tensors or function.name in reasons]
        states[path] = [_standing(function, outcome, path in results.files_read, reasons) for function in functions]
    return states


def _standing(function: Function, outcome: Outcome, is_file_read: bool, reasons: dict[str, str]) -> Standing:
    if function.ran_on_gpu:
        return Standing(function, "ran")
    not_run = _why_not_run(function, reasons)
    if outcome.error is not None:
        return Standing(function, "unchecked", f"its file cannot be read: {outcome.error}")
    if not is_file_read:
        return Standing(function, "unchecked", f"{not_run}; the static checks did not read it")
    if gap := next((gap for gap in outcome.gaps if gap.line in function.lines), None):
        return Standing(function, "unchecked", f"{not_run}; {gap.message}")
    return Standing(function, "read", not_run)


def _why_not_run(function: Function, reasons: dict[str, str]) -> str:
    """Return why a function did not run on a GPU, falling back on the reason for its class or its file."""
    name = function.name
    while name and name not in reasons:
        name = name.rpartition(".")[0]
    if function.ran_on_cpu and not name:
        return "it ran on the CPU only"
    return reasons.get(name, "nothing called it with a GPU tensor")
