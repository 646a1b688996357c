"""A request to end, or a terminal that has closed, is taken as Ctrl-C."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_ECHO_SECONDS = 1.0
"""`timeout`, a shell and systemd each send two signals for one request. The second must not stop a save."""


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """A signal that the caller handles or ignores, as under nohup, is left to it."""
    last = -math.inf

    def stop(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _ECHO_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in filter(None, [signal.SIGTERM, getattr(signal, "SIGHUP", None)]):
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
