"""Start a real Ollama on loopback, with a home of its own and one model that is made from a local file."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import psutil

from .llama import await_start, free_port

ABSENT = "ollama is not on the PATH, nor named by TERSEST_OLLAMA"
NAME = "tiny"
# `tiny.TEMPLATE`, as Ollama writes it.
TEMPLATE = (
    '{{ range .Messages }}<s>{{ if eq .Role "user" }}b{{ else if eq .Role "system" }}c{{ else }}a{{ end }}\n'
    "{{ .Content }}</s>{{ end }}<s>a\n"
)


def program():
    """The path of ollama, or None where it is not installed."""
    return shutil.which(os.environ.get("TERSEST_OLLAMA") or "ollama")


def create(url, gguf, name=NAME, template=TEMPLATE, **parameters):
    modelfile = Path(gguf).with_name("Modelfile")
    lines = [f"PARAMETER {key} {value}" for key, value in ({"num_thread": 1} | parameters).items()]
    modelfile.write_text("\n".join([f"FROM {gguf}", f'TEMPLATE """{template}"""', *lines]))
    command = [program(), "create", name, "--file", modelfile]
    subprocess.run(
        command, env=_environment(url, modelfile.parent), check=True, capture_output=True, timeout=120
    )


@contextlib.contextmanager
def serve(gguf, patience=120, **parameters):
    """Yield the server's URL, without `/v1`. All that it writes goes beside `gguf`."""
    port, folder = free_port(), Path(gguf).parent
    url = f"http://127.0.0.1:{port}"
    with (log := folder / "ollama.log").open("wb") as output:
        process = psutil.Popen(
            [program(), "serve"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=_environment(url, folder),
        )
        try:
            await_start(process, port, "/api/version", log, patience)
            create(url, gguf, **parameters)
            yield url
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for each in [process, *process.children()]:  # its runners too
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
            process.wait()


def _environment(url, folder):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_HOST": url,
        "OLLAMA_NO_CLOUD": "1",
        "OMP_NUM_THREADS": "1",
    }
