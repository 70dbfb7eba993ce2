import random

import pytest

from devtypes._core.settings import Settings
from devtypes._project.discovery import discover


@pytest.fixture
def found(workspace):
    def names(*paths, **settings):
        result = discover([workspace.root / path for path in paths or ["."]], Settings(workspace.root, **settings))
        return [path.relative_to(workspace.root).as_posix() for path in result.files]

    return names


def write_all(workspace, names):
    for name in names.split():
        workspace.write(name, "")


def test_environments_and_hidden_things_are_left_out(workspace, found):
    write_all(workspace, "a.py b.ipynb C.PY d.pyi e.txt ._a.py .ipynb_checkpoints/b.ipynb __pycache__/x.py")
    write_all(workspace, "env/pyvenv.cfg env/x.py conda/conda-meta/history conda/x.py dir.py/inner.py")
    assert found() == ["C.PY", "a.py", "b.ipynb", "dir.py/inner.py"]
    assert found("env", "e.txt") == ["e.txt", "env/x.py"]


def test_gitignore_is_read_as_git_reads_it(workspace, found):
    workspace.run("git", "init", check=True)
    write_all(workspace, "a.py top.py mine.py gen_a.py gen_keep.py build/a.py build/keep.py é.py [.py")
    write_all(workspace, "sub/top.py sub/gen_b.py sub/gen_c.py sub/local.py sub/build/a.py sub/deep/er/x.py local.py")
    patterns = (
        "\ufeffbuild/\n!build/keep.py\n# note\n/top.py  \ngen_*.py\n!gen_keep.py\n**/er/\né.py\n!\nbad\\\n[z-a]\n"
    )
    workspace.write(".gitignore", patterns.replace("\n", "\r\n").encode())
    workspace.write("sub/.gitignore", "local.py\n!gen_c.py")
    workspace.write(".git/info/exclude", "mine.py")
    listed = workspace.run("git", "ls-files", "-z", "--others", "--exclude-standard", "*.py").stdout.split("\0")[:-1]
    assert found() == sorted(listed) == ["[.py", "a.py", "gen_keep.py", "local.py", "sub/gen_c.py", "sub/top.py"]
    assert found("sub") == ["sub/gen_c.py", "sub/top.py"]
    assert found("build", "top.py") == ["build/a.py", "build/keep.py", "top.py"]
    assert len(found(gitignore=False)) == 16


def test_exclude_holds_even_for_a_named_file(workspace, found):
    write_all(workspace, "a.py a_pb2.py vendor/b.py sub/vendor/c.py")
    exclude = ("/vendor", "*_pb2.py")
    assert found(exclude=exclude) == ["a.py", "sub/vendor/c.py"]
    assert found("vendor/b.py", "a.py", exclude=exclude) == ["a.py"]
    done = workspace.check("--exclude=vendor", "vendor/b.py")
    assert (done.returncode, done.stderr) == (0, 'vendor/b.py: note: skipped: it matches "exclude"\n')


def test_link_loops_end_and_a_file_is_checked_once(workspace, found):
    write_all(workspace, "project/net.py data/far.py")
    for name, target in {"loop": ".", "alias.py": "net.py", "data": "../data", "self": "self"}.items():
        (workspace.root / "project" / name).symlink_to(target)
    assert found("project", "project/net.py") == ["project/net.py"]
    assert found("project/data") == ["project/data/far.py"]
    said = workspace.check("project").stderr
    assert said == "project/data: note: skipped: it is a link to another directory; name it to check it\n"


def test_finding_nothing_to_check_is_an_error(workspace):
    done = workspace.check()
    assert (done.returncode, done.stderr) == (2, "devtypes: there are no Python files or notebooks to check in .\n")


def test_imports_are_found_in_src_and_on_the_search_path(workspace):
    for module in ("src/first.py", "lib/second.py"):
        workspace.write(module, "import torch\n\ndef ones():\n    return torch.ones(3, device='cpu')\n")
    for name in ("first", "second"):
        code = f"import torch\nfrom {name} import ones\n\ndef f(x: torch.Tensor):\n    return x + ones()\n"
        workspace.write(f"scripts/use_{name}.py", code)
    assert len(workspace.findings("scripts")) == 1
    assert len(workspace.findings("scripts", "--search-path=lib")) == 2


def test_random_patterns_leave_out_what_git_does(workspace, found):
    workspace.run("git", "init", check=True)
    folders = ["", "a/", "b/", "a/b/", "a/a/", "b/a.py/", "a/b/a/"]
    write_all(workspace, " ".join(f"{folder}{name}" for folder in folders for name in ("x.py", "ab.py")))
    generator = random.Random(0)
    for _ in range(150):
        for file, most in ((".gitignore", 5), ("a/.gitignore", 2)):
            lines = [
                generator.choice(["", "", "!", "!", "/", "!/"])
                + "/".join(
                    generator.choices(["a", "b", "*", "**", "*.py", "x.py", "?"], k=generator.choice([1, 1, 2, 3]))
                )
                + generator.choice(["", "", "/"])
                for _ in range(generator.randint(0, most))
            ]
            workspace.write(file, "\n".join(lines))
        listed = workspace.run("git", "ls-files", "--others", "--exclude-standard", "*.py").stdout.split()
        assert sorted(found()) == sorted(listed), workspace.run("head", ".gitignore", "a/.gitignore").stdout


def test_what_git_tracks_is_checked_whatever_the_patterns_say(workspace, found):
    workspace.run("git", "init", check=True)
    write_all(workspace, "pkg/data/deep/loader.py pkg/data/deep/dump.py pkg/data/dump.py old_a.py old_b.py")
    workspace.write(".gitignore", "data/\nold_*")
    workspace.run("git", "add", "--force", "pkg/data/deep/loader.py", "old_a.py", check=True)
    assert found() == ["old_a.py", "pkg/data/deep/loader.py"]
    assert found("pkg") == ["pkg/data/deep/loader.py"]


@pytest.mark.parametrize(
    ("directory", "word"),
    [
        (".", "./sub/third [party]"),
        (".", "./sub/third [party]/"),
        (".", "./sub/th*"),
        (".", "{root}/sub/third [party]"),
        ("sub", "third [party]/x.py"),
        ("sub", "../sub/th*/"),
    ],
)
def test_exclude_takes_a_path_as_a_shell_completes_it(workspace, directory, word):
    workspace.write("pyproject.toml", "[tool.devtypes]\nexclude = ['./vendor']")
    for name in ("sub/third [party]/x.py", "vendor/x.py", "sub/vendor/x.py"):
        workspace.write_faulty(name)
    rows = workspace.findings(
        workspace.root, "--exclude", word.format(root=workspace.root), cwd=workspace.root / directory
    )
    assert [workspace.root / directory / file for file, _, _ in rows] == [workspace.root / "sub/vendor/x.py"]
