"""Running `find` on a tiny world, and holding it to brute force."""

import brute
from brute import MAX_LENGTH, assert_true

import tersest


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
