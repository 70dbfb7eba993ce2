"""Installs all the parts of simulated CUDA."""

from devtypes._runtime.backends.common.memory import Statistics
from devtypes._runtime.backends.common.streams import Streams
from devtypes._runtime.backends.cuda import api, distributed, memory, parallel, streams
from devtypes._runtime.base.patches import Patches
from devtypes._runtime.device.gpus import Gpus


def install(patches: Patches, gpus: Gpus, queues: Streams, statistics: Statistics) -> None:
    api.install(patches, gpus)
    streams.install(patches, queues)
    memory.install(patches, statistics)
    parallel.install(patches, gpus)
    distributed.install(patches, gpus)
