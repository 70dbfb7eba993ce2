"""Holds every private name of beartype that devtypes uses: its validator class, and names in the code it generates."""

from types import CodeType

from beartype.vale._core._valecore import BeartypeValidator

__all__ = ["ARGS", "CONF", "FUNCTION", "KWARGS", "VALUE", "BeartypeValidator", "is_generated"]

# The locals of a wrapper. A function of `beartype.door` has only the value.
FUNCTION, CONF, VALUE = "__beartype_func", "__beartype_conf", "__beartype_pith_0"
ARGS, KWARGS = "args", "kwargs"


def is_generated(code: CodeType) -> bool:
    return code.co_filename.startswith("<@beartype") or VALUE in code.co_varnames
