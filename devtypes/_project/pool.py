"""Share the analysis of many files among workers."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed
from pathlib import Path

from devtypes._core.sources import Source
from devtypes._project.engine import Engine, Result, Setup
from devtypes._project.workers import Worker


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def analyze_all(
    paths: Sequence[Path], count: int, setup: Setup, overlay: Mapping[Path, bytes | Source]
) -> Iterator[tuple[Path, Future[Result]]]:
    """Analyse files in `count` worker processes, and yield each as it is finished.

    Neighbours import the same modules, which each worker has to parse for itself. So a worker starts with a run of
    neighbours, and when that is done it takes files from the far end of the longest run that is left.
    """
    futures = {path: Future[Result]() for path in paths}
    runs = [deque(paths[len(paths) * number // count : len(paths) * (number + 1) // count]) for number in range(count)]
    workers = [Worker(Engine, setup, overlay) for _ in runs]
    lock = threading.Lock()

    def work(worker: Worker, own: deque[Path]) -> None:
        while True:
            with lock:
                if not (run := own or max(runs, key=len)):
                    return
                path = run.popleft() if run is own else run.pop()
            try:
                futures[path].set_result(worker.call("analyze", path))
            except Exception as error:
                futures[path].set_exception(error)

    for worker, run in zip(workers, runs, strict=True):
        threading.Thread(target=work, args=(worker, run), daemon=True).start()
    try:
        by_future = {future: path for path, future in futures.items()}
        for future in as_completed(by_future):
            yield by_future[future], future
    finally:
        for worker in workers:
            worker.close()
