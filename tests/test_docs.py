"""Run the manual's examples.

A `python` block runs as a script. A block whose first line is a comment naming a file is saved under that name. The
commands of a `console` block then run beside those files, and must print what it shows; `...` stands for anything.
"""

import re
import runpy
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(
    r"^(?P<indent> *)```(?P<language>\w*)[^\n]*\n(?P<body>.*?)^(?P=indent)```$", re.DOTALL | re.MULTILINE
)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    text = page.read_text("utf-8")
    for match in FENCE.finditer(text):
        yield text.count("\n", 0, match.start()) + 1, match["language"], textwrap.dedent(match["body"])


def save_files(workspace, page, last_line):
    for line, language, body in blocks(page):
        if line <= last_line and language != "console" and (name := FILE_NAME.match(body)):
            workspace.write(name[1], body.encode())


SCRIPTS = [
    pytest.param(page, line, body, id=f"{name_of(page)}:{line}")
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


@pytest.mark.parametrize("page", SESSIONS, ids=name_of)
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
            assert matches, f"{name_of(page)}:{line}: `{command}` printed:\n{printed}"


def without_line_ends(text):
    return "\n".join(line.rstrip() for line in text.split("\n"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_page_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    broken = []
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"]({path})" not in readme] == []


def test_the_reference_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "tools/generate_reference.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["render"](), "run: python tools/generate_reference.py"
