"""A file is test code by what it holds, and never by its name alone."""

import pytest

from devtypes._project.layout import OwnCode, is_test_file

LAYER = "from torch import nn\nclass TestTimeAug(nn.Module):\n    def forward(self, x):\n        return x\n"
FILES = {
    "pkg/test_time_aug.py": (LAYER, False),
    "pkg/t_test.py": ("def test_statistic(a, b):\n    assert len(a) == len(b)\n    return a - b\n", False),
    "pkg/testing/compare.py": ("def assert_close(a, b):\n    assert a == b\n", False),
    "test.py": ("def test(model, loader):\n    print(model(loader))\n", False),
    "test/evaluate.py": (LAYER, False),
    "pkg/solver.py": ("def test_convergence():\n    assert True\n", False),
    "pkg/test_core.py": ("def test_shape():\n    pass\n", True),
    "pkg/core_test.py": ("import unittest\nclass Shapes(unittest.TestCase):\n    def testOne(self): ...\n", True),
    "pkg/test_fixtures.py": ("import pytest\ndef test_runs(model):\n    model()\n", True),
    "conftest.py": ("", True),
    "tests/unit/test_a.py": ("def test_a(x):\n    assert x\n", True),
    "tests/toy_models.py": (LAYER, True),
}


@pytest.mark.parametrize("name", FILES)
def test_which_files_are_test_code(workspace, name):
    for other, (content, _) in FILES.items():
        workspace.write(other, content)
    path, is_test = workspace.root / name, FILES[name][1]
    assert is_test_file(path, workspace.root) == is_test
    assert OwnCode([workspace.root], ()).has(name.removesuffix(".py").replace("/", "."), path) != is_test
