import random

import pytest

from devtypes._report.patches import patch


@pytest.mark.parametrize("in_repository", [True, False])
@pytest.mark.parametrize(("directory", "path"), [(".", "pkg"), (".", "linked"), ("pkg", "."), ("pkg", "../src")])
def test_a_patch_applies_where_it_says(workspace, in_repository, directory, path):
    file = workspace.write_faulty("src/net.py")
    (workspace.root / "pkg").mkdir()
    (workspace.root / "pkg/alias.py").symlink_to("../src/net.py")
    (workspace.root / "linked").symlink_to("src")
    if in_repository:
        workspace.run("git", "init", check=True)
    done = workspace.check("--diff", path, cwd=workspace.root / directory)
    said = [line.removeprefix("Apply this patch in ") for line in done.stderr.splitlines() if line.startswith("Apply")]
    assert bool(said) == (directory != ".")
    workspace.run("git", "apply", input=done.stdout, cwd=said[0] if said else workspace.root, check=True)
    assert "device=x.device" in file.read_text() and (workspace.root / "pkg/alias.py").is_symlink()


def test_random_changes_give_patches_that_apply(workspace):
    chance, changes = random.Random(0), {}
    for number in range(200):
        lines = chance.choices(
            ["a\n", "b\r\n", "\n", "::c\n", *(f"{n}\n" for n in range(20))], k=chance.randrange(1, 60)
        )
        old = "".join(lines).encode().removesuffix(chance.choice([b"", b"\n"]))
        for _ in range(chance.randrange(1, 5)):
            at = chance.randrange(len(lines) + 1)
            lines[at : at + chance.choice([0, 1, 3, 20])] = ["new\n"] * chance.choice([0, 1, 2, 20])
        changes[workspace.write(f"f{number}.py", old)] = old, "".join(lines).encode() + chance.choice([b"z", b"z\n"])
    text, base = patch(changes)
    workspace.run("git", "apply", "--whitespace=nowarn", input=text, text=False, cwd=base, check=True)
    assert {path: path.read_bytes() for path in changes} == {path: new for path, (_, new) in changes.items()}
