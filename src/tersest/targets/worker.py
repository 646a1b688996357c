"""The other end of `Isolated`. It runs as a script, so that starting it does not import Tersest."""

import os
import pickle
import signal
import sys
from contextlib import suppress


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a check reads or prints must not reach the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.path[:], maker = pickle.load(requests)
    if os.name == "posix":
        lifeline = int(sys.argv.pop())
        if server := os.fork():  # a thread would not do, since a check may never let it run
            requests.close()
            replies.close()
            guard(lifeline, server)
        os.close(lifeline)
        os.setpgid(0, 0)
    function = argument = None
    while True:
        try:
            if function is None:
                function, value = pickle.loads(maker)()
            else:
                value = function(argument)
            reply = pickle.dumps((True, value))
        except BaseException as error:
            reply = pickle.dumps((False, f"{type(error).__name__}: {error}"))
        replies.write(reply)
        replies.flush()
        try:
            argument = pickle.load(requests)
        except EOFError:
            return


def guard(lifeline: int, server: int) -> None:
    """Once Tersest is done or dead, end every process of this session, and their descendants."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    import psutil

    os.read(lifeline, 1)
    ended = {os.getpid()}
    while True:  # again, since one may have forked meanwhile
        parents, found = {}, set()
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                parents[process.pid] = process.ppid()
                if process.pid and os.getsid(process.pid) == os.getpid():
                    found.add(process.pid)
        while more := {pid for pid, parent in parents.items() if parent in found} - found:
            found |= more
        if found <= ended:
            break
        for pid in found - ended:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        ended |= found
    os.waitpid(server, 0)
    os._exit(0)


if __name__ == "__main__":
    serve()
