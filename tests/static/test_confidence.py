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
            "import torchvision\ntorchvision.models.vgg16()(torch.ones(3).cuda())",
            '"torchvision.models.vgg16" is a layer with weights, which does not move its input',
        ),
    ],
)
def test_a_likely_finding_names_its_guess(analyze, text, guess):
    (finding,) = analyze(f"import torch\n{text}\n")["main.py"].findings
    notes = [each.message for each in finding.related if each.message.startswith("this assumes")]
    assert (finding.confidence, notes) == (("likely", [f"this assumes that {guess}"]) if guess else ("certain", []))
