import pytest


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
