"""What Tersest keeps in a run's folder and in the cache, and closing what was left open there."""

import re
from contextlib import suppress
from pathlib import Path

from tersest.privacy import PRIVATE_FILE, PRIVATE_FOLDER

_DATABASE = re.compile(r"(run|grades|replies|nuclei|atlas)\.(sqlite|mending)(-wal|-shm|-journal)?")
_BESIDE_A_RUN = re.compile(r"lock|run\.inputs|second-order-[0-9a-f]{12}")
_NO_STORE = ("weights", "report.html")
"""Tersest makes these too, so they do not show a folder to be the user's own."""


def close_to_others(folder: Path) -> None:
    """Its stores, and the folder too if they were open and it holds nothing else: then a release made it."""
    with suppress(OSError):  # the file system has no modes, or the files are another user's
        entries, is_run = list(folder.iterdir()), (folder / "run.sqlite").exists()
        stores = [
            each
            for each in entries
            if _DATABASE.fullmatch(each.name) or (is_run and _BESIDE_A_RUN.fullmatch(each.name))
        ]
        exposed = [each for each in stores if each.stat().st_mode & ~PRIVATE_FOLDER & 0o777]
        for each in exposed:
            each.chmod(PRIVATE_FOLDER if each.is_dir() else PRIVATE_FILE)
        only_ours = all(each in stores or each.name in _NO_STORE for each in entries)
        if exposed and only_ours and not folder.samefile("."):
            folder.chmod(PRIVATE_FOLDER)
