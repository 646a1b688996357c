"""A run's note of the files that it was made from. A report spares them, and is no more open than they."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from tersest.files import FilePath, written
from tersest.privacy import PRIVATE_FILE

NOTE, _FORMAT = "run.inputs", 1


class Inputs(NamedTuple):
    paths: list[str]
    private: bool | None
    """None if the run did not record this. Then its paths may not be all, either."""


def noted_inputs(run: FilePath) -> Inputs:
    try:
        note = json.loads(Path(run, NOTE).read_bytes())
        return Inputs(list(map(str, note["inputs"])), note.get("private"))
    except (OSError, ValueError, KeyError, TypeError):
        return Inputs([], None)


def note_inputs(run: FilePath, now: Inputs) -> None:
    known = noted_inputs(run)
    paths = [path for path in dict.fromkeys(known.paths + now.paths) if path != "-"]
    both = Inputs(paths, bool(known.private or now.private))
    if both != known:
        with written(os.path.join(run, NOTE), widest=PRIVATE_FILE) as file:
            json.dump({"format": _FORMAT, "inputs": both.paths, "private": both.private}, file)
