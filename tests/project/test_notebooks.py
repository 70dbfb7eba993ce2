import json

import pytest

from devtypes._project.magics import plain_python


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%matplotlib inline\n!pip install torch\nx = 1", "pass\npass\nx = 1"),
        ("if a:\n    !echo it's (\nb", "if a:\n    pass\nb"),
        ("files = !ls\nbest = %timeit -o f()", "files = get_ipython()\nbest = get_ipython()"),
        ("!train \\\n  --epochs 3\nx = 1", "pass\n\nx = 1"),
        ("torch.cat?\n??torch\npip install timm\ncd ..", "pass\npass\npass\npass"),
        ("%time x = x.cuda()\n%time", "x = x.cuda()\npass"),
        ("\n%%time\nx = 1", "\n\nx = 1"),
        ("%%capture\n%%bash\nls -l", "\n\n"),
        ("%%bash\nfor f in *; do\ndone", "\n\n"),
        ("  a = 1\n  b = 2", "a = 1\nb = 2"),
        ("await main()", "await main()"),
        ("!ls\nr = (a\n% b\n!= c)\ns = '''\n%d\n!x\n'''", "pass\nr = (a\n% b\n!= c)\ns = '''\n%d\n!x\n'''"),
    ],
)
def test_magics_become_python_on_the_same_lines(cell, python):
    assert "\n".join(code for code, _ in plain_python(cell.split("\n"))) == python


def test_devices_flow_between_cells_and_places_are_given_by_cell(workspace):
    markdown = {"cell_type": "markdown", "source": ["# Title (\n"]}
    cells = ["%load_ext autoreload\nimport torch", "%%time\na = torch.ones(3, device='cuda')", ""]
    workspace.write_notebook("train.ipynb", markdown, *cells, "!nvidia-smi\n%time a + torch.ones(3)")
    (row,) = map(json.loads, workspace.check("--format=json").stdout.splitlines())
    assert (row["cell"], row["line"], row["column"]) == (5, 2, len("%time a + ") + 1)
    assert (3, 2) in [(related["cell"], related["line"]) for related in row["related"]]
    assert workspace.check().stdout.startswith("train.ipynb:cell 5:2: error: ")


def test_a_notebook_imports_its_neighbours_and_honours_ignores(workspace):
    workspace.write("notes/data.py", "import torch\n\ndef batch():\n    return torch.ones(3, device='cuda')\n")
    mix = "batch() + torch.ones(3)"
    workspace.write_notebook("notes/a.ipynb", "import torch\nfrom data import batch", mix, f"{mix}  # type: ignore")
    assert workspace.findings() == [("notes/a.ipynb", 1, "device-mismatch")]


def test_a_notebook_in_another_language_is_skipped_unless_it_is_named(workspace):
    workspace.write_notebook("plot.ipynb", "x <- c(1) %>% f", metadata={"kernelspec": {"language": "R"}})
    done = workspace.check()
    assert (done.returncode, done.stderr) == (0, "plot.ipynb: note: skipped: its language is R, not Python\n")
    assert workspace.check("plot.ipynb").returncode == 2


def test_a_cell_that_shows_a_tensor_drops_no_move(workspace):
    cells = ["import torch\nx = torch.ones(3).cuda()\ny = torch.ones(3)", "x.cpu()", "x + x.cuda()", "y.cuda()"]
    workspace.write_notebook("show.ipynb", *cells)
    (row,) = map(json.loads, workspace.check("--format=json").stdout.splitlines())
    assert (row["cell"], row["code"]) == (4, "device-discarded-move")
