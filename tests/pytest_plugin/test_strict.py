"""The plugin, through real pytest runs."""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def outcomes(done):
    return {name: outcome for outcome, name in re.findall(r"^(PASSED|FAILED|ERROR) \S+::(\S+)", done.stdout, re.M)}


@pytest.fixture
def run_pytest(workspace):
    workspace.environment["CUDA_VISIBLE_DEVICES"] = ""
    return lambda *arguments: workspace.run(sys.executable, "-m", "pytest", "-rA", "--strict-markers", *arguments)


def test_without_the_flag_it_imports_nothing_and_changes_nothing(workspace, run_pytest):
    workspace.write(
        "test_quiet.py",
        """
        import sys, pytest

        @pytest.mark.devtypes(syncs="raise")
        def test_quiet():
            assert not {"torch", "beartype", "devtypes._runtime"} & set(sys.modules)
        """,
    )
    done = run_pytest()
    assert outcomes(done) == {"test_quiet": "PASSED"}
    assert "devtypes:" not in done.stdout
    assert "has no effect without --devtypes-strict" in run_pytest("--devtypes-gpus", "2").stderr


@pytest.mark.parametrize("workers", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_strict(workers, workspace, run_pytest):
    workspace.write("pyproject.toml", '[tool.devtypes]\ntransfers = "raise"\n')
    workspace.write("conftest.py", "import torch\nassert torch.cuda.device_count() == 1\n")
    workspace.write("own/conftest.py", "import pytest\n@pytest.fixture\ndef device():\n    return 'mine'\n")
    workspace.write("own/test_own.py", "def test_own(device):\n    assert device == 'mine'\n")
    workspace.write(
        "app.py",
        """
        from devtypes import CPU, Tensor
        def on_host(x: Tensor[CPU, ...]): ...
        """,
    )
    workspace.write(
        "test_all.py",
        """
        import pytest, torch, app

        def test_mismatch(device):
            torch.ones(2, device=device) + torch.ones(2)

        @pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        def test_transfer():
            torch.ones(2).cuda()[torch.tensor([0])]

        @pytest.mark.devtypes(transfers="allow")
        def test_allowed():
            test_transfer()

        @pytest.fixture
        def uploaded():
            return torch.ones(2).cuda()

        @pytest.mark.devtypes(syncs="raise")
        def test_sync(uploaded):
            uploaded.tolist()

        @pytest.mark.devtypes(sync="raise")
        def test_misspelt(): ...

        @pytest.mark.parametrize("device", ["given"])
        def test_parametrized(device): ...

        def test_hooked(device):
            app.on_host(torch.ones(1, device=device))
        """,
    )
    done = run_pytest("--devtypes-strict", "--devtypes-gpus", "1", "--devtypes-packages", "app", *workers)
    assert "devtypes: strict on the CPU and 1 simulated GPU (transfers=raise, syncs=allow" in done.stdout
    passed = ["test_own", "test_mismatch[cpu]", "test_allowed", "test_parametrized[given]", "test_hooked[cpu]"]
    failed = ["test_mismatch[cuda:0]", "test_transfer", "test_sync", "test_misspelt", "test_hooked[cuda:0]"]
    assert outcomes(done) == dict.fromkeys(passed, "PASSED") | dict.fromkeys(failed, "FAILED")
    assert "test_all.py:4: RuntimeError" in done.stdout


def test_the_faulty_network_and_a_projects_own_fixture(workspace, run_pytest):
    workspace.write("pytest.ini", f"[pytest]\npythonpath = {ROOT}\n")
    workspace.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(params=["cpu", "cuda", "cuda:1"])
        def device(request):
            return request.param
        """,
    )
    workspace.write(
        "test_net.py",
        """
        import torch
        from examples.faulty_wlkdca.network import FaultyWLKDCANet

        def test_forward(device):
            FaultyWLKDCANet(depths=[1] * 5).to(device)(torch.rand(1, 3, 40, 40, device=device))
        """,
    )
    done = run_pytest("--devtypes-strict")
    expected = {"test_forward[cpu]": "FAILED", "test_forward[cuda]": "PASSED", "test_forward[cuda:1]": "FAILED"}
    assert outcomes(done) == expected
    named = re.findall(r"(\S*faulty_wlkdca/\w+\.py):(\d+)", "\n".join(re.findall(r"^E .*", done.stdout, re.M)))
    assert any(".cuda()" in Path(file).read_text().splitlines()[int(line) - 1] for file, line in named)


@pytest.mark.parametrize("workers", [[], pytest.param(["-n", "2"], marks=pytest.mark.slow)])
def test_keep_going(workers, workspace, run_pytest):
    workspace.write("pyproject.toml", "[tool.pytest.ini_options]\nfilterwarnings = ['error']\npythonpath = ['.']\n")
    workspace.write(
        "app.py",
        """
        import torch
        def shift(x): return x + torch.ones(2)
        def known(x): return x + torch.zeros(2)
        def untested(x): return x.cuda()
        """,
    )
    workspace.write(
        "test_app.py",
        """
        import numpy, pytest, torch, app

        @pytest.fixture
        def afterwards():
            yield
            torch.ones(2) + numpy.ones(2)

        @pytest.mark.xfail("sys.platform == 'none'")
        def test_shift(device):
            assert app.shift(torch.ones(2, device=device)).device == device

        def test_expected(afterwards):
            with pytest.raises(RuntimeError):
                app.known(torch.ones(2).cuda())

        @pytest.mark.xfail(strict=True)
        def test_known():
            app.known(torch.ones(2).cuda())

        def test_logged():
            torch.ones(2).cuda()[torch.tensor([0])]
        """,
    )
    done = run_pytest("--devtypes-keep-going", "-W", "ignore::DeprecationWarning", *workers)
    assert (done.returncode, set(outcomes(done).values())) == (1, {"PASSED"}), done.stdout
    assert re.findall(r"^(\S+): error: .*\[(.*)\]", done.stdout, re.M) == [
        ("app.py:2", "device-mismatch"),
        ("test_app.py:6", "framework-mismatch"),
    ]
    assert re.search(r"note: test_app.py::test_shift\[cuda:.\] shows it", done.stdout)
    assert "test_app.py:21: StrictWarning" in done.stdout
    assert "never ran on a GPU\n  app.py:4: untested\n" in done.stdout
