import os
import subprocess

from devtypes._project.cache import ReportCache
from devtypes._project.engine import Setup

CALLER = "import torch\nfrom callee import offsets\n\ndef shift(x: torch.Tensor):\n    return x + offsets(x)\n"
CALLEE = "import torch\n\ndef offsets(x):\n    return torch.ones(3, device={})\n"


def entries(workspace):
    return [path for path in (workspace.root / ".devtypes_cache").iterdir() if len(path.name) == 32]


def test_a_warm_run_analyses_nothing_and_prints_the_same(workspace):
    workspace.write_faulty()
    cold = workspace.check()
    workspace.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    warm = workspace.check()
    assert warm.stdout == cold.stdout and "devtypes._static.analyzer" not in warm.stderr


def test_a_dependency_that_appears_changes_or_goes_is_noticed(workspace):
    workspace.write("caller.py", CALLER)
    assert workspace.findings("caller.py") == []
    callee = workspace.write("callee.py", CALLEE.format('"cpu"   '))
    assert len(workspace.findings("caller.py")) == 1
    # The same size and the same time, as a checkout or an unpacked archive can give.
    status = callee.stat()
    workspace.write("callee.py", CALLEE.format("x.device"))
    os.utime(callee, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert workspace.findings("caller.py") == []
    workspace.write("callee/__init__.py", CALLEE.format('"cpu"'))
    assert len(workspace.findings("caller.py")) == 1
    (workspace.root / "callee/__init__.py").unlink()
    assert workspace.findings("caller.py") == []


def test_a_new_package_root_is_noticed(workspace):
    workspace.write("scripts/caller.py", CALLER)
    workspace.write("scripts/callee.py", CALLEE.format('"cpu"'))
    workspace.write("callee.py", CALLEE.format("x.device"))
    assert len(workspace.findings("scripts/caller.py")) == 1
    workspace.write("scripts/__init__.py", "")
    assert workspace.findings("scripts/caller.py") == workspace.findings("scripts/caller.py", "--no-cache")


def test_damaged_entries_are_rebuilt(workspace):
    damages = [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"\xff\0" * 40,
        lambda data: data.replace(b"CPU", b"GPU"),
        lambda data: data.partition(b"\n")[0] + b"\n{}",
        lambda data: data.partition(b"\n")[0] + b"\n[[[1]]]",
        lambda data: data.partition(b"\n")[0] + b"\n" + b"[" * 100_000,
    ]
    for number in range(len(damages)):
        workspace.write_faulty(f"net{number}.py")
    expected = workspace.check().stdout
    sound = {entry: entry.read_bytes() for entry in entries(workspace)}
    for (entry, data), damage in zip(sound.items(), damages, strict=True):
        assert damage(data) != data
        entry.write_bytes(damage(data))
    assert workspace.check().stdout == expected
    assert {entry: entry.read_bytes() for entry in entries(workspace)} == sound


def test_runs_at_the_same_time_agree_and_leave_a_sound_cache(workspace):
    for number in range(30):
        workspace.write_faulty(f"net{number}.py")
    expected = workspace.check("--no-cache").stdout
    assert not (workspace.root / ".devtypes_cache").exists()
    options = {"cwd": workspace.root, "env": workspace.environment, "stdout": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen(["devtypes", "check"], **options) for _ in range(4)]
    assert [run.communicate()[0] for run in runs] == [expected] * 4
    workspace.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    warm = workspace.check()
    assert warm.stdout == expected and "devtypes._static.analyzer" not in warm.stderr


def test_a_cache_that_cannot_be_written_is_done_without(workspace):
    workspace.write_faulty()
    blocker = workspace.write(".devtypes_cache", "a file")
    assert workspace.findings() == [("net.py", 5, "device-mismatch")]
    assert blocker.read_text() == "a file"


def test_a_changed_stub_is_noticed(workspace):
    workspace.write("use.py", "import torch, mylib\nmylib.join(torch.ones(2), torch.ones(2).cuda())\n")
    workspace.write("rules/mylib.pyi", "def join(a: Tensor[Same, ...], b: Tensor) -> None: ...\n")
    assert workspace.findings("--stubs=rules") == []
    workspace.write("rules/mylib.pyi", "def join(a: Tensor[Same, ...], b: Tensor[Same, ...]) -> None: ...\n")
    assert len(workspace.findings("--stubs=rules")) == 1


def test_a_cache_that_came_with_the_repository_runs_no_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    cache = ReportCache(tmp_path / "cache", Setup((), ()))
    cache.store(tmp_path / "net.py", Planted())
    assert cache.load(tmp_path / "net.py") is None and not (tmp_path / "ran").exists()
