"""List, limit or clear what sweeps have stored for later runs."""

from contextlib import closing
from typing import Any

from tersest.errors import StorageError
from tersest.options.commands import AtlasOptions
from tersest.results.tools import AtlasResult
from tersest.storage.atlas import UNVOUCHED, Atlas, usual_path
from tersest.storage.database import SIDE_FILES


def atlas(**options: Any) -> AtlasResult:
    """What the atlas holds, after any `clear=True` or new `limit` in MB."""
    settings, path = AtlasOptions.parse(**options), usual_path()
    if settings.clear:
        try:
            with closing(Atlas(path)) as stored:
                stored.clear()
        except StorageError:  # a damaged file can only be removed
            for suffix in ("", *SIDE_FILES):
                path.with_name(path.name + suffix).unlink(missing_ok=True)
    reading = settings.limit is None and path.exists() and path.stat().st_size > 0
    with closing(Atlas(path, reading)) as stored:
        if settings.limit is not None:
            stored.set_limit(int(settings.limit * 2**20))
        return AtlasResult(
            path=str(path),
            bytes=stored.size,
            limit_bytes=stored.limit,
            entries=stored.entries(),
            notices=[UNVOUCHED] * stored.inherited,
        )
