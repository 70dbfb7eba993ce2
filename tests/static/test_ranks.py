"""A result that is really 0-dim must never be believed to have dimensions: that would be a false alarm."""

import ast
from pathlib import Path

import pytest
import torch

from devtypes._ops import RuleBook
from devtypes._static.analyzer import Analyzer

RULES = RuleBook()


def written(value):
    """Source for a sample argument; a ValueError if it has none."""
    if isinstance(value, torch.Tensor):
        return f"torch.ones({tuple(value.shape)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(written, value))}]"
    ast.literal_eval(repr(value))
    return repr(value)


def scalar_calls(operator):
    for sample in operator.sample_inputs("cpu", torch.float32):
        try:
            result = operator(sample.input, *sample.args, **sample.kwargs)
            keywords = [f"{name}={written(value)}" for name, value in sample.kwargs.items()]
            arguments = [*map(written, (sample.input, *sample.args)), *keywords]
        except (ValueError, SyntaxError, RuntimeError, AssertionError):  # The last, from operators for CUDA alone.
            continue
        if isinstance(result, torch.Tensor) and result.dim() == 0:
            yield f"torch.{operator.name}({', '.join(arguments)})"
            if "." not in operator.name and isinstance(sample.input, torch.Tensor):
                yield f"{arguments[0]}.{operator.name}({', '.join(arguments[1:])})"


@pytest.mark.slow
def test_scalar_results_of_torchs_own_samples(tmp_path):
    from torch.testing._internal.common_methods_invocations import op_db

    operators = [operator for operator in op_db if torch.float32 in operator.supported_dtypes("cpu")]
    calls = sorted({call for operator in operators for call in scalar_calls(operator)})
    text = "import torch\n" + "".join(f"def f{n}(x): return x * {call}\n" for n, call in enumerate(calls))
    report = Analyzer([], Path.read_text, RULES).check(tmp_path / "main.py", text)
    assert len(calls) > 1000
    assert not report.faults
    assert [calls[finding.line - 2] for finding in report.findings] == []
