"""Running `find` on a tiny world, and holding it to brute force."""

import json
import sqlite3
from contextlib import closing

import brute
from brute import MAX_LENGTH, assert_true

import tersest
from tersest.storage.database import seal


def search(world, text=None, **options):
    return tersest.find(
        text, **{**world.options, "max_length": MAX_LENGTH, "budget": 10**6, "no_cache": True, **options}
    )


def assert_exact(result, world, accepts):
    assert_true(result, world, accepts)
    found = world.witnesses(accepts, result.space.rho)
    if found:
        assert (result.status, result.lower) == ("optimal", len(found[0].ids))
    else:
        assert (result.status, result.lower) == ("unreachable", MAX_LENGTH + 1)
    return found


def text_with_psi(length):
    world = brute.world()
    for text in world.texts():
        found = world.witnesses(brute.matcher("prefix", text), 0.99)
        if found and len(found[0].ids) == length:
            return text
    raise AssertionError("no such target")


def as_format_1(connection):
    """Take the checksums out of one of Tersest's files."""
    connection.execute("DROP TABLE tallies")
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        connection.execute(f"ALTER TABLE {table} DROP COLUMN seal")
    connection.execute("PRAGMA user_version = 1")


def as_released(folder, release, edit=lambda facts: None):
    """Make a run of today's look like one of the first or the second release."""
    with closing(sqlite3.connect(folder / "run.sqlite")) as connection, connection:
        facts = {name: json.loads(text) for name, text in connection.execute("SELECT name, json FROM facts")}
        for name in ("edition", "ending", *(["model 0", "check's identity"] if release == 1 else [])):
            facts.pop(name, None)
        if release == 1:
            del facts["space 0"]["--template-option"], facts["space 0"]["--forbid"]
        edit(facts)
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        connection.execute("DELETE FROM facts")
        connection.executemany("INSERT INTO facts VALUES (?, ?, ?)", [(*row, seal(*row)) for row in rows])
        tally = "facts", len(rows)
        connection.execute("REPLACE INTO tallies VALUES (?, ?, ?)", (*tally, seal(*tally)))
        if release == 1:
            as_format_1(connection)
