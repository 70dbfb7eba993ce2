import os
import sys

from devtypes._core.codes import CODES


def test_the_module_equals_the_command(workspace):
    workspace.write_faulty()
    workspace.write("argparse.py", "raise SystemExit('checked code was run')")
    script, module = workspace.check(), workspace.run(sys.executable, "-m", "devtypes", "check")
    assert (module.returncode, module.stdout) == (1, script.stdout)


def test_without_a_command_it_shows_help(workspace):
    done = workspace.run("devtypes")
    assert done.returncode == 2 and "explain" in done.stderr
    assert workspace.run("devtypes", "--version").stdout.startswith("devtypes 0.")


def test_check_imports_no_framework_and_runs_none_of_the_checked_code(workspace):
    workspace.write("net.py", "import torch\nimport side_effect\n\nside_effect.go(torch.ones(1))\n")
    workspace.write("side_effect.py", "open('ran', 'w')\n\ndef go(x):\n    return x\n")
    workspace.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.rpartition("|")[2].strip() for line in workspace.check().stderr.splitlines()}
    assert "devtypes._static.analyzer" in imported
    assert not imported & {"torch", "numpy", "beartype", "jaxtyping", "mypy", "pytest"}
    assert not (workspace.root / "ran").exists()


def test_explain_shows_both_examples(workspace):
    printed = workspace.run("devtypes", "explain", "[device-discarded-move]").stdout
    assert printed.index("Wrong:") < printed.index("  mask.to(device)") < printed.index("Right:")
    assert printed.index("Right:") < printed.index("mask = mask.to(device)")


def test_explain_lists_the_codes_and_corrects_a_wrong_one(workspace):
    assert [line.split()[0] for line in workspace.run("devtypes", "explain").stdout.splitlines()] == list(CODES)
    done = workspace.run("devtypes", "explain", "device-mismach")
    assert done.returncode == 2
    assert done.stderr == 'devtypes: there is no code "device-mismach"; did you mean "device-mismatch"?\n'


def test_flags_overrule_settings(workspace):
    workspace.write_faulty()
    workspace.write("scale.py", CODES["device-sync"].wrong)
    workspace.write("pyproject.toml", '[tool.devtypes]\nenable = ["device-sync"]\ndisable = ["device-mismatch"]')
    assert [code for _, _, code in workspace.findings()] == ["device-sync"]
    assert workspace.findings("--disable=device-sync", "--enable=device-mismatch") == [("net.py", 5, "device-mismatch")]
    workspace.write("other.toml", "[tool.devtypes]\nformat = 'github'")
    assert workspace.check("--config", "other.toml").stdout.startswith("::error file=net.py")


def test_settings_are_those_of_the_checked_project(workspace):
    workspace.write_faulty("project/net.py")
    workspace.write("project/pyproject.toml", "[tool.devtypes]\nexlude = []")
    done = workspace.check("project/net.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith('has no setting "exlude"; did you mean "exclude"?\n')


def test_a_user_s_stubs_are_read_and_a_change_to_them_is_noticed(workspace):
    workspace.write(
        "net.py", "import torch\nimport ops\n\ndef f(x: torch.Tensor):\n    return ops.mix(x, torch.ones(3))"
    )
    stub = "from devtypes import Same, Tensor\n\ndef mix(a: Tensor[Same], b: {}) -> Tensor[Same]: ...\n"
    workspace.write("rules/ops.pyi", stub.format("Tensor[Same]"))
    assert workspace.findings() == []
    assert workspace.findings("--stubs", "rules") == [("net.py", 5, "device-mismatch")]
    workspace.write("rules/ops.pyi", stub.format("Tensor"))
    assert workspace.findings("--stubs", "rules") == []
    workspace.write("rules/ops.pyi", "def mix(")
    done = workspace.check("--stubs", "rules")
    assert done.returncode == 2 and done.stderr.endswith("ops.pyi:1: '(' was never closed\n")


def test_flags_that_could_only_mislead_are_refused_or_remarked_on(workspace):
    workspace.write("net.py", "x = 1\n")
    for flags, words in [(["--min-confidence", "seen"], "would pass any code"), (["--watch", "--fix"], "being edited")]:
        done = workspace.check(*flags)
        assert done.returncode == 2 and words in done.stderr
    assert "does not look for device-race" in workspace.check("--enable", "device-race").stderr


def test_python_names_an_interpreter_on_the_path(workspace):
    workspace.write("net.py", "x = 1\n")
    workspace.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    assert workspace.check("--python", "python3").returncode == 0
