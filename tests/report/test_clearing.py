"""A run clears a static finding only if the same tensor got through the same use on a GPU."""

import json
import textwrap

PROGRAM = """
    import sys
    import torch

    import layers

    def moves_input():
        model = layers.build("Moves")
        model.cuda()
        model.eval()
        return model(torch.ones(2))  # cleared

    def copies_input():
        model = layers.build("Copies")
        model.cuda()
        model.eval()
        return model(torch.ones(2))  # cleared

    def moves_under_a_flag():
        model = layers.build("MayMove")
        model.cuda()
        model.eval()
        return model(torch.ones(2))  # likely

    def moves_after_an_early_return():
        model = layers.build("MayReturn")
        model.cuda()
        model.eval()
        return model(torch.ones(2))  # likely

    def moves_only_a_mask():
        model = layers.build("MovesMask")
        model.cuda()
        model.eval()
        return model(torch.ones(2))  # likely

    def passes_a_scalar(size):
        model = layers.build("Scales")
        model.cuda()
        model.eval()
        return model(torch.ones(size, 1).squeeze())  # likely

    def fails():
        model = layers.build("Scales")
        model.cuda()
        model.eval()
        return model(torch.ones(2))  # seen

    def has_two_uses(is_again):
        model = layers.build("Moves")
        model.cuda()
        model.eval()
        x = torch.ones(2)  # likely
        if is_again:
            return torch.ones(2).cuda() + x
        return model(x)

    moves_after_an_early_return(), moves_only_a_mask()
    moves_input(), copies_input(), moves_under_a_flag(), passes_a_scalar(1), fails(), has_two_uses(len(sys.argv) > 1)
    """
LAYERS = """
    import torch
    from torch import nn

    class Scales(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2))

        def forward(self, x):
            return self.weight * x

    class Moves(Scales):
        def forward(self, x):
            x = x.to(self.weight.device)
            return self.weight * x + x

    class MayReturn(Scales):
        def forward(self, x):
            if self.training:
                return self.weight * x
            return self.weight * x.to(self.weight.device)

    class MovesMask(Scales):
        def forward(self, x):
            keep = (x > 0).to(self.weight.device)
            return self.weight * keep * (x if self.training else 1)

    class MayMove(Scales):
        def forward(self, x):
            if not self.training:
                x = x.to(self.weight.device)
            return self.weight * x

    class Copies(Scales):
        def forward(self, x):
            return torch.empty_like(self.weight).copy_(x)

    def build(name):
        return globals()[name]()
    """


def test_only_findings_whose_tensor_got_through_every_use_are_cleared(workspace):
    workspace.write("train.py", PROGRAM)
    workspace.write("layers.py", LAYERS)
    lines = enumerate(textwrap.dedent(PROGRAM).lstrip("\n").split("\n"), 1)
    marks = {number: line.partition("# ")[2] for number, line in lines if "# " in line}
    workspace.check("--save", "check.json")
    workspace.run("devtypes", "run", "--keep-going", "--save", "run.json", "train.py")

    def report(*files):
        done = workspace.run("devtypes", "report", "--format", "json", *files)
        rows = map(json.loads, done.stdout.splitlines())
        return {row["line"]: row["confidence"] for row in rows if row["file"] == "train.py"}, done.stderr

    assert report("check.json")[0].keys() == marks.keys()
    found, summary = report("check.json", "run.json")
    assert {line: "seen" if found[line] == "seen" else "likely" for line in found} == {
        line: mark for line, mark in marks.items() if mark != "cleared"
    }
    assert "Cleared: 2 static findings" in summary
    assert all(f"train.py:{line}: " in summary for line, mark in marks.items() if mark == "cleared")
