import pytest

from devtypes._diagnostics.finding import Finding
from devtypes._diagnostics.ignores import Ignores

ON_LINES_3_AND_4 = Finding("net.py", 3, 1, 4, 2, "device-mismatch", "message")


@pytest.mark.parametrize(
    ("comment", "silences"),
    [
        ("# type: ignore", True),
        ("# devtypes: ignore", True),
        ("#devtypes:ignore[device-mismatch]", True),
        ("# type: ignore [misc, device-mismatch]", True),
        ("# noqa: E501  # devtypes: ignore[device-mismatch] since it is a scalar", True),
        ("# type: ignore[misc]  # devtypes: ignore[device-mismatch]", True),
        ("# type: ignore[misc]", False),
        ("# type: ignore [misc]", False),
        ("# devtypes: ignore[device-mismatch", False),
        ("# devtypes: ignored", False),
        ("# pyright: ignore", False),
        (", '# type: ignore'", False),
        ("# we once wrote `# type: ignore` here", False),
    ],
)
@pytest.mark.parametrize("layout", ["a\nb\nf(c {}\n)\n", "a\nb\nf(c\n) {}\n"], ids=["first line", "last line"])
def test_comments(layout, comment, silences):
    assert bool(Ignores(layout.format(comment)).covering(ON_LINES_3_AND_4)) == silences


@pytest.mark.parametrize(
    ("text", "silences"),
    [
        ("#!/bin/python\n# devtypes: ignore[device-mismatch]\nf(c\n)\n", True),
        ("# ruff: noqa  # devtypes: ignore since it is generated\nb\nf(c\n)\n", True),
        ('# Style: never write "# type: ignore".\nb\nf(c\n)\n', False),
        ("# import apex  # type: ignore\nb\nf(c\n)\n", False),
        ("# type: ignore comments are banned\nb\nf(c\n)\n", False),
        ("# devtypes: ignore[device-sync]\nb\nf(c\n)\n", False),
        ("a  # devtypes: ignore\nb\nf(c\n)\n", False),
        ("a\n# devtypes: ignore\nf(c\n)\nd  # devtypes: ignore", False),
    ],
)
def test_only_a_comment_above_all_code_covers_other_lines(text, silences):
    assert bool(Ignores(text).covering(ON_LINES_3_AND_4)) == silences


@pytest.mark.parametrize(
    ("text", "silences"),
    [
        ("a\ng(  # devtypes: ignore\nf(c\n),\nd,\n)\n", True),
        ("a\ng(\nf(c\n),\nd,\n)  # type: ignore[device-mismatch]", True),
        ("a\ng(\nf(c\n),\nd,\n)  # type: ignore\n", False),
        ("a\ng(\nf(c\n),\nd,  # devtypes: ignore\n)\n", False),
        ("a\nif b:  # devtypes: ignore\n  f(c\n  )\n", False),
    ],
)
def test_a_comment_at_either_end_of_a_wrapped_statement_covers_it(text, silences):
    assert bool(Ignores(text).covering(ON_LINES_3_AND_4)) == silences
