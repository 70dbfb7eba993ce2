"""Watches a running program's torch operations, to track where tensors come from, enforce strict mode and simulate
GPUs.

torch is imported only when a context is entered.
"""

from devtypes._runtime.contexts import simulate, strict

__all__ = ["simulate", "strict"]
