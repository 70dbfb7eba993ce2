import shutil
from pathlib import Path

CRASH = """
    import ast, os
    parse = ast.parse
    ast.parse = lambda text, *more, **named: os.kill(os.getpid(), 9) if "fatal" in text else parse(text, *more, **named)
"""


def test_the_output_is_the_same_for_any_number_of_workers(workspace):
    shutil.copytree(Path(__file__).parents[1] / "data/bugs", workspace.root / "bugs")
    workspace.write("broken.py", "def (")
    workspace.write_notebook("plot.ipynb", metadata={"kernelspec": {"language": "R"}})
    for name in ("pickle.py", "importlib.py"):
        workspace.write(name, "open('ran', 'w')")
    runs = [workspace.check("--format=json", *flags) for flags in (["--no-cache", "--jobs=1"], ["--jobs=3"], [])]
    assert len({(done.stdout, done.stderr, done.returncode) for done in runs}) == 1
    assert runs[0].stdout.count("\n") > 30 and not (workspace.root / "ran").exists()


def test_a_worker_that_is_killed_costs_one_file(workspace):
    workspace.write(".site/sitecustomize.py", CRASH)
    workspace.environment["PYTHONPATH"] = ".site"
    workspace.write("a.py", "fatal = 1")
    for name in "bcd":
        workspace.write_faulty(f"{name}.py")
    done = workspace.check("--jobs=2")
    assert done.returncode == 2 and "Found 3 errors in 3 files (checked 3 files; could not check 1)" in done.stdout
    assert done.stderr.startswith("a.py: error: cannot check: the process that checked it was killed")


def test_a_wrong_stub_stops_the_workers_with_one_line(workspace):
    workspace.write("rules/mylib.pyi", "def (")
    for name in "abcd":
        workspace.write(f"{name}.py", "import mylib\nmylib.join()")
    done = workspace.check("--jobs=2", "--stubs=rules")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "mylib.pyi:1" in done.stderr


def test_an_environment_that_prints_as_python_starts_does_not_confuse_them(workspace):
    workspace.write(".site/sitecustomize.py", "print('Welcome to the cluster', end='')")
    workspace.environment |= {"PYTHONPATH": ".site", "PYTHONUNBUFFERED": ""}
    workspace.write_faulty("a.py")
    workspace.write_faulty("b.py")
    assert "Found 2 errors in 2 files (checked 2 files)" in workspace.check("--jobs=2").stdout
