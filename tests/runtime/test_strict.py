"""`strict()`, and the origins in errors. `meta` stands for a real second device."""

import concurrent.futures
import io
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import devtypes
from devtypes import Same, StrictError, StrictWarning, Tensor, strict


@pytest.fixture
def names(gpus):
    last = torch.cuda.device_count() - 1
    values = {"c": torch.ones(2), "g": torch.ones(2).cuda(), "h": torch.ones(2).cuda(last), "i": torch.tensor([0, 1])}
    return values | {"n": np.ones(2), "np": np, "torch": torch}


@pytest.mark.parametrize(
    "code",
    ["g[i]", "g[c > 0]", "g[:] = c", "c[:] = g", "g[:] = h", "c[0] = g[0]", "g[i] = g", "c[i.cuda()] = 0", "g[n > 0]"],
)
def test_transfers(code, names):
    with strict(transfers="raise"), pytest.raises(StrictError, match=r"copied from .*\[transfers\]"):
        exec(code, names)


@pytest.mark.parametrize(
    "code",
    [
        *("g.cpu()", "c.to(1)", "g.copy_(c)", "torch.tensor([1.0], device=0)", "g[0].item()", "g * c[0]", "g[i[0]]"),
        *("g[0] = c[0]", "g[:] = 1.0", "g[[0, 1]]", "c[i]", "c[n > 0]", "c * np.float32(2)", "np.float64(2) * g"),
        *("c + torch.from_numpy(n)", "np.asarray(c) + n", "c.numpy() * n", "np.sqrt(c)", "n[i]", "torch.as_tensor(n)"),
    ],
)
def test_what_is_explicit_or_harmless_passes(code, names):
    with strict(transfers="raise", frameworks="raise"):
        exec(code, names)


@pytest.mark.parametrize("code", ["c + n", "c * n", "c / n", "c @ n", "c ** n", "c == n", "c -= n", "n - c"])
def test_frameworks(code, names):
    with strict(), pytest.raises(StrictError, match=r"\[frameworks\]"):
        exec(code, names)


def test_log_warns_once_a_line_at_that_line(names, lines):
    with strict(), warnings.catch_warnings(record=True, action="always") as caught:
        first = lines.here() + 2
        for _ in range(3):
            names["g"][names["i"]]
            names["h"][names["i"]]
    assert [(each.category, each.filename, each.lineno) for each in caught] == [
        (StrictWarning, __file__, first),
        (StrictWarning, __file__, first + 1),
    ]


def test_a_block_can_allow_what_its_caller_forbids(names):
    with strict(syncs="raise"):
        with strict(syncs="allow"):
            names["g"].tolist()
        with pytest.raises(StrictError):
            names["g"].tolist()
    names["g"].tolist()


def test_threads_and_hooks_keep_the_levels(names):
    x = names["g"].requires_grad_()
    x.register_hook(lambda gradient: print(gradient.tolist()))
    with strict(syncs="raise"), concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(lambda: x.tolist()).exception(), StrictError)
        with pytest.raises(StrictError):
            x.sum().backward()


def test_the_insides_of_torch_and_of_installed_libraries_are_not_blamed(names):
    library = {}
    exec(compile("def peek(x, i):\n    return x[i].tolist()", "/env/site-packages/library.py", "exec"), library)
    with strict(transfers="raise", syncs="raise"):
        assert library["peek"](names["g"], names["i"]) == [1, 1]
        nn.Linear(2, 2).cuda()
        torch.testing.assert_close(names["g"], names["g"])
        torch.distributions.Normal(names["g"], names["g"])


@pytest.mark.parametrize("levels", [{"syncs": "error"}, {"transfers": True}, {"frameworks": None}])
def test_a_bad_level_is_refused(levels):
    with pytest.raises(ValueError, match='must be "allow", "log" or "raise"'):
        strict(**levels)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(2).exp()[:],
        lambda: torch.Tensor([1, 2]),
        lambda: torch.FloatTensor(2),
        lambda: torch.from_numpy(np.ones(2)),
        lambda: torch.ones(2).cuda(1),
        lambda: nn.Linear(2, 2).bias,
        lambda: nn.Linear(2, 2).to(1).bias,
        lambda: torch.load(io.BytesIO(SAVED)),
    ],
)
def test_an_error_names_the_line_that_decided_each_device(make, gpus, lines):
    other, line = torch.ones(2, device="cuda:0"), lines.here()
    made = make() * 2
    with pytest.raises(RuntimeError) as caught:
        other + made
    assert {make.__code__.co_firstlineno, line} <= lines.named(caught.value)
    assert "likely fix" in lines.text(caught.value)
    assert "\n" not in str(caught.value)


def test_a_library_that_follows_a_tensors_device_passes_its_origin_on(gpus, lines):
    library, source = {"torch": torch}, "def grid(x):\n    return torch.ones(2, device=x.device)"
    exec(compile(source, "/env/site-packages/grids.py", "exec"), library)
    x, line = torch.ones(2), lines.here()
    grid = library["grid"](x)
    with pytest.raises(RuntimeError) as caught:
        grid + torch.ones(2, device=0)
    assert line in lines.named(caught.value)


def saved():
    torch.save(torch.ones(2), file := io.BytesIO())
    return file.getvalue()


SAVED = saved()
EARLIER = torch.ones(2)


@pytest.mark.parametrize(
    ("code", "fix"),
    [
        ("g + torch.ones(2)", "with device= or .to()"),
        ("h + c.cuda()", "not from a fixed GPU"),
        ("x = torch.ones(2)\nx.to(1)\nh + x", "use the result of the move at <string>:2"),
        ("torch.nn.Linear(2, 2)(g)", "move the module"),
        ("torch.nn.Linear(2, 2).to('cpu')(c.cuda())", "not from a fixed GPU"),
        ("g.numpy()", ".detach().cpu()"),
        ("torch.rand(1, device=0, generator=torch.Generator())", "torch.Generator(device=device)"),
        ("torch.optim.SGD([torch.nn.Parameter(c).cuda()])", "nn.Parameter(data.to(device))"),
        ("g + earlier", "made before the watched run"),
    ],
)
def test_the_fix_fits_the_cause(code, fix, names, lines):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as caught:
        exec(code, names | {"earlier": EARLIER})
    assert fix in lines.text(caught.value)


def test_real_devices_raise_their_own_error_with_origins(lines):
    with strict(transfers="raise"):
        here, first = torch.ones(2), lines.here()
        there, second = torch.ones(2).to("meta").exp(), lines.here()
        with pytest.raises(RuntimeError, match="meta") as caught:
            there + here
        assert lines.named(caught.value) == {first, second}
        with pytest.raises(TypeError, match="can't convert meta") as caught:
            there.numpy()
        assert lines.named(caught.value) == {second}
        with pytest.raises(StrictError):
            there[:] = here


def test_a_broken_contract_names_origins(gpus, lines):
    @devtypes.devchecked
    def fuse(x: Tensor[Same, ...], skip: Tensor[Same, ...]):
        return x + skip

    x, first = torch.ones(2, device=1), lines.here()
    skip, second = x.cuda(), lines.here()
    with pytest.raises(devtypes.DeviceMismatchError) as caught:
        fuse(x, skip)
    assert {first, second} <= lines.named(caught.value)
