"""A run's files are read through when they are opened, and a damaged one is rebuilt from its sound rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import Connection

from tersest.errors import StorageError
from tersest.storage.database import INHERITED, Database, Row, sealed

MENDED = "{} was damaged. Whatever it had lost or could not vouch for is computed again, as the limits allow."


def open_mended(
    path: Path,
    tables: Sequence[str],
    notices: list[str],
    vital: Sequence[str] = (),
    forget: Callable[[Connection, set[str]], None] = lambda connection, damaged: None,
) -> Database:
    """The caller must be alone with the file, and afterwards need check no row of it.

    `vital` tables cannot be computed again. `forget` deletes the rows that rest on the damaged tables' own.
    """
    names = [table.split()[0] for table in tables]
    with closing(Database(path, tables)) as old:
        tallies = old.tallies
        damaged = {name for name in names if not _is_whole(old, name, tallies.get(name))}
        if lost := damaged.intersection(vital):
            raise StorageError(
                f"{path} is damaged, and its {min(lost)} cannot be computed again. "
                "Restore it from a copy, or choose another --run."
            )
        if rebuilt := bool(damaged) or not _is_well_formed(old):
            (fresh := path.with_suffix(".mending")).unlink(missing_ok=True)
            with closing(Database(fresh, tables)) as new, new.transaction() as connection:
                for name in names:
                    for row in sealed(_readable(old, name)):
                        connection.execute(f"REPLACE INTO {name} VALUES ({', '.join('?' * len(row))})", row)
                forget(connection, damaged)
                new.recount(*names)
                new.tally({INHERITED: tallies.get(INHERITED, 1)})
    if rebuilt:
        fresh.replace(path)
        notices.append(MENDED.format(path))
    return Database(path, tables)


def _is_whole(database: Database, table: str, count: int | None) -> bool:
    with suppress(StorageError):
        sound = sum(1 for _ in database.intact(f"SELECT * FROM {table}"))
        return bool(sound == count == database.value(f"SELECT COUNT(*) FROM {table} NOT INDEXED"))
    return False


def _is_well_formed(database: Database) -> bool:
    """Sound rows are of no use if an index leads to the wrong one."""
    with suppress(StorageError):
        return bool(database.value("PRAGMA integrity_check(1)") == "ok")
    return False


def _readable(database: Database, table: str) -> Iterator[Row]:
    with suppress(StorageError):
        yield from database.intact(f"SELECT * FROM {table}")
