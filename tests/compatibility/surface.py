"""What a program can rely on in the installed devtypes, as facts that a later release may add to and must not lose.

Usage: python tests/compatibility/surface.py > surface.json

It runs on every release, so it reaches devtypes as a user does. Only the reading of stubs has no public form.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import inspect
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import devtypes

PROJECT = Path(__file__).resolve().parents[1] / "data/release/project"
LEVELS = ["allow", "log", "raise"]
SETTINGS = {
    **dict.fromkeys(["gitignore", "cache", "strict", "report"], (True, False)),
    **dict.fromkeys(["enable", "disable"], ("device-sync", ["device-mismatch", "device-sync"])),
    **dict.fromkeys(["exclude", "stubs", "search-path", "packages"], ("stubs", ["stubs"])),
    **dict.fromkeys(["transfers", "syncs", "frameworks"], LEVELS),
    "baseline": ["baseline.json"],
    "format": ["text", "json", "github", "sarif"],
    "color": ["auto", "always", "never"],
    "cache-dir": ["elsewhere"],
    "gpus": [0, 4],
}
COMMANDS = [
    "",
    "--version",
    "explain",
    "explain no-such-code",
    "check app/ignored.py",
    "check app/codes.py",
    "check broken.py",
    "check absent.py",
    "check --no-such-flag",
    "check app --exclude codes.py --exclude stubbed.py --disable device-sync,device-mismatch",
    "check app --baseline baseline.json --enable device-sync",
    "check app/codes.py --baseline new.json",
    "check app/codes.py --baseline new.json --update-baseline",
    "check app/train.ipynb --diff",
    "check app/train.ipynb --fix",
]
RUNS = ["exits.py 0", "--gpus 1 --strict --report exits.py 7", "--real -m exits 3", "broken.py", "absent.py"]


def run(line):
    """The exit status and the output of the `devtypes` command."""
    [script] = entry_points(group="console_scripts", name="devtypes")
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()):
        try:
            status = script.load()(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
    return status, output.buffer.getvalue().decode()


def python(line):
    return subprocess.run([sys.executable, "-m", *shlex.split(line)], capture_output=True, text=True)


def signature(name, function):
    required = []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name}() takes argument {position}{default}"
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{name}() takes {each.name}{default}"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{name}() has {each.name} at {position}"
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}() is {each.kind.description}"
        elif not default:
            required.append(position if each.kind is each.POSITIONAL_ONLY else each.name)
    yield f"{name}() needs {required}"


def names():
    yield from (f"__all__ has {name}" for name in devtypes.__all__)
    for name in [*devtypes.__all__, "plugin", "load_ipython_extension", "unload_ipython_extension"]:
        value = getattr(devtypes, name)
        if inspect.isfunction(value):
            yield from signature(name, value)
        elif isinstance(value, type) and issubclass(value, BaseException):
            yield from (f"{name} is a {base.__module__}.{base.__name__}" for base in value.__mro__)
        else:
            yield f"{name} is {value!r}"
    yield from signature("DeviceSpec", devtypes.DeviceSpec)
    spec = devtypes.DeviceSpec.from_string("cuda:1")
    yield f"a DeviceSpec prints as {spec}, {spec!r} and {spec.to_string()}"
    objects = {"DeviceSpec": spec, "simulate()": devtypes.simulate(), "strict()": devtypes.strict()}
    objects["install_import_hook()"] = hook = devtypes.install_import_hook("absent")
    hook.uninstall()
    for name, value in objects.items():
        for member in dir(value):
            if not member.startswith("_") or member in ("__enter__", "__exit__", "__call__"):
                yield f"{name} has {member}"
                if not member.startswith("_") and inspect.ismethod(method := getattr(value, member)):
                    yield from signature(f"{name}.{member}", method)


def flags():
    for command in ("check", "explain", "run"):
        spy = mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True)
        with spy as print_help:
            run(f"{command} --help")
        for action in print_help.call_args.args[0]._actions:
            for flag in action.option_strings or [action.metavar]:
                repeats = ", and repeats" * isinstance(action, argparse._AppendAction)
                # Older argparse calls these required, though they may be left out.
                required = action.required or (not action.option_strings and action.nargs in ("*", "..."))
                yield f"{command} {flag} has nargs={action.nargs}, required={required}{repeats}"
                yield from (f"{command} {flag} takes {choice}" for choice in action.choices or ())


def settings():
    for key, values in SETTINGS.items():
        for value in values:
            Path("other.toml").write_text(f"[tool.devtypes]\n{key} = {json.dumps(value)}\n")
            yield f"{key} = {json.dumps(value)} exits {run('check --config other.toml exits.py')[0]}"


def codes():
    for code, summary in re.findall(r"^([\w-]+) +(.*)", run("explain")[1], re.MULTILINE):
        yield f"{code} is {'off' if 'Off by default' in summary else 'on'} by default"
        yield f"explain {code} exits {run(f'explain {code}')[0]}"
    for line in run("check --format json --enable device-sync app")[1].splitlines():
        yield "{file}:{line} gets {code}".format_map(json.loads(line))


def keys(path, value):
    yield f"{path} is {type(value).__name__}"
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from keys(f"{path}.{key}", item)
    for item in value if isinstance(value, list) else ():
        yield from keys(f"{path}[]", item)


def formats():
    for line in run("check --format json app")[1].splitlines():
        yield from keys("json", json.loads(line))
    log = json.loads(run("check --format sarif app broken.py")[1])
    yield from keys("sarif", log)
    yield f"sarif is of version {log['version']}"
    for level, properties in re.findall(r"^::(\w+) (.*?)::", run("check --format github app")[1], re.MULTILINE):
        yield from (f"github {level} has {key}" for key in re.findall(r"(\w+)=", properties))
    run("check app --baseline written.json")
    yield from keys("baseline", json.loads(Path("written.json").read_text()))


def stubs():
    reader = "devtypes._ops" if importlib.util.find_spec("devtypes._ops") else "devtypes._rules"
    book = importlib.import_module(reader).RuleBook([Path("stubs")])
    words = re.findall(
        r"^(?:async def |def )?(\w+)(?:\(| = )", Path("stubs/lib/__init__.pyi").read_text(), re.MULTILINE
    )
    members = ["weight", "forward", "__call__", "lengths", "Inner.step", "build"]
    classes = ["lib.Base", "lib.Layer", "lib.Wide", "lib.layers.Child"]
    asked = [f"lib.{word}" for word in [*words, "under_a_condition", "layers.combine"] if word != "join"]
    asked += [f"{owner}.{member}" for owner in classes for member in members]
    yield f"lib.join is torch.cat: {book.lookup('lib.join')[0].parameters == book.lookup('torch.cat')[0].parameters}"
    yield from (f"{name} is a class: {book.has_class(name)}" for name in [*classes, "lib.blend"])
    for name in [*asked, "single.show", "torch.kron", "torch.ops.mylib.fuse"]:
        rules = book.lookup(name)
        yield f"{name} has {[(len(rule.parameters), len(rule.results)) for rule in rules]} parameters and results"
        for number, rule in enumerate(rules):
            yield from (f"{name} #{number} is @{trait}" for trait in rule.traits)
            for position, each in enumerate([*rule.parameters, *rule.results]):
                given = [field.name for field in dataclasses.fields(each) if getattr(each, field.name) != field.default]
                said = ", ".join(f"{field}={getattr(each, field)}" for field in given)
                said = said.replace("exemption=Exemption", "excuse=Excuse")  # The first release's private names.
                yield f"{name} #{number}.{position} is a {type(each).__name__}: {said}"


def plugins():
    for flag, value in re.findall(
        r"^  (--devtypes-[\w-]+)(?:[= ](\S+))?", python("pytest --help").stdout, re.MULTILINE
    ):
        yield f"pytest {flag} takes {'a' if value else 'no'} value"
        yield from (f"pytest {flag} takes {choice}" for choice in re.findall(r"(?<=[{,])[a-z]+", value))
    levels = "--devtypes-transfers log --devtypes-syncs allow --devtypes-frameworks raise"
    line = f"pytest -v --strict-markers --devtypes-strict --devtypes-gpus 2 {levels} --devtypes-packages app"
    yield from re.findall(r"^uses_pytest.py::\S+ \w+", python(f"{line} uses_pytest.py").stdout, re.MULTILINE)
    yield f"pytest --devtypes-gpus 2 exits {python('pytest --devtypes-gpus 2 uses_pytest.py').returncode}"
    done = python("mypy --plugin devtypes --no-site-packages --ignore-missing-imports app/stubbed.py")
    for line, code in re.findall(r"^app/stubbed.py:(\d+): error: .*\[(.*)\]$", done.stdout, re.MULTILINE):
        yield f"mypy --plugin devtypes exits {done.returncode}, with {code} on line {line}"


def statuses():
    yield from (f"devtypes {line} exits {run(line)[0]}" for line in COMMANDS)
    yield from (f"devtypes run {line} exits {python(f'devtypes run {line}').returncode}" for line in RUNS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(shutil.copytree(PROJECT, Path(folder, "project")))
        topics = (names, flags, settings, codes, formats, stubs, plugins, statuses)  # The last one edits the project.
        print(json.dumps({topic.__name__: sorted(set(topic())) for topic in topics}, indent=1))
