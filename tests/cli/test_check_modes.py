"""--stdin-filename and --watch."""

import queue
import signal
import subprocess
import threading

CODE = "import torch\nfrom callee import ones\n\ndef shift(x: torch.Tensor):\n    return x + {}\n"
CALLEE = "import torch\n\ndef ones(x):\n    return torch.ones(3, device={})\n"


def test_standard_input_stands_in_for_the_named_file(workspace):
    saved = workspace.write("pkg/net.py", "def (")
    workspace.write("pkg/callee.py", CALLEE.format("'cpu'"))
    workspace.write_faulty("other.py")
    for words in (["--stdin-filename=pkg/net.py"], ["-", "--stdin-filename", "pkg/net.py"]):
        assert [row[:2] for row in workspace.findings(*words, input=CODE.format("ones(x)"))] == [("pkg/net.py", 5)]
    assert workspace.findings("-", input=CODE.format("torch.ones(3)")) == [("-", 5, "device-mismatch")]
    assert workspace.findings("--stdin-filename=new/a.py", "--exclude=new", input=CODE.format("torch.ones(3)")) == []
    notebook = workspace.write_notebook("a.ipynb", CODE.format("torch.ones(3)")).read_text()
    assert workspace.findings("--stdin-filename=b.ipynb", input=notebook) == [("b.ipynb", 5, "device-mismatch")]
    assert workspace.check("--stdin-filename=a.py", "other.py", input="").returncode == 2
    assert saved.read_text() == "def (" and workspace.check("pkg/net.py").returncode == 2


def test_fixing_standard_input_prints_the_whole_file_whatever_happens(workspace):
    wrong, right = CODE.format("torch.ones(3)"), CODE.format("torch.ones(3, device=x.device)")
    for given, flags, printed, status in (
        (wrong, [], right, 0),
        (right, [], right, 0),
        ("def (", [], "def (", 2),
        (wrong, ["--exclude=net.py"], wrong, 0),
    ):
        done = workspace.check("--fix", "--stdin-filename=net.py", *flags, input=given)
        assert (done.stdout, done.returncode) == (printed, status)
    assert (
        "+    return x + torch.ones(3, dev" in workspace.check("--diff", "--stdin-filename=net.py", input=wrong).stdout
    )
    assert not (workspace.root / "net.py").exists()


def test_watch_checks_again_when_a_file_an_import_or_a_setting_changes(workspace):
    workspace.write("app/net.py", CODE.format("ones(x)"))
    options = {"cwd": workspace.root, "env": workspace.environment, "stdout": subprocess.PIPE, "text": True}
    run, lines = (
        subprocess.Popen(["devtypes", "check", "--watch", "app"], stderr=subprocess.STDOUT, **options),
        queue.Queue(),
    )
    threading.Thread(target=lambda: [*map(lines.put, run.stdout)], daemon=True).start()

    def expect(words):
        """A check may also have caught a file half written."""
        while words not in lines.get(timeout=30):
            pass

    try:
        expect("No device errors found (checked 1 file)")
        workspace.write("callee.py", CALLEE.format("'cpu'"))
        expect("Found 1 error in 1 file (checked 1 file)")
        workspace.write_faulty("app/new/other.py")
        expect("Found 2 errors in 2 files")
        workspace.write("pyproject.toml", "[tool.devtypes]\nexlude = 'new'")
        expect('no setting "exlude"')
        workspace.write("pyproject.toml", "[tool.devtypes]\nexclude = 'new'")
        expect("Found 1 error in 1 file (checked 1 file)")
        workspace.write("callee.py", CALLEE.format("x.device"))
        expect("No device errors found (checked 1 file)")
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 130
    finally:
        run.kill()
