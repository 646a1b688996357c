"""Start a real llama-server on loopback."""

import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

# With these, its logits are closest to those of transformers in float32.
EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
ABSENT = "llama-server is not on the PATH, nor named by TERSEST_LLAMA_SERVER"


def program():
    """The path of llama-server, or None where it is not installed."""
    return shutil.which(os.environ.get("TERSEST_LLAMA_SERVER") or "llama-server")


@contextlib.contextmanager
def serve(gguf, *, slots=1, threads=1, context=1024, api_key=None, exact=True, flags=(), patience=120):
    """Yield the server's URL, without `/v1`. `context` is for each slot, and `patience` is in seconds."""
    if not program():
        raise FileNotFoundError(ABSENT)
    port = free_port()
    command = [
        *(program(), "--model", gguf, "--host", "127.0.0.1", "--port", port, "--offline"),
        *("--parallel", slots, "--threads", threads, "--ctx-size", context * slots),
        *("--cache-ram", 0),  # or it keeps up to 8 GiB of old prompts
        *(EXACT if exact else []),
        *(["--api-key", api_key] if api_key else []),
        *flags,
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    environment |= dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
        )
        try:
            await_start(process, port, "/health", log, patience)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
            process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def await_start(process, port, path, log, patience):
    deadline = time.monotonic() + patience
    while not _healthy(port, path):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text(errors='replace')}")
        time.sleep(0.05)


def _healthy(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except OSError:
            return False
