"""No comment or docstring changes a finding."""

import ast
import re

import pytest

from tests.static.test_cases import sections

WORDS = (
    "devtypes transforms set_device set_default_device 'cuda' device= x.cpu() loss.backward() nn.Parameter( "
    "self.t = self.mask = self.scale = self.device = torch.zeros(3) collate_fn=self.forward"
)


def with_prose(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body.insert(0, ast.Expr(ast.Constant(f"cuda {WORDS}\n global device, x\n")))
    return re.sub(r"(?m)(?<=[:)\]])$", f"  # {WORDS}", ast.unparse(tree))


@pytest.mark.parametrize(("files", "with_syncs"), list(sections()))
def test_prose_changes_nothing(analyze, files, with_syncs):
    def findings(rewrite):
        reports = analyze({name: rewrite(text) for name, text in files.items()})
        return [(name, each.code, each.message) for name, report in reports.items() for each in report.findings]

    assert findings(with_prose) == findings(lambda text: ast.unparse(ast.parse(text)))
