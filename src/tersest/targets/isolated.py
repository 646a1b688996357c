"""A function in a process of its own, which is the only sure way to stop one that hangs."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cloudpickle

from tersest.targets.checked import Undecided

_START_SECONDS = 120
_REASON_CHARACTERS = 200


@dataclass(frozen=True)
class CheckTimeout:
    seconds: float = 10.0
    before_each: Callable[[], None] = lambda: None
    """Called before each check, so that slow checks cannot carry a run far past its time limit."""


def kill(process: subprocess.Popen[bytes]) -> None:
    """End a process that leads its own session, and whatever it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
    process.wait()


class Isolated:
    """`maker` runs in the other process, and returns the function and a value that becomes `greeting`."""

    def __init__(self, maker: Callable[[], tuple[Callable[[Any], Any], Any]], timeout: CheckTimeout) -> None:
        self._maker, self._timeout = cloudpickle.dumps(maker), timeout
        self._start()

    def __call__(self, argument: Any) -> Any:
        self._timeout.before_each()
        if not self._stop.alive:
            self._start()
        return self._ask(argument, self._timeout.seconds)

    def close(self) -> None:
        self._stop()

    def _start(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        self._requests = process.stdin
        self._stop = weakref.finalize(self, _close, process, process.stdin)
        self._replies: queue.SimpleQueue[tuple[bool, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(process.stdout, self._replies), daemon=True).start()
        pickle.dump((sys.path, self._maker), self._requests)
        try:
            self.greeting = self._ask(None, _START_SECONDS)
        except Undecided:
            self._stop()
            raise

    def _ask(self, argument: Any, seconds: float) -> Any:
        reply = None
        try:
            with suppress(BrokenPipeError):
                pickle.dump(argument, self._requests)
                self._requests.flush()
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise Undecided(f"the check was stopped after {seconds:g} s") from None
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


def _close(process: subprocess.Popen[bytes], requests: IO[bytes]) -> None:
    kill(process)
    with suppress(BrokenPipeError):
        requests.close()
