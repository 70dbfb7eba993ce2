"""Lists the private names of torch and pytest that devtypes compares with or looks up, as plain strings.

Every layer may use these, since nothing is imported. Code that calls a private name is in each layer's `internals`.
"""

PARAMETERS, BUFFERS, MODULES = "_parameters", "_buffers", "_modules"
"""The dicts of an `nn.Module`. Its public iterators take many times as long as a whole check, and can be overridden."""

MODULE_APPLY = "_apply"
"""The method through which `to`, `cuda` and `cpu` change a module's tensors. Subclasses override it."""

RNN_FLAT_WEIGHTS = "_flat_weight"
"""The start of the attributes in which a recurrent layer keeps second references to its parameters."""

TENSOR_CLASS = "torch._tensor.Tensor"
"""Where `torch.Tensor` is defined."""

TORCH_FORWARDING_MODULES = ("torch._tensor", "torch._jit_internal", "torch._ops", "torch.utils._device")
"""The private modules of torch whose Python code only passes a call on to an operator."""

PYTEST_PACKAGE = "_pytest"
"""The package that implements pytest."""
