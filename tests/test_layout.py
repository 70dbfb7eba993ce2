"""The package has no import circle, and no crowded folder."""

import graphlib
from collections import Counter
from pathlib import Path

import grimp
import pytest

import devtypes


def test_no_import_circle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("devtypes", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert any(imports.values())
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)


def test_no_folder_has_more_than_20_modules():
    sizes = Counter(path.parent for path in Path(devtypes.__file__).parent.rglob("*.py"))
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}
