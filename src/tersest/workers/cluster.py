"""Workers on a Ray cluster: one actor for each GPU, or without GPUs one for each node."""

import importlib.util
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

from tersest.errors import InputError, ModelError
from tersest.workers.pool import Task, Worker, attempt

_CONNECT_SECONDS = 10
_SEAT_SECONDS = 60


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


def _own_cards(memory: dict[str, Any]) -> list[str]:
    import ray

    return list(map(str, ray.get_gpu_ids()))


def _occupy(device: str, nodes: list[dict[str, Any]], holding: ExitStack) -> bool:
    """Keep workers off the driver's GPU by seating an idle actor on it. Says whether the cluster had it.

    Ray cannot be asked for a particular GPU, so the node's are taken in turn and the others given back.
    """
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    index, visible = int(device.partition(":")[2] or 0), os.environ.get("CUDA_VISIBLE_DEVICES")
    card = visible.split(",")[index].strip() if visible else str(index)
    with ExitStack() as others:
        for node in (node for node in nodes if node["NodeManagerHostname"] == socket.gethostname()):
            here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            for _ in range(int(node["Resources"].get("GPU", 0))):
                seat = _RayWorker({"num_gpus": 1, "num_cpus": 0, "scheduling_strategy": here})
                try:
                    ours = seat.submit(_own_cards).result(_SEAT_SECONDS)[0] == [card]
                except TimeoutError:  # the rest are in other hands
                    seat.close()
                    break
                (holding if ours else others).enter_context(closing(seat))
                if ours:
                    return True
    return False


@contextmanager
def connected(
    address: str, size: int | None, gpus: bool, device: str
) -> Iterator[tuple[Callable[[int], Worker], int]]:
    """A maker of workers, and how many to make. `device` is the driver's."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    ours, on_sigterm = not ray.is_initialized(), signal.getsignal(signal.SIGTERM)
    try:
        if ours:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise ModelError(f"Cannot join the Ray cluster at {address}: {error}") from None
    finally:
        if signal.getsignal(signal.SIGTERM) != on_sigterm:  # Ray's own handler would exit without a result
            signal.signal(signal.SIGTERM, on_sigterm)
    with ExitStack() as holding:
        if ours:
            holding.callback(ray.shutdown)
        alive = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        nodes = [node["Resources"] for node in alive]
        cards = int(sum(node.get("GPU", 0) for node in nodes)) if gpus else 0
        if cards > 1 and device.startswith("cuda"):
            cards -= _occupy(device, alive, holding)
        if not nodes:
            raise ModelError(f"The Ray cluster at {address} has no node with a CPU to offer.")
        size = size or cards or len(nodes)
        cores = max(1, int(min(node["CPU"] for node in nodes)) // -(-size // len(nodes)))
        resources = {"num_gpus": 1, "num_cpus": 1} if cards else {"num_cpus": cores}
        yield lambda place: _RayWorker(resources), size
