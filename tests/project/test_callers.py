"""What other files do decides a finding: their calls, their default device, their comments and their packages."""

import json

import pytest

HELPER = "import torch\ndef shift(x: torch.Tensor):\n    return x + torch.ones(3)\n"
FOUND = [("helper.py", 3, "device-mismatch")]


def caller(argument, before=""):
    return f"import torch\nfrom helper import shift\n{before}\nprint(shift({argument}))\n"


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({"a.py": caller("torch.ones(3)")}, []),
        ({"test_a.py": caller("torch.ones(3)")}, FOUND),
        ({"a.py": caller("x", "x = torch.load('x')") + "x.cuda().sum()"}, []),
        ({"a.py": caller("x", "x = torch.load('x')")}, FOUND),
        ({"a.py": caller("torch.ones(3)"), "b.py": caller("torch.ones(3).cuda()")}, FOUND),
        ({"a.py": caller("torch.ones(3)", "torch.set_default_device('cuda')")}, []),
        ({"a.py": caller("torch.ones(3)", "torch.set_default_device('cuda')"), "b.py": caller("input()")}, FOUND),
    ],
)
def test_the_projects_callers_decide_what_a_helper_is_for(workspace, others, expected):
    for name, text in {"helper.py": HELPER, **others}.items():
        workspace.write(name, text)
    assert workspace.findings() == workspace.findings() == expected


def test_a_comment_on_the_line_to_change_silences_every_caller(workspace):
    workspace.write("net.py", "import torch\nfrom masks import keep\ndef f(x: torch.Tensor):\n    return x * keep()\n")
    masks = "import torch\ndef keep():\n    return torch.ones(\n        3\n    ){}\n"
    workspace.write("masks.py", masks.format("  # devtypes: ignore[device-hardcoded]"))
    assert workspace.findings() == [("net.py", 4, "device-mismatch")]
    workspace.write("masks.py", masks.format("  # devtypes: ignore[device-mismatch]"))
    assert workspace.findings("--enable=unused-ignore") == workspace.findings("net.py") == []


@pytest.mark.parametrize("named", [".env", ".env/bin/python"])
def test_installed_packages_are_read_only_when_asked_for_and_never_run(workspace, named):
    site, table = ".env/lib/python3.12/site-packages", "import torch\nopen('ran', 'w')\ndef table():\n    return {}\n"
    workspace.write(".env/bin/python", "")
    workspace.write(f"{site}/tables/__init__.py", table.format("torch.ones(3)"))
    workspace.write(f"{site}/linked.pth", "import os; open('ran', 'w')\n../../../source\n")
    workspace.write(".env/source/linked.py", table.format("torch.zeros(3)"))
    code = "import linked, tables, torch\ndef f(x: torch.Tensor):\n    x + tables.table()\n    x + linked.table()\n"
    workspace.write("net.py", code)
    assert workspace.findings("net.py") == []
    assert [line for _, line, _ in workspace.findings("net.py", "--python", named)] == [3, 4]
    assert not (workspace.root / "ran").exists()


@pytest.mark.parametrize(("named", "cause"), [("absent", "does not exist"), (".", "has no site-packages")])
def test_a_wrong_environment_is_an_error(workspace, named, cause):
    workspace.write_faulty()
    done = workspace.check("--python", named)
    assert done.returncode == 2 and cause in done.stderr


NET = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return x + torch.ones(3)\n"
SCRIPT = "from nets.net import Net\nif __name__ == '__main__':\n    print({})\n"


@pytest.mark.parametrize(
    ("others", "is_shown"),
    [
        ({"export.py": SCRIPT.format("Net")}, False),
        ({"export.py": SCRIPT.format("Net"), "train.py": SCRIPT.format("Net, 'cuda'")}, True),
        ({"export.py": SCRIPT.format("Net"), "api.py": "from nets import net"}, True),
        ({"export.py": SCRIPT.format("Net"), "setup.py": ""}, True),
        ({"test_net.py": SCRIPT.format("Net")}, True),
    ],
    ids=["only CPU scripts", "a GPU script", "an unseen importer", "a library", "only tests"],
)
def test_an_applications_scripts_decide_whether_a_module_meets_a_gpu(workspace, others, is_shown):
    for name, text in {"nets/__init__.py": "", "nets/net.py": NET, **others}.items():
        workspace.write(name, text)
    found = [("nets/net.py", 4, "device-mismatch")]
    assert workspace.findings() == (found if is_shown else [])
    if not is_shown:
        assert '"cpu-program"' in workspace.check("--min-confidence=possible").stdout
        assert workspace.findings("--disable-guess=cpu-program") == found


POSITIONS = HELPER.replace("ones", "arange")
POWERS = POSITIONS.replace("torch.arange", "2 ** torch.arange")
SCRIPT = "import torch, helper\n{}\nif __name__ == '__main__':\n    torch.ones(3).cuda()\n"
MODULE = "class Net(torch.nn.Module):\n    def forward(self, x):\n        return {}(x)"


@pytest.mark.parametrize(
    ("files", "confidence", "sign"),
    [
        ({}, "likely", "gpu-argument"),
        ({"a.py": SCRIPT.format("")}, "possible", "no-gpu-path"),
        ({"a.py": SCRIPT.format("def unused(x):\n    helper.shift(x)")}, "possible", "no-gpu-path"),
        ({"a.py": SCRIPT.format("helper.shift(input())")}, "likely", "gpu-argument"),
        ({"a.py": SCRIPT.format(MODULE.format("helper.shift"))}, "likely", "gpu-caller"),
        ({"a.py": SCRIPT.format("def f(x):\n    helper.shift(x)\n" + MODULE.format("f"))}, "likely", "gpu-caller"),
        ({"a.py": SCRIPT.format(""), "helper.py": HELPER + "    x.device\n"}, "likely", "device-aware"),
        ({"a.py": SCRIPT.format(""), "setup.py": "", "__init__.py": ""}, "likely", "library-function"),
        ({"helper.py": POSITIONS}, "likely", "gpu-argument"),
        ({"helper.py": POSITIONS, "setup.py": "", "__init__.py": ""}, "possible", "integer-bookkeeping"),
        ({"helper.py": POWERS, "setup.py": "", "__init__.py": ""}, "likely", "library-function"),
        ({"helper.py": POSITIONS, "a.py": SCRIPT.format(MODULE.format("helper.shift"))}, "likely", "gpu-caller"),
    ],
)
def test_a_finding_names_the_sign_that_a_gpu_tensor_gets_to_its_function(workspace, files, confidence, sign):
    for name, text in {"helper.py": HELPER, **files}.items():
        workspace.write(name, text)
    (line,) = workspace.check("--format=json", "--min-confidence=possible").stdout.splitlines()
    assert (json.loads(line)["confidence"], json.loads(line)["guesses"][-1]) == (confidence, sign)


@pytest.mark.parametrize(("folder", "is_shown"), [("examples", False), ("models", True)])
def test_an_example_that_asks_for_no_gpu_is_a_whole_program(workspace, folder, is_shown):
    script = "\nif __name__ == '__main__':\n    Net()(torch.ones(3))\n"
    workspace.write(f"{folder}/net.py", "import torch\n" + MODULE.format("torch.ones(3).add") + script)
    assert bool(workspace.findings()) == is_shown
