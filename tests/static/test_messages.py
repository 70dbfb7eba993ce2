"""The words of findings, repairs and revelations."""

import sys

import pytest

from devtypes._core.codes import CODES, UNUSED_IGNORE
from devtypes._core.errors import AnnotationError
from devtypes._ops import RuleBook


def only(analyze, text):
    [finding] = analyze(text)["main.py"].findings
    return finding


def test_a_finding_says_what_met_and_what_to_write(analyze):
    finding = only(analyze, "import torch\ndef fuse(x):\n    skip = x.cuda()\n    return x + skip\n")
    assert (finding.line, finding.column, finding.scope) == (3, 12, "fuse")
    assert finding.message == '"skip" is forced onto cuda, whatever device the caller chose'
    assert [(note.line, note.message) for note in finding.related] == [
        (4, 'it meets "x", on the caller\'s device, here'),
        (3, 'this assumes that a caller can pass "x" on a GPU'),
        (3, 'write "x" in place of "x.cuda()"'),
    ]


def test_both_origins_are_named(analyze):
    text = "import torch\nnet = torch.nn.Linear(2, 2).cuda()\nx = torch.ones(2)\nnet(x)\n"
    finding = only(analyze, text)
    assert finding.message == '"x" is created on the CPU, but is used on cuda'
    assert (2, 'the device of "net", cuda, is decided here') in [(n.line, n.message) for n in finding.related]


def test_a_broken_contract_names_the_element(analyze):
    text = """
        import torch
        from devtypes import Same, Tensor
        def fuse(feats: list[Tensor[Same, ...]]): ...
        fuse([torch.ones(1), torch.ones(1, device="meta")])
    """
    assert only(analyze, text).message == '"feats[1]" of "fuse" is on meta, but must be with "feats[0]", on the CPU'


@pytest.mark.skipif(sys.version_info < (3, 14), reason="the syntax is new in 3.14")
def test_the_fields_of_a_template_string_are_checked(analyze):
    assert only(analyze, 'import torch\ndef f(x):\n    return t"sum: {x + torch.ones(3)}"\n').line == 3


def test_columns_count_characters(analyze):
    assert only(analyze, "import torch\ndef f(x):\n    é = x + torch.ones(3)\n").column == 13


def repaired(analyze, body):
    text = f"import torch\ndef f(x: torch.Tensor, y=None):\n{body}\n"
    lines = [line.encode() for line in text.split("\n")]
    fixes = [finding.fix for finding in analyze(text)["main.py"].findings if finding.fix]
    edits = [edit for fix in fixes if fix.safe for edit in fix.edits]
    for edit in sorted(edits, reverse=True):
        line = lines[edit.line - 1]
        lines[edit.line - 1] = line[: edit.offset] + edit.text.encode() + line[edit.end_offset :]
    return b"\n".join(lines[2:-1]).decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("    return x + torch.ones(3)", "    return x + torch.ones(3, device=x.device)"),
        ("    return x + torch.ones((3,))", "    return x + torch.ones((3,), device=x.device)"),
        ("    return x + torch.ones(\n  3,  # )\n)", "    return x + torch.ones(\n  3, device=x.device,  # )\n)"),
        ("    z, x = x, 3\n    z + torch.ones(3)", "    z, x = x, 3\n    z + torch.ones(3, device=z.device)"),
        ("    return x + torch.ones(3, device=None)", "    return x + torch.ones(3, device=x.device)"),
        ("    return x + torch.randn(3, generator=y)", "    return x + torch.randn(3, generator=y).to(x.device)"),
    ],
)
def test_safe_repairs(analyze, before, after):
    assert repaired(analyze, before) == after


@pytest.mark.parametrize(
    "body",
    [
        "    return x + torch.ones(3) * torch.arange(3)",
        "    w = torch.ones(3)\n    w.numpy()\n    return x + w",
        "    x = x.cuda()\n    x.cpu()\n    return x + torch.ones(3).cuda()",
        "    x.to('cuda')",
        "    for part in [x]:\n        part.cuda()",
    ],
)
def test_what_has_no_safe_repair(analyze, body):
    assert analyze(f"import torch\ndef f(x: torch.Tensor, y=None):\n{body}\n")["main.py"].findings
    assert repaired(analyze, body) == body


@pytest.mark.parametrize("use", ["torch.cat(features)", "torch.stack(features).sum(0)", "features[0].relu()"])
def test_no_repair_takes_the_device_of_what_may_be_a_list(analyze, use):
    finding = only(analyze, f"import torch\ndef f(features):\n    w = torch.ones(3)\n    return {use} + w\n")
    assert not finding.fix
    assert "features.device" not in finding.related[-1].message


def test_no_safe_repair_rests_on_two_parameters_agreeing(analyze):
    text = "def f(x: torch.Tensor, d):\n    torch.ones(3).index_select(0, d['i'].long())"
    assert not only(analyze, f"import torch\n{text}").fix.safe


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("a = torch.ones(3)\ndevice = 'cuda'\na + torch.ones(3, device=device)", 'pass "device=", with the device on'),
        ("device = 'cuda'\ndef f():\n    return torch.ones(3) + torch.ones(3).to(device)", 'add "device=device"'),
        ("def f(x):\n    w = torch.ones(3)\n    x = torch.as_tensor(x).cuda()\n    x + w", 'pass "device="'),
        ("g = torch.Generator()\ntorch.rand(3, generator=g, device='cuda')", 'pass "device="'),
        ("def f(x, y: torch.Tensor):\n    return x + y.type(torch.LongTensor)", "convert it with .to(dtype)"),
        ("def f(x, g):\n    return x + torch.rand(3, generator=g)", "give it and its generator that device"),
        ("def f(xs: list[torch.Tensor]):\n    for x in xs:\n        x.cuda()", "in a new list"),
    ],
)
def test_advice_means_something_where_it_is_given(analyze, text, advice):
    assert advice in only(analyze, f"import torch\n{text}\n").related[-1].message


def test_reveal_device(analyze):
    text = """
        import torch, numpy, elsewhere
        from devtypes import reveal_device
        def f(x, flag):
            reveal_device(x * 2)
            reveal_device(torch.nn.Linear(1, 1).to("cuda:1"))
            reveal_device(torch.ones(1) if flag else x)
            reveal_device(numpy.ones(1))
            reveal_device(elsewhere.load())
    """
    assert [note.message.removeprefix("Revealed device is ") for note in analyze(text)["main.py"].revealed] == [
        "the caller's device, from main.py:4",
        "cuda:1, from main.py:6",
        "cpu, from main.py:7 or the caller's device, from main.py:4",
        "cpu (numpy), from main.py:8",
        "unknown",
    ]


ANALYSED = [code for code in CODES.values() if code.static and code is not UNUSED_IGNORE]


@pytest.mark.parametrize("code", ANALYSED, ids=lambda code: code.name)
def test_the_examples_of_each_code(analyze, code):
    def codes_in(text):
        report = analyze(text)["main.py"]
        unproved = [
            verdict.finding for verdict in report.contracts if verdict.finding and code.name == "device-unknown"
        ]
        return [finding.code for finding in (*report.findings, *unproved)]

    assert codes_in(code.wrong) == [code.name]
    assert codes_in(code.right) == []


USES_LIBRARY = """
    import torch, mylib
    def f(x, device):
        mylib.match(x, torch.ones(3))
        mylib.plot(x.to(device).relu())
        mylib.Encoder().to(device)(torch.ones(3))
"""


def test_a_users_stubs(analyze, tmp_path):
    stubs = tmp_path / "stubs"
    stubs.mkdir()
    (stubs / "mylib.pyi").write_text(
        "def match(a: Tensor[Same, ...], b: Tensor[Same, ...]) -> Tensor[Same, ...]: ...\n"
        "def plot(values: Tensor[CPU, ...]) -> None: ...\n"
        "class Encoder:\n    def forward(self, x: Tensor[Own, ...]) -> Tensor[Own, ...]: ...\n"
    )
    found = [(f.line, f.code) for f in analyze(USES_LIBRARY, RuleBook([stubs]))["main.py"].findings]
    assert found == [(4, "device-mismatch"), (5, "device-host-only"), (6, "device-mismatch")]

    (stubs / "mylib.pyi").write_text("def match(:")
    with pytest.raises(AnnotationError, match=r"mylib\.pyi:1"):
        analyze(USES_LIBRARY, RuleBook([stubs]))
