"""A finding is certain, or else a note names the guess that it rests on."""

import pytest

MODULE = "class Net(torch.nn.Module):\n    def forward(self, x, mask):\n        return {}"


@pytest.mark.parametrize(
    ("text", "guess"),
    [
        ("torch.ones(3) + torch.ones(3).cuda()", ""),
        ("def f(device):\n    return torch.ones(3) + torch.ones(3, device=device)", ""),
        (MODULE.format("x + torch.ones(3)"), "the module is used on a GPU"),
        (MODULE.format("x + torch.ones(3)") + "\nNet().cuda()(torch.ones(3).cuda(), None)", ""),
        (MODULE.format("mask.float().sum(0) + torch.ones(3)"), 'a caller can pass "mask" on a GPU'),
        ("def f(x):\n    return x + torch.ones(3)", 'a caller can pass "x" on a GPU'),
        ("def f(x):\n    return x + torch.ones(3)\nf(torch.ones(3).cuda())", ""),
        (
            "def f(criterion):\n    criterion(torch.ones(3), torch.ones(3).cuda())",
            '"criterion" combines its arguments',
        ),
        (
            "def f(n):\n    y = torch.ones(3).cuda()\n    for _ in n:\n        y = (y + torch.ones(3).cuda()).cpu()",
            "the loop runs more than once",
        ),
        (
            "def f(n):\n    y = torch.ones(3) if n else torch.zeros(3, device=0)\n    y + torch.ones(3).cuda()",
            "the branch that gives this value can be taken",
        ),
        (
            "import torchvision\ntorchvision.models.vgg16()(torch.ones(3).cuda())",
            '"torchvision.models.vgg16" is a layer with weights, which does not move its input',
        ),
    ],
)
def test_a_likely_finding_names_its_guess(analyze, text, guess):
    (finding,) = analyze(f"import torch\n{text}\n")["main.py"].findings
    notes = [each.message for each in finding.related if each.message.startswith("this assumes")]
    assert (finding.confidence, notes) == (("likely", [f"this assumes that {guess}"]) if guess else ("certain", []))


CHOICE = "torch.ones(3) if n else torch.zeros(3, device=0)"
DEFAULT_GPU = """device = "cuda" if torch.cuda.is_available() else "cpu"
def target():
    return torch.ones(3, device=device)
def step(device):
    return torch.ones(3, device=device) + target()
def train(device):
    step(device)
train({})"""
TABLE = """class Loss(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.ones(9)
    def forward(self, x, index: torch.Tensor):
        return {}"""
TRIAL = """class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3)
    def run(self, n):
        return self.layer(torch.randn(n, 3)){}"""
EITHER = """def matrix(*rows):
    if len([row for row in rows if torch.is_tensor(row)]) == 0:
        return np.asarray(rows)
matrix(torch.ones(3).cuda(), input())"""
QUANTIZE = "def f(x):\n    return torch.quantize_per_tensor(x, torch.ones(1), torch.ones(1), torch.qint8)"


@pytest.mark.parametrize(
    ("name", "text", "doubt"),
    [
        ("main.py", "def f(graph):\n    return torch.cat([graph.x, torch.ones(3)])", "data-object"),
        ("main.py", "def f(graph):\n    return torch.cat([graph.x, torch.ones(3)]).to(graph.device)", ""),
        ("main.py", "def f(graphs):\n    return torch.cat([graphs[0]['a'].x, torch.ones(3)])", "data-object"),
        ("main.py", TABLE.format("self.table[index].to(x.device)"), "cpu-index"),
        ("main.py", TABLE.format("self.table * index.float()"), ""),
        ("main.py", TRIAL.format(".shape[1]"), "self-trial"),
        ("main.py", TRIAL.format(""), ""),
        ("main.py", TRIAL.format(".to(self.device).shape[1]"), ""),
        ("main.py", EITHER, "tensor-or-array"),
        ("main.py", "def f(y: torch.Tensor):\n    return (y * np.arange(3)).numpy()", "called-on-cpu"),
        ("main.py", "def f(y: torch.Tensor):\n    return y * np.arange(3)", ""),
        ("main.py", QUANTIZE, "quantized-on-cpu"),
        ("main.py", DEFAULT_GPU.format("device"), "same-gpu"),
        ("main.py", DEFAULT_GPU.format("'cpu'"), ""),
        ("main.py", MODULE.format("torch.exp(x), x.numpy(), x.numpy(), x.numpy()"), "cpu-argument"),
        ("main.py", MODULE.format("torch.exp(x), x.numpy()"), ""),
        ("test_f.py", f"def test_f(n):\n    ({CHOICE}) + torch.ones(3).cuda()", "test-takes-other-branch"),
        ("test_f.py", "def test_f():\n    torch.ones(3) + torch.ones(3).cuda()", ""),
    ],
)
def test_a_sign_of_code_for_the_cpu_makes_a_finding_possible(analyze, name, text, doubt):
    findings = analyze({name: f"import numpy as np, torch\n{text}\n"}, possible=True)[name].findings
    faults = [finding for finding in findings if finding.code != "device-sync"]
    assert min(fault.guesses[-1] if fault.confidence == "possible" else "" for fault in faults) == doubt
