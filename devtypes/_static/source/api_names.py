"""Recognises groups of names from the APIs of torch and other libraries, such as the methods that move a tensor.

These are not guesses, and cannot be turned off.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache

_compiled = cache(re.compile)


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Return a function that tells whether a whole name matches the pattern."""
    return cache(lambda name: _compiled(pattern).fullmatch(name) is not None)


MODULE_METHODS = ("forward", "training_step")
"""A class whose base is not read is a module if it has one of these methods."""
AFTER_CONSTRUCTOR = ("__post_init__", "__attrs_post_init__", "model_post_init")
"""The methods that the generated constructors of dataclasses, attrs and pydantic call last."""

is_forward = _matcher(r"forward")
"""The method of a module that runs at every step, and takes a tensor first."""
is_backward = _matcher(r"backward")
"""The call that shows that a loop or a file trains a model."""
is_move = _matcher(r"to|cuda|cpu")
"""The methods that move a tensor, a model or a batch."""
may_move_to_gpu = _matcher(r"to|cuda|type_as")
"""The methods that may take their receiver to a GPU."""
is_factory = _matcher(
    r"zeros|ones|empty|full|eye|rand|randn|randint|randperm|arange|linspace|logspace|\w*[tT]ensor|\w+_window"
)
"""The functions that make a tensor, on the CPU unless they are given a device."""
takes_data = _matcher(r"(?i).*tensor.*")
"""The factories whose argument is data, and not a size."""
is_conversion = _matcher(r"from_numpy|(as_)?tensor|\w*Tensor")
"""The functions that make a tensor from data in CPU memory."""
chooses_device = _matcher(r"cuda|cpu|numpy|load|sample|from_numpy")
"""The functions whose result's device is not that of an argument."""
is_registration = _matcher(r"\w*Parameter|register_buffer")
"""The calls whose argument will move with the module."""
handles_cpu_data = _matcher(r"numpy|from_numpy|open|\w*Dataset|DataLoader")
"""The functions and classes that work on data in CPU memory."""
is_cpu_data_package = _matcher(r"numpy|scipy|pandas|random")
"""The packages that work on data in CPU memory."""
mentions_gpu = _matcher(r"(?is).*(device|cuda|gpu).*|to")
"""The words of which code needs at least one in order to use a GPU."""
makes_constructor = _matcher(r"dataclass|define|frozen|s")
"""The decorators of dataclasses and attrs that make a constructor from a class's fields."""
is_validator = _matcher(r"(field_|model_|root_)?validator|(Before|After|Plain|Wrap)Validator")
"""The decorators and marks with which pydantic may convert a field."""
is_transparent_decorator = _matcher(
    r"(static|class|abstract)method|property|[sg]etter|deleter|override|final|overload|wraps|deprecated|no_type_check"
    r"|devchecked|beartype|jaxtyped|typechecked|(no|enable)_grad|set_grad_enabled|inference_mode|autocast"
    r"|compile|script|script_method|export|unused|ignore|once_differentiable|custom_[fb]wd"
)
"""The decorators of Python, torch and the type checkers that leave all devices as they are."""
expects_error = _matcher(r"raises|assertRaises(Regex)?|suppress")
"""The context managers whose block is expected to fail."""

converts_to_numpy = _matcher(
    r"numpy\.(?!random\.|shape$|ndim$|size$|isscalar$|iterable$|dtype$|[fi]info$|result_type$|iscomplexobj$|isrealobj$"
    r"|reshape$|transpose$|squeeze$|swapaxes$|moveaxis$|a?round$|take$|repeat$|nonzero$|real$|imag$|ndindex$"
    r"|(array_|[hvd])?split$|testing\.|ndarray\.)[\w.]+"
)
"""The functions and scalar types of NumPy that make an array of their first argument.

Those left out only read its attributes, slice it, or call its method of the same name.
"""

is_quantizing = _matcher(r"torch\.(quantize_per_\w+|(ops|(ao\.)?nn)\.quantized\.[\w.]+)")
"""The functions and layers that make or take torch's quantized tensors."""
is_integer_dtype = _matcher(r"u?int\d*|long|short|bool")
makes_integers = _matcher(r"arange|full|randint|randperm|(Long|Int|Short|Byte|Bool)Tensor")
"""The factories whose result holds integers or booleans, unless they are given a dtype or a float."""
follows_device = _matcher(r"type_as|new_(zeros|ones|empty|full|tensor)")
"""The methods that put a tensor on the device of another, and name none."""
makes_float64 = _matcher(
    r"numpy\.(zeros|ones|empty|eye|identity|linspace|logspace|random\.(rand|randn|random|uniform|normal))"
)
"""The functions of NumPy whose result is float64 unless they are given a dtype."""

keeps_dtype = _matcher(
    r"from_numpy|(as_)?tensor|(as)?array|copy|clone|detach|contiguous|cpu|numpy|reshape|flatten|(un)?squeeze"
    r"|transpose|permute|sqrt|exp|log|sin|cos|abs"
)
"""The functions and methods whose result is float64 if their input is."""


def asks_for_gpu(words: Iterable[str]) -> bool:
    """Return whether one of a program's identifiers and strings asks for a GPU, or for a library that picks one."""
    text = "\n".join(("", *words, ""))
    lower = text.lower()
    is_named = "cuda" in lower or "gpu" in lower or "accelerat" in lower
    is_picked = any(word in text for word in ("Trainer\n", "DataParallel\n", "\nFabric\n", "\ndeepspeed\n"))
    return is_named or is_picked or _compiled(r"\n(mps|xpu|xla|npu)[:\n]").search(text) is not None
