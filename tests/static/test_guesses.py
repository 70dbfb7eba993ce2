"""The static checks name the guesses that a finding rests on, and obey the setting that turns one off."""

import pytest

from devtypes._rules import guesses

ONLY_CALLED_ON_CPU = "def f(x):\n    return x + torch.ones(3)\nf(torch.ones(3))"


def found(analyze, text, disabled=()):
    with guesses.disabled(disabled):
        report = analyze(f"import torch\n{text}\n", possible=True)["main.py"]
    return [(finding.confidence, finding.guesses) for finding in report.findings]


@pytest.mark.parametrize(
    ("text", "guess"),
    [
        ("def f(x: torch.Tensor):\n    return x + torch.ones(3)", "gpu-argument"),
        ("def f(criterion):\n    criterion(torch.ones(3), torch.ones(3).cuda())", "criterion-name"),
        ("import torchvision\ntorchvision.models.vgg16()(torch.ones(3).cuda())", "library-layer"),
    ],
)
def test_a_likely_finding_goes_with_its_guess(analyze, text, guess):
    assert found(analyze, text) == [("likely", (guess,))]
    assert found(analyze, text, [guess]) == []


def test_a_doubted_finding_is_possible_until_the_doubt_is_turned_off(analyze):
    [(confidence, ids)] = found(analyze, ONLY_CALLED_ON_CPU)
    assert (confidence, ids[-1]) == ("possible", "called-on-cpu")
    assert found(analyze, ONLY_CALLED_ON_CPU, ["called-on-cpu"]) == [("likely", ids[:-1])]


@pytest.mark.parametrize(
    ("imported", "call", "is_reported"),
    [
        ("import matplotlib.pyplot as charts", "charts.title('')", False),
        ("from matplotlib.pyplot import title", "title('')", False),
        ("import platform as plt", "plt.system()", True),
    ],
)
def test_a_plotting_library_is_known_by_its_import(analyze, imported, call, is_reported):
    text = f"{imported}\ndef f(x):\n    {call}\n    return x + torch.ones(3)"
    assert bool(found(analyze, text)) == is_reported


def test_the_setting_reaches_the_analysis_past_the_cache(workspace):
    workspace.write_faulty()
    workspace.write("pyproject.toml", "")
    assert workspace.findings(".") == [("net.py", 5, "device-mismatch")]
    workspace.write("pyproject.toml", "[tool.devtypes]\ndisable-guesses = ['gpu-argument']\n")
    assert workspace.findings(".") == []


@pytest.mark.parametrize(
    ("text", "guess"),
    [
        ("def f(model):\n    model.eval()\n    return model(torch.ones(3))", "used-as-model"),
        ("def f(a):\n    return a.numpy() if torch.is_tensor(a) else a", "tensor-or-array"),
    ],
)
def test_a_finding_on_a_weak_guess_is_possible_and_goes_with_it(analyze, text, guess):
    [(confidence, ids)] = found(analyze, text)
    assert confidence == "possible" and guess in ids
    assert found(analyze, text, [guess]) == []
