"""Check the simulator's tables against this machine's real GPU, and print each row that differs.

`scripts/test --gpu` runs this. The tables and the bug corpus run without devtypes, each case in a process of its own,
since one failed kernel spoils CUDA for the rest of a process. The strict tests run with devtypes watching.
The exit status is 0 if all agree, 1 if any differs, and 2 if there is no GPU.
"""

import argparse
import json
import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SECONDS = 120
SECOND_GPU = re.compile(
    r"""cuda:1|\b(cuda|to|\w*device\w*|Stream)\(1\)|device=1|"cuda", 1|\[0, 1\]\)"""
    r"""|DataParallel|import comm|device_count"""
)
NEEDS_TWO, NEEDS_CUDA = "needs two GPUs", "is written for CUDA"


@dataclass(frozen=True)
class Machine:
    accelerator: str
    gpus: int
    is_simulated: bool = False


@dataclass(frozen=True)
class Case:
    """One thing to check. `check(*arguments)` returns how the machine differs, or None."""

    name: str
    check: Callable[..., str | None]
    arguments: tuple[Any, ...]
    skip: str = ""


def namespace() -> dict[str, Any]:
    import numpy
    import torch

    return {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": numpy}


def brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"


def check_row(row: dict[str, Any]) -> str | None:
    names, [(kind, wanted)] = namespace(), row["expect"].items()
    try:
        exec(row["code"], names)
    except Exception as error:
        is_expected = kind == "raises" and wanted in [base.__name__ for base in type(error).__mro__]
        return None if is_expected else f"expected {kind} {wanted!r}, but it raised {brief(error)}"
    if kind == "raises":
        return f"expected {wanted}, but it passed"
    got = str(names["r"].device) if kind == "device" else names["r"]
    return None if got == wanted else f"expected {kind} {wanted!r}, but got {got!r}"


def check_sync(row: dict[str, Any]) -> str | None:
    names = namespace()
    exec(row["setup"], names)
    names["torch"].cuda.set_sync_debug_mode("error")
    try:
        exec(row["code"], names)
    except RuntimeError as error:
        return None if row["syncs"] and "synchronizing" in str(error) else f"it raised {brief(error)}"
    return "expected a synchronisation, but there was none" if row["syncs"] else None


def check_strict(row: dict[str, Any], device: str) -> str | None:
    import devtypes

    names, waits = namespace(), bool(row["syncs"] or row.get("blocks_host"))
    with devtypes.strict(transfers="allow"):
        exec(row["setup"].replace("cuda:0", device), names)
        try:
            with devtypes.strict(transfers="allow", syncs="raise"):
                exec(row["code"].replace("cuda:0", device), names)
        except devtypes.StrictError as error:
            return None if waits else f"it raised {brief(error)}"
    return "strict() missed the wait" if waits else None


def check_program(path: Path, device: str, crash_lines: list[int]) -> str | None:
    """Check that a program fails on one of `crash_lines`, or passes if there are none."""
    try:
        runpy.run_path(str(path))["run"](device)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        return None if lines[-1] in crash_lines else f"line {lines[-1]} raised {brief(error)}"
    return f"expected an error on one of the lines {crash_lines}, but it passed" if crash_lines else None


def reason_to_skip(code: str, machine: Machine) -> str:
    if machine.accelerator != "cuda":
        return NEEDS_CUDA if "cuda" in code or "pin_memory" in code else ""  # A DataLoader does not pin for MPS.
    return NEEDS_TWO if machine.gpus < 2 and SECOND_GPU.search(code) else ""


def cases(data: Path, machine: Machine) -> Iterator[Case]:
    def rows(table: str) -> Any:
        return json.loads((data / "cuda" / f"{table}.json").read_text())

    is_cuda = machine.accelerator == "cuda"
    devices = [f"{machine.accelerator}:{index}" for index in range(machine.gpus)]
    for table in ("mixed-devices", "edge-cases", "limits", "further") if is_cuda else ("mps", "further"):
        for row in rows(table):
            if row["id"].startswith("mps-") != is_cuda:
                skip = reason_to_skip(row["code"], machine) if is_cuda else ""
                yield Case(f"{table}/{row['id']}", check_row, (row,), skip)
    for row in rows("syncs"):
        skip = reason_to_skip((row["setup"] + "\n" + row["code"]).replace("cuda:0", ""), machine)
        if is_cuda:
            yield Case(f"syncs/{row['id']}", check_sync, (row,), skip)
        yield Case(f"strict/{row['id']}", check_strict, (row, devices[0]), skip)
    for description in sorted(data.glob("bugs/*/case.json")):
        bug, folder = json.loads(description.read_text()), description.parent
        for path in (folder / "bug.py", folder / "fixed.py"):
            for index, device in enumerate(devices if is_cuda and machine.gpus > 1 else [devices[0], "cuda:1"]):
                fails = path.name == "bug.py" and f"cuda:{index}" in bug["fails_on"]
                skip = NEEDS_TWO if index >= machine.gpus else reason_to_skip(path.read_text(), machine)
                arguments = path, device, bug["crash_lines"] if fails else []
                yield Case(f"bugs/{folder.name}/{path.name} on {device}", check_program, arguments, skip)


def find_machine() -> Machine | None:
    import torch

    if torch.cuda.is_available():
        return Machine("cuda", min(torch.cuda.device_count(), 2))
    return Machine("mps", 1) if torch.backends.mps.is_available() else None


def check_on(machine: Machine, case: Case) -> str | None:
    import devtypes

    warnings.simplefilter("ignore")
    with devtypes.simulate(machine.gpus, accelerator=machine.accelerator) if machine.is_simulated else nullcontext():
        try:
            return case.check(*case.arguments)
        except Exception as error:
            return f"it could not be set up: {brief(error)}"


def answer(pipe: Any, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    pipe.send(function(*arguments))


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return what a function returns in a new process. Only on Linux is a fork safe for the GPU's driver."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=answer, args=(theirs, function, arguments))
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(SECONDS) else f"it gave no answer in {SECONDS} s"
    except EOFError:
        return "its process died"
    finally:
        child.kill()
        child.join()


def strict_tests_pass(machine: Machine) -> bool:
    variables = {"DEVTYPES_TEST_GPUS": f"{'simulated' if machine.is_simulated else 'real'}:{machine.gpus}"}
    command = [sys.executable, "-m", "pytest", "-q", "-rfs", "--tb=line", "tests/runtime/test_strict.py"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | variables).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--only", default="", metavar="REGEX", help='check only the cases, or "strict tests", that match'
    )
    parser.add_argument("--data", type=Path, default=ROOT / "tests/data", help="the folder that holds cuda/ and bugs/")
    parser.add_argument("--simulate", choices=("1", "2", "mps"), help="test this script on so many simulated GPUs")
    options = parser.parse_args()
    # The tables are for two GPUs, so a third must not show.
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:2])
    os.environ.pop("PYTORCH_ENABLE_MPS_FALLBACK", None)  # The tables say what a Mac does without it.
    torch = namespace()["torch"]
    if options.simulate:
        import devtypes

        machine = Machine("mps", 1, True) if options.simulate == "mps" else Machine("cuda", int(options.simulate), True)
        with devtypes.simulate():
            pass  # Each child would otherwise import the simulator.
    elif not isinstance(machine := isolated(find_machine), Machine):
        print(f"torch {torch.__version__} finds no CUDA or MPS device on this machine.", file=sys.stderr)
        return 2
    kind = "simulated" if machine.is_simulated else "real"
    print(f"torch {torch.__version__} on {machine.gpus} {kind} {machine.accelerator.upper()} GPU(s)", flush=True)

    counts = Counter[str]()
    for case in cases(options.data.resolve(), machine):
        if not re.search(options.only, case.name):
            continue
        if difference := None if case.skip else isolated(check_on, machine, case):
            print(f"DIFFERS {case.name}: {difference}", flush=True)
        counts[case.skip or ("differ" if difference else "agree")] += 1
    if re.search(options.only, "strict tests"):
        if machine.accelerator == "cuda":
            counts["agree" if strict_tests_pass(machine) else "differ"] += 1
        else:
            print(f"Skipped tests/runtime/test_strict.py, which {NEEDS_CUDA}.")
    for reason in (NEEDS_TWO, NEEDS_CUDA):
        if counts[reason]:
            print(f"Skipped {counts[reason]}, each of which {reason}.")
    print(f"{counts['agree']} agree, {counts['differ']} differ")
    return 1 if counts["differ"] or not counts["agree"] else 0


if __name__ == "__main__":
    sys.exit(main())
