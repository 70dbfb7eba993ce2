import ast
import json

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from devtypes._project.magics import plain_python
from devtypes._project.notebooks import Notebook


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
        (">>> if a:\n...     b = 1\n>>> !ls", "if a:\n    b = 1\npass"),
        ("In [1]: if a:\n   ...:     b = 1", "if a:\n    b = 1"),
        ("def f():\n    '''\n    >>> f()\n    '''\n    ...", "def f():\n    '''\n    >>> f()\n    '''\n    ..."),
        ("d['a=b'] = !ls\ntime x = x.cuda()", "d['a=b'] = get_ipython()\nx = x.cuda()"),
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


def test_a_notebook_in_another_language_is_skipped_even_if_it_is_named(workspace):
    workspace.write_notebook("plot.ipynb", "x <- c(1) %>% f", metadata={"kernelspec": {"language": "R"}})
    done = workspace.check()
    assert (done.returncode, done.stderr) == (0, "plot.ipynb: note: skipped: its language is R, not Python\n")
    assert workspace.check("plot.ipynb").stderr == done.stderr and workspace.check("plot.ipynb").returncode == 0


def test_a_cell_that_shows_a_tensor_drops_no_move(workspace):
    cells = ["import torch\nx = torch.ones(3).cuda()\ny = torch.ones(3)", "x.cpu()", "x + x.cuda()", "y.cuda()"]
    workspace.write_notebook("show.ipynb", *cells)
    (row,) = map(json.loads, workspace.check("--format=json").stdout.splitlines())
    assert (row["cell"], row["code"]) == (4, "device-discarded-move")


def test_whatever_ipython_takes_is_read(tmp_path):
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(tmp_path))
    cells = [f"{name} some --words" for name in shell.magics_manager.magics["line"] if name.isidentifier()]
    lines = [
        "a[0]?",
        "a.b??",
        "*load*?",
        "?a",
        "%%time?",
        "%pip?",
        ",f a b",
        ";f a b",
        "/f a b",
        "!!ls",
        "a.b, c = !ls",
    ]
    lines += ["d['k'] = %env A=1", "a: list = !ls", "!a=!b", "%env A=%b", "x = !echo \\\n  y", "x = 1  # why?"]
    cells += [form.format(line) for line in lines for form in ("{}", "x = 1\n{}\ny = 2", "if x:\n    {}\ny = 2")]
    cells += [">>> x = 1\ny = 2", "x = 1\n>>> y = 2", "  >>> x = (\n  ... 1)", "In [3]: %pwd", "\n\n  x = 1\n  y = 2"]
    for cell in cells:
        ast.parse(shell.transform_cell(cell))
        assert len(plain_python(cell.split("\n"))) == cell.count("\n") + 1, cell


@pytest.mark.parametrize("version", [3, 4])
def test_the_cells_are_those_that_nbformat_reads(version):
    def sheet(*cells):
        code = [nbformat.v3.new_code_cell(input=cell) for cell in cells]
        return nbformat.v3.new_worksheet(cells=[nbformat.v3.new_text_cell("markdown", "# ("), *code])

    book = nbformat.v3.new_notebook(worksheets=[sheet("a = 'é'\nb = 2", "c = 3"), sheet(), sheet('d = "source"')])
    saved = nbformat.writes(book, version)
    cells = enumerate(nbformat.reads(saved, 4).cells, 1)
    expected = [
        (number, line) for number, cell in cells if cell.cell_type == "code" for line in cell.source.split("\n")
    ]
    ours = Notebook(saved.encode())
    assert [(ours.place(number).cell, line) for number, line in enumerate(ours.lines[:-1], 1)] == expected
    assert len(expected) == 4 and "c = 3" in saved.split("\n")[ours.place(3).file_line - 1]
