"""Tells tests from the code that they test, and words what `--devtypes-on` left on the CPU."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from devtypes._diagnostics.display import count, printable, shown
from devtypes._diagnostics.journal import Seen

_SHOWN = 5


def holds_tests(path: Path, config: pytest.Config) -> bool:
    """Whether pytest finds tests in a file whose name does not show it, by a setting or because it is named."""
    named = {Path(each.partition("::")[0]).name for each in config.invocation_params.args}
    is_collected = path.name in named or any(map(path.match, config.getini("python_files")))
    is_collected = is_collected and _is_searched(path, config)
    starts = [*config.getini("python_functions"), *config.getini("python_classes")]
    definitions = "|".join(re.escape(each.partition("*")[0]) for each in starts)
    return is_collected and re.search(rf"^\s*(def|class) ({definitions})".encode(), path.read_bytes(), re.M) is not None


def _is_searched(path: Path, config: pytest.Config) -> bool:
    """Return whether pytest looks for tests where a file is. It does not in a package outside its `testpaths`."""
    places = [config.invocation_params.dir / word.partition("::")[0] for word in getattr(config, "args", ())]
    are_paths = bool(places) and all(place.exists() for place in places)  # With --pyargs they are modules.
    return not are_paths or any(path.resolve().is_relative_to(place.resolve()) for place in places)


def describe_gaps(seen: Seen, in_full: bool) -> list[str]:
    """Return report lines that list the places which did not run on a GPU, grouped by reason.

    The second line of a gap's message is its detail.
    """
    groups: dict[str, list[str]] = defaultdict(list)
    for gap in sorted(seen.gaps):
        reason, _, detail = gap.message.partition("\n")
        groups[reason].append(f"  {shown(gap.file)}:{gap.line}{f': {printable(detail)}' * bool(detail)}")
    lines = []
    for reason, places in sorted(groups.items()):
        listed = places if in_full else places[:_SHOWN]
        lines += [f"Not lifted: {count(len(places), 'place')}: {reason}", *listed]
        lines += [f"  and {len(places) - len(listed)} more, which -v lists"] * (listed != places)
    return lines
