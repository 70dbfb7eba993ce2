"""`framework-mismatch`: arrays of two frameworks meet in one operation."""

from devtypes._rules.diagnoses import MixedFrameworks
from devtypes._rules.phrases import framework_name
from devtypes._rules.rulings import Remark, Ruling


def mixed_frameworks(diagnosis: MixedFrameworks) -> Ruling:
    """Return the message and advice for an operation that mixes frameworks, with the line that made each array."""
    sides = [f"{array.name}, from {framework_name(array.framework)}" for array in diagnosis.arrays]
    remarks = [
        Remark(array.made_at, f"{array.name} comes from {framework_name(array.framework)} here")
        for array in diagnosis.arrays
        if array.made_at is not None
    ]
    advice = "convert one side explicitly, or build both with one framework"
    return Ruling(diagnosis.contract or ", meets ".join(sides), remarks, advice)
