"""Installs all the parts of simulated CUDA, or hides a real CUDA installation."""

from typing import NoReturn

import torch

from devtypes._runtime.backends.common.memory import Statistics
from devtypes._runtime.backends.common.streams import Streams
from devtypes._runtime.backends.cuda import api, distributed, memory, parallel, streams
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device.gpus import Gpus
from devtypes._runtime.device.requests import NO_CUDA


def install(patches: Patches, gpus: Gpus, queues: Streams, statistics: Statistics) -> None:
    api.install(patches, gpus)
    streams.install(patches, queues)
    memory.install(patches, statistics)
    parallel.install(patches, gpus)
    distributed.install(patches, gpus)


def hide(patches: Patches) -> None:
    """Make a CUDA build of torch behave like a build without CUDA."""

    def refuse() -> NoReturn:
        raise AssertionError(NO_CUDA)

    patches.provide(torch.cuda, {"_is_compiled": lambda: False, "_lazy_init": refuse})
    patches.replace("torch.cuda._initialized", False)
    patches.replace("torch._C._has_cudnn", False)
    patches.around("torch.backends.cuda.is_built", lambda original: False)
