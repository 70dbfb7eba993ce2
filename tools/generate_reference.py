"""Write docs/reference.md from the tables of codes, options, scenarios and guesses. Run it after changing one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from devtypes._core.codes import CODES, Code
from devtypes._core.options import GROUPS, OPTIONS, Option
from devtypes._core.scenarios import SCENARIOS
from devtypes._rules import guesses

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"

_INTRODUCTION = """\
# Reference

`python tools/generate_reference.py` writes this page from the code. Do not edit it."""

_CODES = """\
## Codes

Each cause gets one finding, under the most specific code, at the line to change. `devtypes explain CODE` adds the
reason, and a wrong and a right example."""

_OPTIONS = """\
## Flags and settings

Under pytest each flag starts with `--devtypes-`, as in `--devtypes-fix`. A setting is a key of
[`[tool.devtypes]`](findings.md#settings); "yes" means that it is named as its flag is. "..." marks a flag that can be
repeated, whose setting is a list."""

_SCENARIOS = """\
## Scenarios

A scenario is one way in which a GPU user might use your code."""

_GUESSES = """\
## Guesses

A guess is usually true of PyTorch code, though the code does not show it. It never deletes a failure that a run has
seen. `--disable-guess ID`, or the setting `disable-guesses`, turns one off."""

_EFFECTS = {
    "likely": "### Guesses that make a finding `likely`",
    "possible": "### Guesses that lower a finding to `possible`",
    "chooses": "### Guesses that choose what to try",
}
_ALL_COMMANDS = {command for option in OPTIONS for command in option.commands}


def render() -> str:
    """Return the text of the page."""
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    yield _INTRODUCTION
    yield _CODES
    yield _table(("Code", "Finding"), map(_code_row, CODES.values()))
    yield _OPTIONS
    for heading, options in GROUPS.items():
        yield f"### {heading.capitalize()}"
        yield _table(("Flag", "Commands", "Setting", "Meaning"), map(_option_row, options))
    yield _SCENARIOS
    scenarios = [
        (f"`{scenario.name}`", scenario.description + ("" if scenario.is_default else " Off by default."))
        for scenario in SCENARIOS.values()
    ]
    yield _table(("Scenario", "The user"), scenarios)
    yield _GUESSES
    for effect, heading in _EFFECTS.items():
        yield heading
        rows = [(f"`{guess.id}`", guess.description) for guess in guesses.TABLE.values() if guess.effect == effect]
        yield _table(("Id", "Supposes"), sorted(rows))


def _code_row(code: Code) -> tuple[str, str]:
    sentences = [code.summary]
    if not code.static:
        sentences.append("Only runs report it.")
    if not code.default:
        sentences.append("Off by default.")
    return f"`{code.name}`", " ".join(sentences)


def _option_row(option: Option) -> tuple[str, str, str, str]:
    usage = f"--{option.name} {option.value.metavar}".strip()
    spellings = [f"`{usage}`..." if option.value.is_list else f"`{usage}`"]
    if option.short:
        spellings.append(f"`{option.short}`")
    if option.has_negation:
        spellings.append(f"`--no-{option.name}`")
    commands = "all" if set(option.commands) == _ALL_COMMANDS else ", ".join(option.commands)
    setting = {None: "", option.name: "yes"}.get(option.key, f"`{option.key}`")
    meaning = f"{option.description} Default: {option.default}." if option.default else option.description
    return ", ".join(spellings), commands, setting, meaning


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_row(header), "|---" * len(header) + "|", *map(_row, rows)]
    return "\n".join(lines)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(re.sub(r"\s+", " ", cell).replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
