"""`simulate(keep_going=True)`: the line that each finding names, what it advises, and that nothing follows from it."""

import contextlib
import gc
import re
import runpy
import textwrap
import threading
import unittest

import pytest
import torch

import devtypes
from devtypes._core.sources import decode_python
from devtypes._project.fixes import repair

HEAD = (
    "import numpy as np\nimport torch\nfrom torch import nn\nfrom torch.utils.data import DataLoader, TensorDataset\n"
)
TAIL = """
def run(device):
    torch.manual_seed(0)
    return main(torch.arange(4.0).reshape(2, 2).to(device), device)
"""

# A comment marks each line to change, with the code and a part of the advice. "fixed" programs must run once repaired.
PROGRAMS = {
    "fixed: a factory, and what follows its device": """
        def main(x, device):
            mask = torch.ones(2)  # mismatch: device=x.device
            noise = torch.zeros(2, device=mask.device)
            return (x * mask + noise + torch.ones_like(mask)).sum().item()
        """,
    "fixed: two factories in one call, and two on one line": """
        def join(x):
            top = torch.ones(1, 2)  # mismatch: device=x.device
            low, lower = torch.zeros(1, 2), torch.zeros((1, 2),)  # mismatch: device=x.device
            return torch.cat([top, low, x, lower])
        def main(x, device):
            return join(x).tolist()
        """,
    "fixed: a helper that has returned": """
        def positions(like):
            return torch.arange(  # mismatch: device=like.device
                like.size(0)
            )
        def main(x, device):
            return (x + positions(x)).tolist()
        """,
    "fixed: a device that is not passed on": """
        def ramp(size, device=None):
            return torch.arange(size, device=device)
        def main(x, device):
            return (x + ramp(2)).tolist()  # mismatch: device=x.device
        """,
    "fixed: a model that is never moved has one cause": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = nn.Linear(2, 2)
                self.second = nn.Linear(2, 1)
            def forward(self, x):
                return self.second(self.first(x))
        def main(x, device):
            net = Net()  # mismatch: .to(device)
            optimizer = torch.optim.Adam(net.parameters())
            for _ in range(2):
                net(x).sum().backward()
                optimizer.step()
            return net(x).tolist()
        """,
    "fixed: attributes that a move leaves behind": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                table = torch.ones(4, 2)
                self.table = table * 2  # unregistered: register_buffer("table"
                self.layers = [nn.Linear(2, 2) for _ in range(2)]  # unregistered: nn.ModuleList
            def forward(self, x):
                for layer in self.layers:
                    x = layer(x)
                return x + self.table[:2].exp()
        def main(x, device):
            return Net().to(device)(x).tolist()
        """,
    "fixed: a dropped move": """
        def main(x, device):
            shift = torch.ones(2)
            shift.to(device)  # discarded-move: shift = shift.to(device)
            return (x + 2 * shift).tolist()
        """,
    "fixed: a hard-coded GPU": """
        def scaled(x):
            return x * torch.ones(2).cuda()  # hardcoded: .to(x.device)
        def main(x, device):
            return scaled(x).tolist()
        """,
    "fixed: a batch that is not moved": """
        def main(x, device):
            total = 0
            loader = DataLoader(TensorDataset(torch.ones(4, 2), torch.ones(4, 2)), 2)
            for rows, labels in loader:  # mismatch: labels = labels.to(device)
                total += (rows.to(device) - labels + x).sum().item()
            return total
        """,
    "fixed: NumPy, both ways": """
        def main(x, device):
            x = x + torch.from_numpy(np.ones(2, "f"))  # mismatch: .to(x.device)
            return x.numpy().tolist()  # host-only: .cpu()
        """,
    "fixed: a cast that also moves, and an index": """
        def main(x, device):
            hot = torch.eye(4)[x.long()]  # mismatch: device=x.device
            return (hot.sum(-1) * (x > 0).type(torch.FloatTensor) * x).tolist()  # mismatch: .float()
        """,
    "state that is built before the move": """
        def main(x, device):
            net = nn.Linear(2, 1)
            optimizer = torch.optim.Adagrad(net.parameters())  # mismatch: before
            shadow = net.bias.detach().clone()  # mismatch: before
            net.to(device)
            shadow.lerp_(net.bias.detach(), 0.5)
            net(x).sum().backward()
            optimizer.step()
            return net(x).tolist()
        """,
    "a loop that calls next, and a fault in an f-string": """
        def main(x, device):
            loader = DataLoader(torch.ones(2, 2))
            batches = iter(loader)
            for _ in range(3):
                try:
                    rows = next(batches)  # mismatch: rows = rows.to(x.device)
                except StopIteration:
                    rows = next(iter(loader))  # mismatch: rows = rows.to(x.device)
                x = x + rows
            return f"sum {x.sum().numpy():.1f}"  # host-only: before ".numpy()"
        """,
    "what no edit of the blamed line would repair gets advice alone": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = None
                self.table = torch.ones(2)  # unregistered: register_buffer
                self.gain = torch.ones(2, requires_grad=True)  # unregistered: nn.Parameter
                self.steps = [nn.Linear(2, 2), torch.relu]  # unregistered: nn.ModuleList
                self.heads = {1: nn.Linear(2, 2)}  # unregistered: nn.ModuleDict
            def forward(self, x):
                return self.heads[1](self.steps[0](x)) + self.table * (x + self.gain)
        def main(x, device):
            parts = (torch.ones(2),)
            for part in parts:
                part.to(device)  # discarded-move: keep the result
            return (Net().to(device)(x) + parts[0]).tolist()
        """,
    "fixed: parameters in a list, a draw from a CPU generator, and a trip to the CPU": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.gains = [nn.Parameter(torch.ones(2))]  # unregistered: nn.ParameterList
            def forward(self, x):
                return x * self.gains[0]
        def main(x, device):
            y = Net().to(device)(x) + torch.rand(2, generator=torch.Generator())  # mismatch: .to(x.device)
            return (y + x.cpu()).tolist()  # mismatch: drop
        """,
    "a generator, and lengths": """
        def main(x, device):
            stream = torch.Generator().manual_seed(1)  # mismatch: device=device
            lengths = torch.tensor([2, 1], device=device)
            noisy = x + torch.rand(2, generator=stream, device=device)
            return nn.utils.rnn.pack_padded_sequence(noisy, lengths).data.tolist()  # host-only: lengths.cpu()
        """,
}


def run_of(path, device):
    with devtypes.simulate(keep_going=True) as run:
        result = runpy.run_path(str(path))["run"](device)
    return result, run.findings


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_cause_is_named_once_and_the_values_are_the_cpus(name, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(text := HEAD + textwrap.dedent(PROGRAMS[name]) + TAIL)
    marks = {n: mark for n, line in enumerate(text.split("\n"), 1) if (mark := re.search(r"# ([\w-]+): (.*)", line))}
    result, findings = run_of(path, "cuda:1")
    assert [(each.line, each.code) for each in findings] == [(n, f"device-{mark[1]}") for n, mark in marks.items()]
    for finding in findings:
        assert (finding.file, finding.confidence) == (str(path), "seen")
        assert any(marks[finding.line][2] in each.message for each in finding.related), finding.related
    assert result == run_of(path, "cpu")[0]
    if name.endswith("advice alone"):
        assert not [edit for found in findings if found.fix for edit in found.fix.edits if edit.line == found.line]
    if name.startswith("fixed"):
        repaired = tmp_path / "repaired.py"
        repaired.write_bytes(repair(text.encode(), decode_python(text.encode()), findings)[0])
        assert run_of(repaired, "cuda:1") == run_of(repaired, "cpu") == (result, [])


def test_a_gpu_that_the_program_chose_is_not_blamed_for_a_cpu_that_is_spelt_out(lines):
    with devtypes.simulate(keep_going=True) as run:
        device = "cuda"
        x = torch.ones(2).to(device)
        stray, line = torch.ones(2, device="cpu"), lines.here()
        x + stray
    assert [(each.line, each.fix.edits[0].text) for each in run.findings] == [(line, "x.device")]


def shifted(x: torch.Tensor):
    return x + torch.ones(2)


def noisy(x: torch.Tensor):
    return x + torch.rand(x.shape)


def unannotated(x):
    return x + torch.ones(2)


def test_a_fix_is_safe_only_if_it_can_change_no_run_that_works():
    with devtypes.simulate(keep_going=True) as run:
        for function in (shifted, noisy, unannotated):
            function(torch.ones(2, device="cuda"))
    assert [(each.scope, each.fix.safe) for each in run.findings] == [
        ("shifted", True),
        ("noisy", False),
        ("unannotated", False),
    ]


def mask_for(x):
    return torch.ones(2)


def test_a_line_that_first_ran_with_no_gpu_in_scope_still_gets_its_fix():
    with devtypes.simulate(keep_going=True) as run:
        for device in ("cpu", "cuda"):
            x = torch.ones(2, device=device)
            x * mask_for(x)
    assert [edit.text for each in run.findings for edit in each.fix.edits] == [", device=x.device"]


class PicksItsGpu(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.to("cuda"))


def test_a_modules_move_of_its_input_is_redirected_and_not_dropped():
    with devtypes.simulate(gpus=2, keep_going=True) as run:
        PicksItsGpu(2, 2).to("cuda:1")(torch.ones(2, device="cuda:1"))
    assert [edit.text for each in run.findings for edit in each.fix.edits] == ["self.weight.device"]


class Heads(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.heads = {name: torch.nn.Linear(2, 2)}
        self.name = name

    def forward(self, x):
        return self.heads[self.name](x)


def test_a_dict_gets_no_fix_that_a_module_dict_would_refuse():
    with devtypes.simulate(keep_going=True) as run:
        Heads("train").cuda()(torch.ones(2, device="cuda"))
    assert [(each.code, each.fix) for each in run.findings] == [("device-unregistered", None)]


class Scaled(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.scale = torch.ones(2)

    def forward(self, x):
        return super().forward(x) * self.scale


def test_a_plain_attribute_is_one_cause_before_and_after_its_module_is_saved(tmp_path):
    with devtypes.simulate(keep_going=True) as run:
        net, x = Scaled().cuda(), torch.ones(2, device="cuda")
        net(x)
        torch.save(net, tmp_path / "net.pt")
        torch.load(tmp_path / "net.pt", weights_only=False)(x)
    assert [each.code for each in run.findings] == ["device-unregistered"]


def test_threads_and_workers_report_too(lines):
    def collate(rows):
        return (torch.ones(2, device="cuda") + torch.ones(2)).cpu()

    with devtypes.simulate(keep_going=True) as run:
        list(torch.utils.data.DataLoader([1, 2], num_workers=2, collate_fn=collate, multiprocessing_context="fork"))
        thread = threading.Thread(target=shifted, args=[torch.ones(2, device="cuda")])
        thread.start()
        thread.join()
    assert [each.scope.rpartition(".")[2] for each in run.findings] == ["shifted", "collate"]


def checked_device(name):
    try:
        return torch.empty(0, device=name).device
    except RuntimeError as error:
        raise ValueError(f"there is no {name}") from error


def test_a_test_may_expect_the_error_into_which_the_project_turns_a_fault():
    with devtypes.simulate(gpus=1, keep_going=True) as run:
        with pytest.raises(ValueError, match="there is no"):
            checked_device("cuda:7")
        assert not run.findings
        with pytest.raises(KeyError):
            {}[checked_device("cuda:7")]
    assert [each.scope for each in run.findings] == ["checked_device"]


def test_what_a_test_expects_is_raised_and_what_a_program_swallows_is_reported():
    def swallow(x):
        with contextlib.suppress(Exception):
            noisy(x)

    with devtypes.simulate(keep_going=True) as run:
        x = torch.ones(2, device="cuda")
        with pytest.raises(RuntimeError, match="same device"):
            shifted(x)
        unittest.TestCase().assertRaises(RuntimeError, shifted, x)
        with pytest.raises(ZeroDivisionError):
            unannotated(x), 1 / 0
        swallow(x)
    assert [each.scope for each in run.findings] == ["noisy", "unannotated"]


def test_a_library_keeps_its_way_round_a_fault(tmp_path):
    library = tmp_path / "site-packages/plots.py"
    library.parent.mkdir()
    library.write_text(
        "def draw(x):\n    try:\n        return x.numpy()\n    except TypeError:\n        return 'moved'\n"
    )
    with devtypes.simulate(keep_going=True) as run:
        assert runpy.run_path(str(library))["draw"](torch.ones(2, device="cuda")) == "moved"
    assert run.findings == []


def test_a_comment_silences_the_cause():
    with devtypes.simulate(keep_going=True) as run:
        known = torch.ones(2)  # devtypes: ignore[device-mismatch]
        torch.ones(2, device="cuda") + known
    assert run.findings == []


def test_a_broken_contract_and_the_fault_behind_it_are_one_finding(lines):
    @devtypes.devchecked
    def add(x: devtypes.Tensor[devtypes.Same, ...], y: devtypes.Tensor[devtypes.Same, ...]):
        return x + y

    with devtypes.simulate(keep_going=True) as run:
        stray, line = torch.ones(2), lines.here()
        assert add(torch.ones(2, device="cuda"), stray).is_cuda
    assert [each.line for each in run.findings] == [line]


def test_a_fault_that_repeats_keeps_nothing():
    with devtypes.simulate(keep_going=True) as run:
        x, sizes = torch.ones(2, device="cuda"), []
        for _ in range(2):
            for _ in range(500):
                shifted(x)
            gc.collect()
            sizes.append(len(gc.get_objects()))
    assert len(run.findings) == 1
    assert sizes[1] - sizes[0] < 50


def test_it_refuses_to_decorate():
    with pytest.raises(ValueError, match="findings would be lost"):
        devtypes.simulate(keep_going=True)(shifted)


def test_looking_for_a_device_in_scope_leaves_the_result_of_locals_whole():
    def options(size):
        given = locals()
        torch.ones(size)
        return given["size"]

    with devtypes.simulate(keep_going=True):
        assert options(2) == 2
