"""Generated programs leave the disk as it was, and observe exactly what they would if they were not contained."""

import sys
from pathlib import Path

import pytest

from tests.containment import generated


def make_trees(root, seeds):
    for seed in range(seeds):
        generated.make_tree(root / str(seed))
    return root


@pytest.mark.parametrize(("seeds", "kinds"), [(60, ["python"]), (12, ["python", "children", "libraries", "programs"])])
def test_nothing_changes_and_all_is_read_back(machine, tree_hash, seeds, kinds):
    if machine.method != "overlay":  # Other programs cannot write at all, which test_limits.py covers.
        kinds = [kind for kind in kinds if kind != "programs"]
    root = machine.workspace.root
    plain, contained = make_trees(root / "plain", seeds), make_trees(root / "contained", seeds)
    plain_before, before = tree_hash(plain), tree_hash(contained)
    program = [sys.executable, str(Path(generated.__file__))]

    expected = machine.workspace.run(*program, plain, str(seeds), *kinds)
    result = machine.contain(*program, contained, str(seeds), *kinds)

    assert expected.returncode == 0, expected.stderr
    assert tree_hash(plain) != plain_before
    assert tree_hash(contained) == before
    assert result["out"].splitlines() == expected.stdout.splitlines(), result["err"]
    assert set(result["refused"]) <= {"starting uname"}  # h5py asks for the processor, and does without.
