"""The wheel, built from the sdist and installed outside the checkout. scripts/check-installs has the whole matrix."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MYPY_SCRIPT = Path(sys.executable).with_name("mypy")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


def test_the_wheel_holds_the_package_and_its_stubs_and_nothing_else(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    stubs = {f"devtypes/_stubs/{stub.relative_to(ROOT / 'stubs')}" for stub in (ROOT / "stubs").rglob("*.pyi")}
    assert stubs and stubs | {"devtypes/py.typed"} <= names
    tops = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert tops == {"devtypes", "devtypes-mypy-flag.pth"}


def test_the_wheel_does_the_main_job_and_uninstalls_without_trace(wheel, workspace):
    venv.create(workspace.root / "env")
    python = workspace.root / "env/bin/python"
    packages = next((workspace.root / "env").glob("lib/*/site-packages"))
    # Borrow torch and mypy. Python reads no .pth files there, so the checkout's own devtypes stays out of sight.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = (sys.executable, "-m", "pip", "--python", python)
    workspace.run(*pip, "install", "--no-deps", "--no-index", "--ignore-installed", wheel, check=True)
    shutil.copytree(Path(__file__).with_name("sample"), workspace.root, dirs_exist_ok=True)
    assert workspace.run(python, "-c", "import devtypes; print(devtypes.__file__)").stdout.startswith(str(packages))

    mypy = (python, MYPY_SCRIPT, "--no-site-packages", "--ignore-missing-imports", "faulty.py")
    for command in [(python.with_name("devtypes"), "check", "faulty.py"), (*mypy, "--plugin", "devtypes")]:
        done = workspace.run(*command)
        assert done.returncode == 1, done.stdout + done.stderr
        assert done.stdout.startswith("faulty.py:7: error:") and "[device-hardcoded]" in done.stdout
    for script in ("at_run_time.py", "front_ends.py"):
        done = workspace.run(python, script)
        assert done.returncode == 0, done.stderr

    workspace.run(*pip, "uninstall", "--yes", "devtypes", check=True)
    assert [path.name for path in packages.iterdir()] == ["borrowed.pth"]
    assert "unrecognized arguments: --plugin" in workspace.run(*mypy, "--plugin", "devtypes").stderr
    assert workspace.run(*mypy).returncode == 0
