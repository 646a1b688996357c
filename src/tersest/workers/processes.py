"""Workers on this machine."""

import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, Future
from typing import Any

import loky

from tersest.workers.pool import Task, attempt

_memory: dict[str, Any] = {}  # a worker's own; the driver's stays empty


class ProcessWorker:
    def __init__(self, place: int, size: int) -> None:
        threads = str(max(1, loky.cpu_count(only_physical_cores=True) // size))
        self._executor = loky.ProcessPoolExecutor(
            1,
            initializer=_settle_in,
            initargs=(os.getpid(), place),
            env={"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "HF_HUB_DISABLE_PROGRESS_BARS": "1"},
        )

    def submit(self, task: Task) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future = self._executor.submit(_work, task)
        except BrokenExecutor as death:  # it died while idle
            future.set_exception(death)
        return future

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def _settle_in(driver: int, place: int) -> None:
    def follow() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the driver's to handle
    if os.name == "posix":  # a killed driver must leave no worker behind
        threading.Thread(target=follow, daemon=True).start()
    _memory["place"] = place


def _work(task: Task) -> Any:
    return attempt(task, _memory)
