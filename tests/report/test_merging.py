"""`--save`, `devtypes report` and `--html`: results of several commands become one report."""

import json
import os
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from devtypes._diagnostics.finding import Finding, Passage, Related, Span
from devtypes._report.judging import judge
from devtypes._rules import guesses

NET = """
import torch


def shift(x: torch.Tensor):
    return x + torch.ones(3)  # </code><script>alert(1)</script>


def scale(x):
    return x * torch.ones(3, device=x.device)
"""


def report(workspace, *arguments, **options):
    done = workspace.run("devtypes", "report", *arguments, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


@pytest.fixture
def shards(workspace, run):
    workspace.write("net.py", NET)
    workspace.check("--save", "check.json")
    run("--save one.json").found("net.py", "torch.ones(3)", "torch.ones(3, device=x.device)").conclude()
    run("--save two.json").ran("net.py", 9).conclude()
    return ["check.json", "one.json", "two.json"]


def test_shards_add_up_in_another_checkout(workspace, shards, tmp_path_factory):
    elsewhere = workspace.root.rename(tmp_path_factory.mktemp("other") / "checkout")
    workspace.root.mkdir()
    done = report(workspace, *shards, "--format", "json", "--min-coverage", "100", cwd=elsewhere)
    (row,) = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, row["file"], row["confidence"], row["engines"]) == (1, "net.py", "seen", ["check", "run"])
    assert "Ran on a GPU: 2 of 2 functions with tensor code, 2 of 2 lines" in done.stderr


def test_one_shard_says_what_it_has_left(workspace, shards):
    done = report(workspace, "check.json", "two.json", "--min-coverage", "100")
    assert done.returncode == 2 and "net.py:5: note: not confirmed: no run reached it" in done.stdout
    assert "Only read: 1 of 2 functions with tensor code\n  net.py:4: shift: nothing called it" in done.stdout
    assert "Not checked: 1 of 2 functions" in report(workspace, "two.json").stdout


def test_asking_for_html_does_not_change_the_exit_status_of_static_results(workspace, shards):
    assert [report(workspace, "check.json", *flags).returncode for flags in ([], ["--html", "html"])] == [1, 1]


def test_a_shard_that_did_not_finish_fails_the_report(workspace, shards, run):
    job = run("--save two.json").ran("net.py", 9)
    job.journal.add_unfinished("it crashed")
    job.conclude()
    done = report(workspace, *shards)
    assert done.returncode == 2 and "the run did not finish: it crashed" in done.stdout


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("net.py", f"import os\n{NET}", "one.json is about net.py, which has changed"),
        ("one.json", "[]", "one.json holds no results"),
        ("one.json", '{"devtypes_results": 2}', "one.json is in format 2"),
        ("one.json", '{"devtypes_results": 1, "sources": {}, "parts": [{}]}', "one.json is damaged"),
    ],
)
def test_results_that_cannot_be_trusted_are_refused(workspace, shards, name, content, complaint):
    workspace.write(name, content)
    done = report(workspace, "one.json")
    assert done.returncode == 2 and complaint in done.stderr


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_html_report_keeps_text_as_text_and_replaces_only_its_own_pages(workspace, shards):
    folder = workspace.root / "html"
    assert report(workspace, *shards, "--html", "html").returncode == 1
    (folder / "old.html").write_bytes((folder / "index.html").read_bytes())
    (folder / "mine.html").write_text("mine")
    assert report(workspace, *shards, "--html", "html").returncode == 1
    assert not (folder / "old.html").exists() and (folder / "mine.html").read_text() == "mine"

    (source,) = map(Page, folder.glob("net-*.html"))
    for page in (Page(folder / "index.html"), source):
        assert "+ return x + torch.ones(3, device=x.device)  # </code><script>alert(1)</script>" in page.text
        assert "script" not in dict(page.tags)
        links = [attributes["href"] for tag, attributes in page.tags if tag == "a"]
        assert all((folder / re.sub("#.*", "", link)).exists() for link in links)
    states = {attributes["id"]: attributes["class"] for _, attributes in source.tags if "id" in attributes}
    assert (states["L1"], states["L5"], states["L9"]) == ("line plain", "line finding", "line gpu")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
def test_a_browser_shows_the_source_as_text(workspace, tmp_path_factory):
    workspace.write("net.py", NET.replace("alert(1)", "document.title = 'ran'"))
    workspace.check("--save", "check.json")
    assert report(workspace, "check.json", "--html", "html").returncode == 1
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    pages = list(workspace.root.glob("html/*.html"))
    assert len(pages) == 2
    for file in pages:
        page = Page(
            workspace.write("shown.html", workspace.run("chromium", *flags, "--dump-dom", file.as_uri()).stdout)
        )
        assert "# </code><script>document.title = 'ran'</script>" in page.text
        assert "script" not in dict(page.tags)


def finding(line, *uses, confidence="likely"):
    notes = tuple(Related("net.py", use, "here") for use in uses)
    return Finding("net.py", line, 1, line, 2, "device-mismatch", "bad", notes, confidence=confidence)


@pytest.mark.parametrize(
    ("static", "ran", "expected"),
    [
        (finding(3, 9, confidence="possible"), finding(3, 9, confidence="seen"), [(3, "seen")]),
        (finding(9, 3), finding(3, 9, confidence="seen"), [(3, "seen")]),
        (finding(2, 9), finding(3, 9, confidence="seen"), [(2, "likely"), (3, "seen")]),
        (finding(9, 12), finding(3, 9, confidence="seen"), [(3, "seen"), (9, "likely")]),
        (finding(3, 9), finding(3, 9, confidence="possible"), [(3, "likely")]),
    ],
)
def test_a_run_confirms_only_a_finding_with_the_same_origin(static, ran, expected):
    judged = judge([static], [ran], {})
    assert [(found.line, found.confidence) for found in judged] == expected
    for found in judged:
        assert found.related[-1].message.startswith("not confirmed") == (found.confidence != "seen")


def doubted(line, use, guess):
    passage = Passage(Span("net.py", line, 1, line, 2), Span("net.py", use, 1, use, 2))
    return guesses.lowered(replace(finding(line, use), passages=(passage,)), [guess])


@pytest.mark.parametrize(
    ("other", "confidence"),
    [
        (doubted(5, 9, guesses.CALLED_ON_CPU), "likely"),
        (doubted(5, 8, guesses.CALLED_ON_CPU), "possible"),
        (doubted(5, 9, guesses.EMPTY_PLACEHOLDER), "possible"),
    ],
)
def test_a_doubt_that_a_run_refutes_is_dropped_for_other_tensors_at_that_use(other, confidence):
    _, judged = judge([doubted(3, 9, guesses.CALLED_ON_CPU), other], [finding(3, 9, confidence="seen")], {})
    assert judged.confidence == confidence
    assert any("only possible" in note.message for note in judged.related) == (confidence == "possible")
