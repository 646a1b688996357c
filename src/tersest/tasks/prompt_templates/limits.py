"""Running a template in a process of its own, under limits on its time and memory.

A template can ask for gigabytes or hours in more ways than any list of forbidden filters could name.
"""

import os
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psutil

from tersest.errors import InputError
from tersest.targets.checked import Undecided
from tersest.targets.isolated import CheckTimeout, Isolated
from tersest.tasks.prompt_templates.faults import OutOfTime, TemplateFault, cause

_T = TypeVar("_T")
MOST_BYTES = 256 * 2**20
MOST_SECONDS = 1.0
"""Of the processor, for one call. So a busy machine refuses nothing that an idle one takes."""
_WAITING_SECONDS = 20
"""By the clock, for a system that has no timer of the processor."""
_SPARE_SECONDS = 3.0
_USUAL_SECONDS = 0.002
_SECONDS_PER_BYTE_GIVEN = 2e-7
_SECONDS_PER_BYTE_MADE = 2e-8


def limited(function: Callable[..., _T], *arguments: Any, usual_seconds: float = _USUAL_SECONDS) -> _T:
    """`function(*arguments)`, or a `TemplateFault` if that passes a limit.

    The other process imports the function's module, though not the packages above it, so that module should
    be light. Calls that keep taking longer than `usual_seconds` are refused too, with an `InputError`.
    """
    with _LOCK:
        if os.getpid() not in _RENDERERS:  # a forked process must not share its parent's pipes
            _RENDERERS[os.getpid()] = _Renderer()
        result: _T = _RENDERERS[os.getpid()].call(function, arguments, usual_seconds)
    return result


class _Renderer:
    def __init__(self) -> None:
        self._process: Isolated | None = None
        self._spare, self._last_call = _SPARE_SECONDS, time.monotonic()

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], usual_seconds: float) -> Any:
        # Time spent on other work earns time for templates, so only a run that they dominate is stopped.
        self._spare = min(_SPARE_SECONDS, self._spare + time.monotonic() - self._last_call)
        request = pickle.dumps((function, arguments))
        try:
            reply, seconds = self._ask(function.__module__, request)
        finally:
            self._last_call = time.monotonic()
        returned, value = pickle.loads(reply)
        if not returned:
            raise value if isinstance(value, InputError) else TemplateFault(1, cause(value))
        self._spare += usual_seconds + len(request) * _SECONDS_PER_BYTE_GIVEN
        self._spare -= seconds + len(reply) * _SECONDS_PER_BYTE_MADE
        if self._spare < 0:
            self._spare = _SPARE_SECONDS
            raise InputError(
                f"The prompt's template takes too much time for so many rows: {seconds:.3f} s for one, "
                f"which gave {len(reply):,} bytes. Simplify it, or put what it works out in a column."
            )
        return value

    def _ask(self, module: str, request: bytes) -> Any:
        if self._process is None:
            self._process = Isolated(_server(), CheckTimeout(_WAITING_SECONDS, self._watch_memory))
        try:
            return self._process((module, request))
        except (Undecided, MemoryError) as error:
            self._process.close()
            raise TemplateFault(1, cause(error if isinstance(error, MemoryError) else OutOfTime())) from None

    def _watch_memory(self) -> None:
        """Only Linux enforces the limit that the process sets itself."""
        if self._process and not psutil.LINUX:
            with suppress(psutil.Error):
                if psutil.Process(self._process.greeting).memory_info().rss > 2 * MOST_BYTES:
                    raise MemoryError


def _server() -> Callable[[], tuple[Callable[[Any], Any], int]]:
    """What the other process runs. It is nested so that it is sent as code, and not imported from here."""
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

    def start() -> tuple[Callable[[Any], Any], int]:
        import importlib
        import signal
        import sys
        import types

        def load(module: str) -> Any:
            """The packages above it are left empty, since importing Tersest takes most of a second."""
            package = module
            while module not in sys.modules and (package := package.rpartition(".")[0]):
                empty = types.ModuleType(package)
                empty.__path__ = [os.path.join(root, *package.split("."))]
                sys.modules.setdefault(package, empty)
            return importlib.import_module(module)

        out_of_time = load("tersest.tasks.prompt_templates.faults").OutOfTime

        def interrupt(*_: Any) -> None:
            raise out_of_time

        def set_timers(seconds: float) -> None:
            """The first raises at the template's line. The second ends a loop in C, which ignores it."""
            if sys.platform != "win32":
                signal.signal(signal.SIGVTALRM, interrupt)
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
                signal.setitimer(signal.ITIMER_PROF, 2 * seconds)

        def cap_memory() -> None:
            if sys.platform == "linux":
                import resource

                with open("/proc/self/statm") as sizes:
                    used = int(sizes.read().split()[0]) * resource.getpagesize()
                hard = resource.getrlimit(resource.RLIMIT_AS)[1]
                with suppress(ValueError):  # a lower limit is already in force
                    resource.setrlimit(resource.RLIMIT_AS, (used + MOST_BYTES, hard))

        def serve(asked: tuple[str, bytes]) -> tuple[bytes, float]:
            load(asked[0])
            function, arguments = pickle.loads(asked[1])
            began = time.process_time()
            try:
                set_timers(MOST_SECONDS)
                reply = pickle.dumps((True, function(*arguments)))
            except (Exception, out_of_time) as error:
                reply = pickle.dumps((False, error))
            finally:
                set_timers(0)
            return reply, time.process_time() - began

        cap_memory()
        return serve, os.getpid()

    return start


_LOCK = threading.Lock()
_RENDERERS: dict[int, _Renderer] = {}
