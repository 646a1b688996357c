"""A function in a process of its own, which is the only sure way to stop one that hangs."""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cloudpickle
import psutil

from tersest.targets.checked import Undecided

_START_SECONDS = 120
_TICK_SECONDS = 0.25
_REASON_CHARACTERS = 200


@dataclass(frozen=True)
class CheckTimeout:
    seconds: float = 10.0
    tick: Callable[[], None] = lambda: None
    """Called before a check and while it runs. It raises at the run's time limit, which ends the check."""


class Isolated:
    """`maker` runs in the other process, and returns the function and a value that becomes `greeting`."""

    def __init__(self, maker: Callable[[], tuple[Callable[[Any], Any], Any]], timeout: CheckTimeout) -> None:
        self._maker, self._timeout = cloudpickle.dumps(maker), timeout
        self._start()

    def __call__(self, argument: Any) -> Any:
        self._timeout.tick()
        if not self._stop.alive:
            self._start()
        return self._ask(argument, self._timeout.seconds, self._timeout.tick)

    def close(self) -> None:
        self._stop()

    def _start(self) -> None:
        watched, held = os.pipe()
        lifeline = open(held, "wb", buffering=0)  # noqa: SIM115  # it stays open as long as the process runs
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), str(watched)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=[watched] if os.name == "posix" else [],
            )
        finally:
            os.close(watched)
        assert process.stdin and process.stdout
        self._requests = process.stdin
        self._stop = weakref.finalize(self, _close, process, process.stdin, lifeline)
        self._replies: queue.SimpleQueue[tuple[bool, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(process.stdout, self._replies), daemon=True).start()
        try:
            self.greeting = self._ask((sys.path, self._maker), _START_SECONDS)
        except Undecided:
            self._stop()
            raise

    def _ask(self, argument: Any, seconds: float, tick: Callable[[], None] = lambda: None) -> Any:
        reply, deadline = None, time.monotonic() + seconds
        try:
            with suppress(BrokenPipeError):
                pickle.dump(argument, self._requests)
                self._requests.flush()
            while True:
                left = max(0, deadline - time.monotonic())
                with suppress(queue.Empty):
                    reply = self._replies.get(timeout=min(left, _TICK_SECONDS))
                    break
                if not left:
                    raise Undecided(f"the check was stopped after {seconds:g} s")
                tick()
        finally:
            if reply is None:
                self._stop()
        if reply is None:
            raise Undecided("the check's process died")
        returned, value = reply
        if not returned:
            raise Undecided(f"the check raised {value[:_REASON_CHARACTERS]}")
        return value


def _relay(replies: IO[bytes], inbox: queue.SimpleQueue[tuple[bool, Any] | None]) -> None:
    with replies, suppress(EOFError, pickle.UnpicklingError):
        while True:
            inbox.put(pickle.load(replies))
    inbox.put(None)


def _close(process: subprocess.Popen[bytes], requests: IO[bytes], lifeline: IO[bytes]) -> None:
    """End the process, and whatever it started."""
    with lifeline, suppress(OSError, psutil.Error):
        if os.name == "posix":
            lifeline.write(b".")  # closing it is not enough if this process has forked
        else:
            leader = psutil.Process(process.pid)
            for each in [*leader.children(recursive=True), leader]:
                each.kill()
    process.wait()
    with suppress(OSError):
        requests.close()
