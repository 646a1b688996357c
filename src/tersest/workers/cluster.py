"""Workers on a Ray cluster: one actor for each GPU, or without GPUs one for each node."""

import importlib.util
import logging
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from tersest.errors import InputError, ModelError
from tersest.workers.pool import Task, Worker, attempt

_CONNECT_SECONDS = 10


class _Actor:
    def __init__(self) -> None:
        self._memory: dict[str, Any] = {}

    def work(self, task: Task) -> Any:
        return attempt(task, self._memory)


class _RayWorker:
    def __init__(self, resources: dict[str, Any]) -> None:
        import ray

        self._actor: Any = ray.remote(**resources)(_Actor).remote()

    def submit(self, task: Task) -> Future[Any]:
        future: Future[Any] = self._actor.work.remote(task).future()
        return future

    def close(self) -> None:
        import ray

        ray.kill(self._actor)


def require_cluster(address: str) -> None:
    """Ray itself retries a wrong address for minutes."""
    if importlib.util.find_spec("ray") is None:
        raise InputError('--ray needs Ray: pip install ".[ray]".')
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise InputError(f"--ray takes HOST:PORT or auto, not {address!r}.") from None
    try:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ModelError(
            f"No Ray cluster answers at {address}: {error}. Start one with `ray start --head`."
        ) from None


@contextmanager
def connected(address: str, size: int | None, gpus: bool) -> Iterator[tuple[Callable[[int], Worker], int]]:
    """A maker of workers, and how many to make."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    ours = not ray.is_initialized()
    try:
        if ours:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise ModelError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        cards = int(sum(node.get("GPU", 0) for node in nodes)) if gpus else 0
        if not nodes:
            raise ModelError(f"The Ray cluster at {address} has no node with a CPU to offer.")
        size = size or cards or len(nodes)
        cores = max(1, int(min(node["CPU"] for node in nodes)) // -(-size // len(nodes)))
        resources = {"num_gpus": 1, "num_cpus": 1} if cards else {"num_cpus": cores}
        yield lambda place: _RayWorker(resources), size
    finally:
        if ours:
            ray.shutdown()
