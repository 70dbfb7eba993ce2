"""The operation watcher: origins, strict mode and simulated GPUs. torch is imported when a context is entered."""

from devtypes._runtime.contexts import simulate, strict

__all__ = ["simulate", "strict"]
