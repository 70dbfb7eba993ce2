"""Run the manual's examples.

A `python` block runs as a script. A block whose first line is a comment naming a file is saved under that name. The
commands of a `console` block then run beside those files, and must print what it shows; `...` stands for anything.
"""

import re
import sys
import textwrap
from pathlib import Path

import pytest

from devtypes._core.codes import CODES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(
    r"^(?P<indent> *)```(?P<language>\w*)[^\n]*\n(?P<body>.*?)^(?P=indent)```$", re.DOTALL | re.MULTILINE
)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")


def blocks(page):
    text = page.read_text("utf-8")
    for match in FENCE.finditer(text):
        yield text.count("\n", 0, match.start()) + 1, match["language"], textwrap.dedent(match["body"])


def save_files(workspace, page, last_line):
    for line, language, body in blocks(page):
        if line <= last_line and language != "console" and (name := FILE_NAME.match(body)):
            workspace.write(name[1], body.encode())


SCRIPTS = [
    pytest.param(page, line, body, id=f"{page.name}:{line}")
    for page in PAGES
    for line, language, body in blocks(page)
    if language == "python"
]
SESSIONS = [page for page in PAGES if any(language == "console" for _, language, _ in blocks(page))]


@pytest.mark.parametrize(("page", "line", "body"), SCRIPTS)
def test_python_block_runs(workspace, page, line, body):
    save_files(workspace, page, line)
    script = workspace.write("example.py", body.encode())
    workspace.environment["PYTHONPATH"] = str(ROOT)  # For models/, which is not installed.
    done = workspace.run(sys.executable, script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", SESSIONS, ids=lambda page: page.name)
def test_console_blocks_show_real_output(workspace, page, tmp_path_factory):
    # The device checks do not use torch's own types, which take mypy half a minute to read.
    home = tmp_path_factory.mktemp("config")
    (home / "mypy").mkdir()
    (home / "mypy/config").write_text("[mypy]\n[mypy-torch.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True")
    workspace.environment |= {"XDG_CONFIG_HOME": str(home), "PYTHONUNBUFFERED": "1"}
    for line, language, body in blocks(page):
        if language != "console" and (name := FILE_NAME.match(body)):
            workspace.write(name[1], body.encode())
        for step in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:] if language == "console" else ():
            command, _, expected = step.partition("\n")
            printed = workspace.run("sh", "-c", f"exec 2>&1; {command}").stdout
            pattern = ".*".join(re.escape(part.strip()) for part in without_line_ends(expected).split("..."))
            matches = re.fullmatch(pattern, without_line_ends(printed).strip(), re.DOTALL)
            assert matches, f"{page.name}:{line}: `{command}` printed:\n{printed}"


def without_line_ends(text):
    return "\n".join(line.rstrip() for line in text.split("\n"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("code", CODES.values(), ids=CODES)
def test_the_page_of_codes_has_the_examples_that_explain_shows(code):
    section = (ROOT / "docs/error-codes.md").read_text("utf-8").split(f"## {code.name}\n")[1].split("\n## ")[0]
    assert code.explanation in " ".join(section.split())
    assert [match["body"] for match in FENCE.finditer(section)] == [code.wrong, code.right]
