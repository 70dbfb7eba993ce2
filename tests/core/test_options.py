"""The one table of options, and the flags and settings that are made from it."""

import argparse
import dataclasses
import shlex

import pytest

from devtypes._cli.flags import add_flags
from devtypes._core.options import FINDINGS, OPTIONS, OUTPUT, SettingsError
from devtypes._core.settings import Settings
from devtypes._project.configuration import configure


def settings_of(root, command, line):
    parser = argparse.ArgumentParser()
    add_flags(parser, command)
    return configure(command, vars(parser.parse_args(shlex.split(line))), root)


def test_each_option_has_a_field_and_a_sentence():
    fields = {field.name for field in dataclasses.fields(Settings)} - {"root", "flags"}
    assert {option.attribute for option in OPTIONS} == fields
    assert [
        option.name for option in OPTIONS if not (option.description[0].isupper() and option.description[-1] == ".")
    ] == []


def test_every_command_has_the_flags_for_findings():
    lacking = {option.name: {"check", "probe", "run", "pytest"} - set(option.commands) for option in FINDINGS + OUTPUT}
    del lacking["html"]  # It shows what all the engines have done together.
    assert {name: rest for name, rest in lacking.items() if rest} == {"min-coverage": {"check"}, "verbose": {"pytest"}}


@pytest.mark.parametrize("command", ["check", "probe", "run", "pytest"])
def test_flags_and_settings_combine_alike_in_every_command(workspace, command):
    workspace.write(
        "pyproject.toml",
        """
        [tool.devtypes]
        format = "json"
        unsafe-fixes = true
        enable = "device-sync"
        disable = ["device-race"]
        min-coverage = 12.5
        """,
    )
    line = "--no-unsafe-fixes --disable device-sync,device-error --min-confidence certain"
    settings = settings_of(workspace.root, command, line.replace("--", "--devtypes-") if command == "pytest" else line)
    assert (settings.format, settings.unsafe_fixes, settings.min_confidence) == ("json", False, "certain")
    assert (settings.enable, settings.disable) == ((), ("device-race", "device-sync", "device-error"))
    assert settings.min_coverage == 12.5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--min-coverage 101", "--min-coverage must be a number from 0 to 100, not 101"),
        ("--min-coverage nan", "from 0 to 100, not nan"),
        ("--gpus 1.5", "--gpus must be a whole number"),
        ("--enable sync", 'did you mean "device-sync"?'),
        ("--disable-guess no-such", 'there is no guess "no-such"'),
        ("--output ''", "--output cannot be empty"),
        ("--fix --update-baseline", "--update-baseline does not go with --fix"),
    ],
)
def test_a_bad_flag_is_named(workspace, line, message):
    with pytest.raises(SettingsError) as error:
        settings_of(workspace.root, "run", line)
    assert message in str(error.value)
