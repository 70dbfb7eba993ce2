"""A tour of devtypes, with no GPU. It exits with an error if a step does not turn out as it says."""

import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import torch

import devtypes
from examples.faulty_wlkdca.network import FaultyWLKDCANet
from models.costs import L2RegularizerCost, Network, QuadraticCost
from models.scaler import Scaler
from models.wlkdca import WLKDCANet

ROOT = Path(__file__).resolve().parents[1]
SHALLOW = (1, 1, 1, 1, 1)


def step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def show(text: str) -> None:
    print(textwrap.indent(text.rstrip(), "   "), flush=True)


def expect(condition: bool, what: str) -> None:
    if not condition:
        sys.exit(f"The demo went wrong: it expected {what}.")


@contextmanager
def refused(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        show("\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]))
    else:
        expect(False, f"a {kind.__name__}")


def mypy(path: str, errors: int) -> None:
    show(f"$ mypy --plugin devtypes {path}")
    done = subprocess.run(["mypy", "--plugin", "devtypes", path], cwd=ROOT, capture_output=True, text=True)
    show(done.stdout + done.stderr)
    expect(done.stdout.count(": error: ") == errors and done.returncode == bool(errors), f"{errors} errors")


def the_audit() -> None:
    step("One command: audit a small project whose CPU tests all pass, and then prove the fixes")
    report = ROOT / "build/demo-report"
    with tempfile.TemporaryDirectory() as folder:
        project = shutil.copytree(ROOT / "examples/forecaster", Path(folder, "forecaster"))
        for flags in (["--html", str(report)], ["--diff"]):
            show(f"$ devtypes audit {' '.join(flags)}")
            command = [sys.executable, "-m", "devtypes", "audit", *flags]
            done = subprocess.run(command, cwd=project, capture_output=True, text=True)
            show(done.stdout)
            expect(done.returncode == 1 and bool(done.stdout), f"findings, and not this: {done.stderr}")


def before_running() -> None:
    step("Before running: WLKDCA-Net with its three published .cuda() calls (mypy's first run takes a minute)")
    mypy("examples/faulty_wlkdca", errors=3)


def at_the_call() -> None:
    step("At the call: @devchecked refuses a skip connection from another device")
    features = torch.rand(1, 48, 8, 8)
    with refused(devtypes.DeviceMismatchError):
        WLKDCANet(depths=SHALLOW).fusion1([features, features.to("meta")])


def the_right_model() -> None:
    step("The right model checks and runs cleanly")
    mypy("models", errors=0)
    network, image = WLKDCANet().eval(), torch.rand(1, 3, 50, 46)
    with torch.no_grad():
        depth = network(image)
    show(f"{sum(p.numel() for p in network.parameters()):,} parameters: {tuple(image.shape)} -> {tuple(depth.shape)}")


def on_simulated_gpus() -> None:
    step("On two simulated GPUs, the faulty model runs on cuda:0 and nowhere else")

    def run(kind: type[WLKDCANet], device: str) -> None:
        depth = kind(depths=SHALLOW).to(device)(torch.rand(1, 3, 40, 40, device=device))
        show(f"{kind.__name__} on {device}: ran, with its result on {depth.device}")

    with devtypes.simulate(gpus=2), devtypes.strict():
        run(FaultyWLKDCANet, "cuda:0")
        for device in ("cpu", "cuda:1"):
            show(f"FaultyWLKDCANet on {device}:")
            with refused(RuntimeError), devtypes.strict(transfers="allow"):
                run(FaultyWLKDCANet, device)
        for device in ("cpu", "cuda:0", "cuda:1"):
            run(WLKDCANet, device)


def cost_sums() -> None:
    step("A sum of costs from two frameworks is refused at once; from one, it is minimised")
    on_torch = QuadraticCost(torch.eye(2), torch.ones(2))
    on_jax = QuadraticCost(jnp.eye(2), jnp.ones(2))
    with refused(devtypes.FrameworkMismatchError):
        sum([on_torch, L2RegularizerCost(2), on_jax])
    agents = [on_jax + L2RegularizerCost(2), QuadraticCost(2 * jnp.eye(2), jnp.array([1.0, 3.0]))]
    optimum = np.asarray(Network(agents, edges=[(0, 1)]).minimize())
    show(f"Two JAX agents agree on {optimum.round(4)}; the closed form is [-0.5 -1. ]")
    expect(np.allclose(optimum, [-0.5, -1.0], atol=1e-4), "the closed-form optimum")


def the_scaler() -> None:
    step("The Scaler trains on simulated cuda:1, with fp16, accumulation and clipping")
    with devtypes.simulate(gpus=2):
        torch.manual_seed(0)
        network = WLKDCANet(widths=(8, 8, 8, 8, 8), depths=(1, 0, 0, 0, 0)).to("cuda:1")
        optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
        scaler = Scaler(optimizer, use_fp16=True, clip_grad=True, clip_mode="norm", clip_cfg={"max_norm": 1.0})
        images, losses = torch.rand(2, 1, 3, 40, 40, device="cuda:1"), []
        for _ in range(8):
            for image in images:
                with scaler.autocast():
                    loss = torch.nn.functional.mse_loss(network(image), image.mean(dim=1, keepdim=True))
                scaler.calculate_grad(loss / len(images))
            scaler.update_grad()
            losses.append(loss.item())
        show(f"loss on {loss.device}: {losses[0]:.3f} -> {losses[-1]:.3f}")
        expect(losses[-1] < losses[0], "the loss to fall")
        with refused(devtypes.DeviceMismatchError):
            scaler.calculate_grad(loss.cpu())


def both_before_running() -> None:
    step("mypy reports the mixed sum and the misplaced loss too")
    mypy("examples/faulty_training.py", errors=2)


if __name__ == "__main__":
    the_audit()
    before_running()
    at_the_call()
    the_right_model()
    on_simulated_gpus()
    cost_sums()
    the_scaler()
    both_before_running()
