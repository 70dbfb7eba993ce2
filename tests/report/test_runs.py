"""What the pipeline makes of a run: its status, its summary and its fixes."""

import json

import pytest

from devtypes._diagnostics.journal import Journal

TWO_FUNCTIONS = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            self.table = torch.ones(2)

        def forward(self, x):
            if x.ndim > 4:
                return x.cpu()
            return x + torch.ones(
                2, device=x.device
            )

    def untested(x):
        return x.cuda()
    """
FIXED = "torch.ones(3, device=x.device)"


@pytest.mark.parametrize(
    ("flags", "lines", "status"),
    [
        ("", [], 2),
        ("--min-coverage 0", [], 0),
        ("--gpus 0", [], 0),
        ("", [10], 0),
        ("--min-coverage 33.3", [10], 0),
        ("--min-coverage 34", [10], 2),
        ("--min-coverage 100", [9, 10, 15], 0),
    ],
)
def test_a_run_fails_if_too_little_ran_on_a_gpu(workspace, run, flags, lines, status):
    workspace.write("net.py", TWO_FUNCTIONS)
    conclusion = run(f"--format sarif {flags}").ran("net.py", 5, where="cpu").ran("net.py", *lines).conclude()
    [invocation] = json.loads(conclusion.document)["runs"][0]["invocations"]
    assert (conclusion.status, invocation["executionSuccessful"]) == (status, status == 0)
    if lines == [10]:
        assert "Ran on a GPU: 1 of 3 functions, 1 of 3 lines that make or move tensors\n" in conclusion.summary


def test_a_possible_finding_is_counted_or_listed_and_never_fails(workspace, run):
    workspace.write_faulty()
    hidden, listed, as_json = (
        run(flags).found("net.py", "torch.ones(3)", confidence="possible", guesses=("a-guess",)).conclude()
        for flags in ("", "--min-confidence possible", "--min-confidence possible --format json")
    )
    assert (hidden.status, listed.status, hidden.listing) == (0, 0, "")
    assert "Hidden: 1 possible finding, which --min-confidence possible lists" in hidden.summary
    assert listed.listing.startswith("net.py:5: warning: ")
    assert json.loads(as_json.document)["guesses"] == ["a-guess"]


def test_a_finding_that_was_seen_outranks_a_possible_one_with_its_cause(workspace, run):
    workspace.write_faulty()
    started = run().found("net.py", "torch.ones(3)", FIXED, confidence="possible").found("net.py", "torch.ones(3)")
    assert started.conclude().status == 1


def test_an_excluded_folder_holds_for_findings_and_coverage_and_is_counted(workspace, run):
    workspace.write_faulty("vendor/deep/net.py")
    workspace.write("pyproject.toml", "[tool.devtypes]\nexclude = 'vendor'")
    conclusion = run("-v").found("vendor/deep/net.py", "torch.ones(3)").conclude()
    assert (conclusion.status, conclusion.listing) == (0, "")
    assert "  vendor: excluded\n" in conclusion.summary


def test_long_lists_are_cut_short_with_a_count(workspace, run):
    workspace.write_faulty()
    for flags, listed in (("", 10), ("-v", 12)):
        started = run(flags).ran("net.py", 5)
        for number in range(12):
            started.journal.add_protected(str(workspace.root / f"{number}.pt"), "changed")
            started.journal.add_refused(f"starting\n::error::program {number}")
            started.journal.add_not_checked(f"test_{number}", "no such kernel")
        conclusion = started.conclude()
        assert conclusion.status == 0 and "\n::" not in conclusion.summary
        for words in (".pt: not changed", "::error::program", ": no such kernel"):
            assert conclusion.summary.count(words) == listed
        assert conclusion.summary.count("and 2 more, which --verbose lists") == (0 if flags else 3)


@pytest.mark.parametrize(
    ("becomes", "reason"),
    [
        (FIXED, None),
        ("torch.ones(3", "its fix would bring a syntax error"),
        ("torch.zeros(3)", "its fix would not be enough"),
        (f"{FIXED}, torch.ones(3, device='cuda').numpy()", "its fix would bring a new device-host-only"),
    ],
)
def test_a_runs_fix_is_checked_again(workspace, run, becomes, reason):
    bad, good = workspace.write_faulty("bad.py"), workspace.write_faulty("good.py")
    before = bad.read_text()
    conclusion = (
        run("--fix").found("bad.py", "torch.ones(3)", becomes).found("good.py", "torch.ones(3)", FIXED).conclude()
    )
    assert FIXED in good.read_text()
    assert bad.read_text() == (before if reason else good.read_text())
    assert conclusion.notes[0] == (
        f"bad.py:5: note: not fixed: {reason}" if reason else "Fixed 2 findings in 2 files; run again to confirm"
    )


def test_diff_shows_a_runs_fix_and_changes_nothing(workspace, run):
    file = workspace.write_faulty()
    conclusion = run("--diff").found("net.py", "torch.ones(3)", FIXED).conclude()
    assert f"+    return x + {FIXED}\n".encode() in conclusion.patch and FIXED not in file.read_text()


@pytest.mark.parametrize("source", ["src", "packages/one/src"])
@pytest.mark.parametrize("installed", [".venv/lib/site-packages", "build/lib", "build/cmake/python"])
def test_findings_and_fixes_in_a_copy_point_at_its_source(workspace, run, source, installed):
    original, copy = (workspace.write_faulty(f"{folder}/app/__init__.py") for folder in (source, installed))
    name = f"{installed}/app/__init__.py"
    conclusion = run("--fix").found(name, "torch.ones(3)", FIXED).conclude()
    assert conclusion.listing.startswith(f"{source}/app/__init__.py:5: error: ")
    assert "Ran on a GPU: 1 of 1 function" in conclusion.summary
    assert FIXED in original.read_text()
    conclusion = run("--fix").found(name, "torch.ones(3)", FIXED).conclude()
    assert f"an installed copy that differs from {source}/app/__init__.py" in conclusion.listing
    assert FIXED not in copy.read_text()


def test_check_edits_no_installed_copy(workspace):
    workspace.write("setup.py", "")
    copies = [workspace.write_faulty(f"{folder}/net.py") for folder in ("build/lib", "env/site-packages")]
    assert "Left out: 1 path (1 copied by a build)" in workspace.check("--fix").stdout
    done = workspace.check("--fix", *copies)
    assert (done.returncode, done.stderr.count("cannot fix: it is an installed copy")) == (2, 2)
    assert not any(FIXED in copy.read_text() for copy in copies)


def test_findings_outlive_a_journal_that_cannot_grow(workspace):
    workspace.write(
        "fill.py",
        """
        import resource, sys
        from pathlib import Path
        from devtypes._diagnostics.finding import Finding
        from devtypes._diagnostics.journal import Journal
        journal = Journal(Path(sys.argv[1]))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for line in range(100):
            journal.add_line("gpu", "net.py", line)
        for line in range(1, 11):
            journal.add_finding(Finding("net.py", line, 1, line, 2, "device-mismatch", "bad"))
        """,
    )
    journal = Journal(workspace.root)
    journal.reserve_space()
    done = workspace.run("python", "fill.py", ".")
    seen = journal.read()
    assert done.returncode == 0 and seen.findings and "is the disk full?" in seen.unfinished[0]
    printed = [int(line.split(":")[1]) for line in done.stderr.splitlines()]
    assert [finding.line for finding in seen.findings] + printed == list(range(1, 11))
