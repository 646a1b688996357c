"""Stored facts check themselves, and can be kept on a read-only or network file system."""

import errno
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import brute
import pytest
from searching import as_format_1, assert_exact, search, text_with_psi

import tersest
from tersest.models.account import Account
from tersest.models.meter import Meter
from tersest.options.address import address_of
from tersest.results.base import Bill, Offers, Server
from tersest.servers.client import Client
from tersest.storage.grades import GradeStore
from tersest.storage.replies import StoredReplies
from tersest.storage.run import stored_result

FLIPS = int(os.environ.get("TERSEST_TEST_FLIPS", 25))
SWEEP = {"sweep_only": True, "match": "prefix", "rho": 0.99}
ROWS = [{"query": query, "answer": "b"} for query in ("a", "b", "c", "ab")]


def flipped(folder, name, count):
    """The folder as it is now, again and again, with one bit of a file flipped. Padding is spared."""
    files, draw = {path: path.read_bytes() for path in folder.glob("*.sqlite")}, random.Random(name)
    data = files[folder / name]
    places = [place for place in range(len(data)) if any(data[max(0, place - 3) : place + 4])]
    for place in draw.sample(places, count):
        for path, whole in files.items():
            path.write_bytes(whole)
        (folder / name).write_bytes(
            data[:place] + bytes([data[place] ^ 1 << draw.randrange(8)]) + data[place + 1 :]
        )
        yield place


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).rowcount


def claims(result):
    return result.status, result.lower, result.upper, [level.prompts for level in result.ruled_out[:-1]]


def test_a_flipped_bit_in_the_atlas_changes_no_claim(cache):
    world, text = brute.world(), text_with_psi(3)
    true, noticed = claims(search(world, text, **SWEEP, no_cache=False)), 0
    for place in flipped(cache, "atlas.sqlite", FLIPS):
        with suppress(tersest.StorageError):
            tersest.atlas()
        result = search(world, text, **SWEEP, no_cache=False)
        assert claims(result) == true, place
        noticed += bool(result.notices)
    assert noticed > FLIPS / 4


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE outputs SET tokens = x'0600000006000000060000000600000002000000'",
        "UPDATE nuclei SET children = substr(children, 1, 20)",
        "UPDATE nuclei SET (whole_at, children, seal) = (SELECT whole_at, children, MIN(seal) FROM nuclei)",
    ],
)
def test_damaged_records_of_the_atlas_are_computed_again_once(cache, damage):
    world, text = brute.world(), text_with_psi(2)
    search(world, text, **SWEEP, no_cache=False)
    sql(cache / "atlas.sqlite", damage)
    mended, again = (search(world, text, **SWEEP, no_cache=False) for _ in range(2))
    assert_exact(mended, world, brute.matcher("prefix", text))
    assert ("damaged" in mended.notices[0], again.notices) == (True, [])


@pytest.mark.parametrize("name", ["run.sqlite", "nuclei.sqlite"])
def test_a_flipped_bit_in_a_run_gives_the_right_answer_or_a_clear_error(tmp_path, name):
    world, text, answers = brute.world(), text_with_psi(3), 0
    true = claims(search(world, text, **SWEEP))
    begun = search(world, text, **SWEEP, run=tmp_path, budget=700)
    assert begun.ended != "finished"
    for place in flipped(tmp_path, name, FLIPS if name == "run.sqlite" else FLIPS // 3):
        with suppress(tersest.StorageError):
            assert stored_result(tmp_path) == begun, place
        with suppress(tersest.StorageError):
            assert claims(search(world, text, **SWEEP, run=tmp_path)) == true, place
            answers += 1
    assert answers > FLIPS / 5


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM efforts WHERE target >= 0",
        "DELETE FROM efforts",
        "DELETE FROM closed WHERE length = 1",
        "UPDATE closed SET note = 'reject'",
        "DELETE FROM lines WHERE number = 2",
    ],
)
def test_what_a_finished_audit_has_lost_is_computed_again(tmp_path, damage):
    options = (
        brute.world().options | SWEEP | {"max_length": 3, "budget": 10**5, "no_cache": True, "run": tmp_path}
    )
    texts = [text_with_psi(2), "b" * 9]
    first = tersest.audit(texts, **options)
    assert sql(tmp_path / "run.sqlite", damage)
    again = tersest.audit(texts, **options)
    assert list(map(claims, again.rows)) == list(map(claims, first.rows))
    assert any("damaged" in notice for notice in again.notices)


@pytest.mark.parametrize(
    "damage", ["closed SET note = 'rejekt'", "efforts SET json = '{'", "facts SET json = '{'"]
)
def test_damage_to_a_run_of_format_1_is_a_clear_error_where_it_shows(tmp_path, damage):
    search(brute.world(), "b" * 9, **SWEEP, run=tmp_path, budget=100)
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as connection, connection:
        as_format_1(connection)
        connection.execute(f"UPDATE {damage}")
    with pytest.raises(tersest.StorageError, match="is damaged"):
        search(brute.world(), "b" * 9, **SWEEP, run=tmp_path)


def test_noise_that_a_server_showed_outlives_the_loss_of_a_record(tmp_path):
    def recalled(stored):
        return Client(address_of("openai:sample", "http://127.0.0.1:1/v1"), Meter(Account(stored)))

    offers = dict.fromkeys(Offers.model_fields, False)
    noisy = Server(**offers, kind="openai", url="", model="sample", plausibility="prior")
    with closing(StoredReplies(tmp_path)) as stored:
        recalled(stored).keep(noisy, False)
        stored.commit(Bill())
    for end in ("MIN", "MAX"):
        (copy := tmp_path / end).mkdir()
        path = shutil.copy(tmp_path / "replies.sqlite", copy)
        sql(path, f"DELETE FROM replies WHERE key = (SELECT {end}(key) FROM replies)")
        with closing(StoredReplies(copy)) as stored:
            assert recalled(stored).recall(Server, False) == noisy


def test_lost_settings_are_never_taken_for_a_new_run(tmp_path):
    options = brute.world().options | {"choices": "a,b", "max_length": 1, "budget": 400, "run": tmp_path}
    tersest.fit(ROWS, **options)
    sql(tmp_path / "run.sqlite", "DELETE FROM facts WHERE name = 'model 0'")
    with pytest.raises(tersest.StorageError, match="is damaged"):
        tersest.fit(ROWS, **options)
    (tmp_path / "run.sqlite").unlink()
    with pytest.raises(tersest.StorageError, match="lost its settings"):
        tersest.fit(ROWS, **options)


def test_a_flipped_bit_in_the_grades_changes_no_claim(tmp_path):
    options = brute.world().options | {
        "choices": "a,b",
        "goal": "accuracy:1",
        "max_length": 2,
        "run": tmp_path,
    }

    def fit(budget):
        result = tersest.fit(ROWS, **options, sweep_only=True, budget=budget)
        return result.status, result.lower, result.prompt

    true = fit(10**5)
    with closing(GradeStore(tmp_path)) as store:
        grades = list(store.grades())
    for place in flipped(tmp_path, "grades.sqlite", FLIPS // 2):
        with suppress(tersest.StorageError):
            assert fit(10**6) == true, place
    sql(tmp_path / "grades.sqlite", "DELETE FROM prompts WHERE id = (SELECT MAX(prompt) FROM grades)")
    with closing(GradeStore(tmp_path)) as store:
        store.keep_entry("new", "seeds")
        store.commit()
        assert {grade[0] for grade in store.grades()} < {grade[0] for grade in grades}


def test_a_flipped_bit_never_changes_a_reply_or_the_bill(tmp_path):
    replies = {bytes([key]): f"reply {key}" for key in range(40)}
    with closing(StoredReplies(tmp_path)) as stored:
        for key, reply in replies.items():
            stored.keep(key, reply)
        stored.commit(Bill(requests=40))
    lost = 0
    for place in flipped(tmp_path, "replies.sqlite", 2 * FLIPS):
        with suppress(tersest.StorageError), closing(StoredReplies(tmp_path)) as stored:
            found = {key: reply for key in replies if (reply := stored.recall(key))}
            assert (found.items() <= replies.items(), stored.bill().requests) == (True, 40), place
            lost += found != replies
    assert lost


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_read_only_runs_of_both_formats_are_reported(tmp_path):
    # Root may write anywhere, unless it gives that right up.
    humbly = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    if humbly and not (shutil.which("setpriv") and subprocess.run([*humbly, "true"]).returncode == 0):
        pytest.skip("root cannot give up its right to write")
    new, old = tmp_path / "new", tmp_path / "old"
    search(brute.world(), "abccc", budget=100, run=new)
    with closing(sqlite3.connect(shutil.copytree(new, old) / "run.sqlite")) as connection:
        as_format_1(connection)
        connection.execute("PRAGMA journal_mode = WAL")
    for path in (*new.iterdir(), *old.iterdir(), new, old):
        path.chmod(0o555)
    assert subprocess.run([*humbly, "touch", new / "file"], capture_output=True).returncode != 0
    command = [*humbly, sys.executable, "-m", "tersest", "report", new, old]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "abccc" in (tmp_path / "new-report.html").read_text() and "no checksums" in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs SQLite's unix layers")
def test_nothing_needs_shared_memory_and_a_lack_of_locks_is_named(tmp_path, cache, monkeypatch):
    search(brute.world(), "b" * 9, **SWEEP, no_cache=False, run=tmp_path, budget=200)
    connect = sqlite3.connect
    # This layer has no shared memory, so it cannot open a file that has a write-ahead log.
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **rest: connect(f"file:{path}?vfs=unix-dotfile", uri=True, **rest)
    )
    result = search(brute.world(), "b" * 9, **SWEEP, no_cache=False, run=tmp_path)
    assert result.status == "unreachable" and "without it" not in str(result.notices)

    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(tersest.InputError, match="Use a local disk"):
        search(brute.world(), "b" * 9, **SWEEP, run=tmp_path)
