"""The one table of options. Every command's flags, and the keys of `[tool.devtypes]`, are made from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from devtypes._core import values
from devtypes._core.codes import CODES
from devtypes._core.errors import DevtypesError
from devtypes._core.hardware import ACCELERATORS
from devtypes._core.scenarios import SCENARIOS
from devtypes._core.values import DIRECTORY, SIZE, SWITCH, ValueType, list_of, one_of

Command = Literal["audit", "check", "probe", "run", "pytest", "report"]

FORMATS = ("text", "json", "github", "gitlab", "sarif")
COLORS = ("auto", "always", "never")
CONFIDENCES = ("possible", "likely", "certain", "seen")
"""From least to most."""
LEVELS = ("allow", "log", "raise")


class SettingsError(DevtypesError):
    """A flag or a setting is unknown or has a wrong value, or the file of settings cannot be read."""


@dataclass(frozen=True)
class Option:
    """Describes one option of devtypes, which is a command-line flag, a key of `[tool.devtypes]`, or both."""

    name: str
    """The flag without its dashes."""
    value: ValueType
    commands: tuple[Command, ...]
    """The commands that have the flag."""
    description: str
    default: str = ""
    """What holds if it is not given, in words."""
    setting: str | bool = True
    """Whether `[tool.devtypes]` has a key for it, or that key if it differs from the flag."""
    field: str = ""
    """The field of `Settings` that holds it, if that is not named as the flag is."""
    short: str = ""
    has_negation: bool = False
    """Whether `--no-NAME` turns the switch off."""
    changes_findings: bool = False
    """Whether a command can find other things with this flag. A baseline remembers those with each entry."""

    @property
    def key(self) -> str | None:
        """The option's key in `[tool.devtypes]`, if it has one."""
        if isinstance(self.setting, str):
            return self.setting
        return self.name if self.setting else None

    @property
    def attribute(self) -> str:
        """The name of the option's field in `Settings`."""
        return self.field or self.name.replace("-", "_")

    def declarations(self, command: Command) -> Iterator[tuple[list[str], dict[str, Any]]]:
        """Yield the arguments with which argparse's `add_argument`, or pytest's `addoption`, declares each flag."""
        names = [flag_of(command, self.name)]
        if self.short and command != "pytest":
            names.append(self.short)
        help_text = f"{self.description} Default: {self.default}." if self.default else self.description
        details: dict[str, Any] = {"dest": self._destination(command), "default": None, "help": help_text}
        if self.value is SWITCH:
            details["action"] = "store_true"
        elif self.value.choices:
            details["choices"] = self.value.choices
        else:
            details |= {"metavar": self.value.metavar, "action": "append" if self.value.is_list else "store"}
        yield names, details
        if self.has_negation:
            negation = {"action": "store_false", "help": f"Turn {names[0]} off."}
            yield [flag_of(command, f"no-{self.name}")], details | negation

    def is_given(self, command: Command, parsed: Mapping[str, Any]) -> bool:
        """Return whether the flag is among a parser's results."""
        return parsed.get(self._destination(command)) is not None

    def read_flag(self, command: Command, parsed: Mapping[str, Any]) -> object:
        """Return the flag's value among a parser's results, or None if it was not given."""
        given = parsed.get(self._destination(command))
        try:
            return None if given is None else self.value.read_flag(given)
        except ValueError as error:
            raise SettingsError(f"{flag_of(command, self.name)} {error}") from None

    def _destination(self, command: Command) -> str:
        return flag_of(command, self.name).removeprefix("--").replace("-", "_")


def flag_of(command: Command, name: str) -> str:
    """Return a flag as the command spells it: "--fix", or under pytest "--devtypes-fix"."""
    if command != "pytest":
        return f"--{name}"
    return "-v" if name == "verbose" else f"--devtypes-{name}"


def options_of(command: Command) -> list[Option]:
    """Return the options for which a command has a flag."""
    return [option for option in OPTIONS if command in option.commands]


def read_flags(command: Command, parsed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the checked values of the flags that were given, by the names of their fields in `Settings`."""
    flags = {option.attribute: option.read_flag(command, parsed) for option in options_of(command)}
    return {name: value for name, value in flags.items() if value is not None}


_FINDING: tuple[Command, ...] = ("audit", "check", "probe", "run", "pytest")
_ALL: tuple[Command, ...] = (*_FINDING, "report")
_RUNNING: tuple[Command, ...] = ("audit", "probe", "run", "pytest")
_WATCHING: tuple[Command, ...] = ("run", "pytest")
_CODES = list_of(one_of(CODES, "CODE"), has_commas=True)
_LEVEL = one_of(LEVELS)

# fmt: off
FINDINGS = (
    Option("exclude", list_of(values.text("PATTERN")), _ALL,
           "Leave out the files that match this pattern, which is written as in .gitignore."),
    Option("enable", _CODES, _ALL, "Also report this code, even if a setting disables it."),
    Option("disable", _CODES, _ALL, "Do not report this code."),
    Option("disable-guess", list_of(values.text("ID"), has_commas=True), _FINDING,
           "Do not make the guess with this id.",
           setting="disable-guesses", field="disabled_guesses", changes_findings=True),
    Option("min-confidence", one_of(CONFIDENCES), _ALL,
           "List no finding that is less sure than this. A possible finding never fails a command.", "likely"),
    Option("min-coverage", values.number("PERCENT", lambda share: 0 <= share <= 100, "from 0 to 100"),
           (*_RUNNING, "report"),
           "Fail if a smaller share of the lines that make or move tensors ran on a GPU. 0 allows none.",
           "fail only if nothing ran on a GPU"),
    Option("baseline", values.path("FILE"), _ALL,
           "Accept the findings that this file lists. If the flag names a file that does not exist, it is created, "
           "but its findings still fail this command."),
    Option("update-baseline", SWITCH, _ALL,
           "Accept the present findings in the baseline, and drop the entries that this command can tell are gone.",
           setting=False),
    Option("fix", SWITCH, _FINDING,
           "Make the fixes that cannot change what a working program computes. The audit makes those that it can "
           "prove by running the code again.", setting=False),
    Option("diff", SWITCH, _FINDING, "Print the fixes as a patch, and change nothing.", setting=False),
    Option("unsafe-fixes", SWITCH, _FINDING,
           "When fixing, also make the fixes that may change what a program computes. For the audit, those that "
           "change what a checkpoint holds.", has_negation=True),
)
OUTPUT = (
    Option("format", one_of(FORMATS), _ALL, "Write the findings in this format.", "text"),
    Option("output", values.path("FILE"), _ALL,
           "Write the findings to this file, and show them as text too. It replaces only an earlier report.",
           setting=False),
    Option("html", values.path("DIR"), ("audit", "report"),
           "Also write a report to browse into this directory. It replaces only an earlier one.", setting=False),
    Option("save", values.path("FILE"), _ALL, "Also save the results, which `devtypes report` can merge with others.",
           setting=False),
    Option("statistics", SWITCH, _ALL, "Count the findings by code, in place of listing them.", setting=False),
    Option("color", one_of(COLORS), _ALL, "Show findings in colour, with their source lines.", "on a terminal"),
    Option("verbose", SWITCH, ("audit", "check", "probe", "run", "report"),
           "List all that was left out or not checked, however long.", setting=False, short="-v"),
)
PROJECT = (
    Option("config", values.path("FILE"), _ALL, "Read [tool.devtypes] from this file.", "the nearest pyproject.toml",
           setting=False, changes_findings=True),
    Option("gitignore", SWITCH, _FINDING, "Leave out what git ignores when searching for files.", "on",
           has_negation=True),
    Option("stubs", list_of(DIRECTORY), _ALL, "Read further device stubs from this directory.", changes_findings=True),
    Option("search-path", list_of(DIRECTORY), ("audit", "check", "probe"), "Also look for imports in this directory.",
           changes_findings=True),
    Option("python", values.ENVIRONMENT, ("check",), "Follow imports into the packages of this environment.",
           changes_findings=True),
    Option("packages", list_of(values.text("A,B"), has_commas=True), ("pytest",),
           "Treat these packages as the project's own code, and apply @devchecked to their annotated functions.",
           changes_findings=True),
    Option("only", one_of(("devices",)), ("pytest",), "Have those call checks leave all other hints alone."),
    Option("cache", SWITCH, ("audit", "check"), "Reuse the results that no edit can have changed.", "on",
           has_negation=True),
    Option("cache-dir", values.path("DIR"), ("audit", "check"), "Keep the cache in this directory.",
           ".devtypes_cache in the project's root"),
    Option("jobs", values.whole_number(), ("audit", "check", "probe"),
           "Work in this many processes. With 0, check and probe start no child process.",
           "one for each core, as the work needs", short="-j"),
)
AUDITING = (
    Option("tests", SWITCH, ("audit",), "Run the project's tests, if it has any.", "on", has_negation=True,
           changes_findings=True),
    Option("script", list_of(values.text("COMMAND")), ("audit",),
           "Also run this command, as `devtypes run --keep-going --max-batches 2` would, from the project's root.",
           setting="scripts", field="scripts", changes_findings=True),
)
CHECKING = (
    Option("stdin-filename", values.path("NAME"), ("check",), "Check standard input, as if it were this file.",
           setting=False),
    Option("watch", SWITCH, ("check",), "Check again whenever a file changes.", setting=False, short="-w"),
)
PROBING = (
    Option("input", list_of(values.text("SPEC")), ("probe",),
           'Use these arguments, as in "float32[2, 3, 32, 32]" or "Net(width=8): int64[2, 10], causal=True".',
           setting=False, field="inputs", changes_findings=True),
    Option("probe-arguments", values.function_in_file(), ("audit", "probe"),
           "Ask this function for arguments. It gets a qualified name, and returns a dict of them or None.",
           changes_findings=True),
    Option("only", list_of(values.text("NAME")), ("probe",), "Probe this class, function or method, and no other.",
           setting=False, field="only_classes"),
    Option("timeout", values.number("SECONDS", lambda seconds: 0 < seconds < 1e6, "between 0 and a million"),
           ("audit", "probe"), "Give up on an import, a module or a function after this long.", "60",
           setting=False),
    Option("memory-limit", SIZE, ("audit", "probe"), "Give up on one of those that needs more memory than this.",
           "4GiB", setting=False),
)
RUNNING = (
    Option("on", values.text("DEVICE"), ("pytest",),
           "Run the project's code on this simulated GPU when CPU tests call it: cuda, cuda:N or mps.",
           setting=False, changes_findings=True),
    Option("scenarios", list_of(one_of(SCENARIOS, "A,B"), has_commas=True), ("audit", "probe", "pytest"),
           "Use the code in these ways, and in no other.", "all but mixed-inputs", changes_findings=True),
    Option("accelerator", one_of(ACCELERATORS), _ALL, "Check for NVIDIA's GPUs or a Mac's.", "cuda",
           changes_findings=True),
    Option("gpus", values.whole_number(), _WATCHING, "Give the code this many GPUs.",
           "2, or under pytest all the real ones", changes_findings=True),
    Option("real", SWITCH, ("run",), "Simulate nothing, and watch this machine's own devices.",
           setting=False, changes_findings=True),
    Option("default-gpu", values.whole_number(), ("run",),
           'Start with this GPU as the current one, which exposes a literal "cuda:0".', changes_findings=True),
    Option("gpu-memory", SIZE, _WATCHING, "Give each simulated GPU this much memory, as in 24GiB, and report the peak.",
           changes_findings=True),
    Option("keep-going", SWITCH, _WATCHING,
           "Go on past each device fault, report them all at the end, and fail if there are any. Under pytest it "
           "implies --devtypes-strict.",
           changes_findings=True),
    Option("max-batches", values.whole_number(1), ("run",), "End every DataLoader after this many batches.",
           changes_findings=True),
    Option("allow-writes", SWITCH, _RUNNING,
           "Let a shortened run, the probe and the replay of a test change real files, and not a scratch folder."),
    Option("strict", SWITCH, _WATCHING,
           "Run the program, or every test, under devtypes.strict(). Tests get real GPUs if there are enough, and "
           "simulated ones if not.", changes_findings=True),
    Option("transfers", _LEVEL, _WATCHING, "What strict mode does about a hidden copy between devices.", "log",
           changes_findings=True),
    Option("syncs", _LEVEL, _WATCHING, "What strict mode does when the CPU waits for the GPU.", "allow",
           changes_findings=True),
    Option("frameworks", _LEVEL, _WATCHING, "What strict mode does when arrays of two frameworks meet.", "raise",
           changes_findings=True),
    Option("report", SWITCH, ("run",), "End with the transfers, syncs and peak memory by source line."),
)
# fmt: on

GROUPS = {
    "auditing": AUDITING,
    "checking": CHECKING,
    "probing": PROBING,
    "running": RUNNING,
    "findings": FINDINGS,
    "output": OUTPUT,
    "project": PROJECT,
}
"""The options under the headings that `--help` and the manual give them."""
OPTIONS = tuple(option for group in GROUPS.values() for option in group)
