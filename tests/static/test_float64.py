"""With the accelerator `mps`, float64 data that reaches the GPU is reported."""

PROGRAM = """\
import numpy as np, torch
def f(device, n):
    grid = np.linspace(0, 1, n)[:, None]
    torch.as_tensor(grid, device=device)  # fails
    torch.from_numpy(grid * 2).to(device)  # fails
    torch.zeros(3, dtype=torch.float64, device=device)  # fails
    torch.zeros(3, device=device).double()  # fails
    torch.as_tensor(grid, dtype=torch.float32, device=device)
    torch.from_numpy(grid).float().to(device)
    torch.from_numpy(grid).to(device, torch.float32)
    torch.from_numpy(grid.astype("float32")).to(device)
    torch.from_numpy(np.zeros(3, np.float32)).to(device)
    torch.from_numpy(np.zeros(3, "float32")).to(device)
    torch.zeros(3, device=device).cpu().double()
    torch.from_numpy(grid).cuda()
    torch.from_numpy(grid).to("cuda" if torch.cuda.is_available() else "cpu")
    torch.from_numpy(grid).to("mps" if torch.backends.mps.is_available() else "cpu")  # fails
    if device.type != "mps":
        torch.as_tensor(grid, device=device)
"""


def test_float64_is_reported_for_a_mac_only(workspace):
    workspace.write("grid.py", PROGRAM)
    failing = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# fails")]
    assert workspace.findings() == []
    assert workspace.findings("--accelerator", "mps") == [("grid.py", line, "device-unsupported") for line in failing]
