"""The other end of `Isolated`. It runs as a script, so that starting it does not import Tersest."""

import os
import pickle
import sys


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a check reads or prints must not reach the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.path[:], maker = pickle.load(requests)
    function = None
    while True:
        try:
            argument = pickle.load(requests)
        except EOFError:
            return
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


if __name__ == "__main__":
    serve()
