"""--run: budgets add up, other settings are refused, and no crash loses what was committed."""

import multiprocessing
import os
import random
import signal
import sqlite3
import time
from contextlib import closing

import brute
import pytest
import torch
from searching import assert_exact, search, text_with_psi

import tersest
from tersest.storage import atlas, database, run

NOWHERE = "b" * 9
TEXTS = ["abccc", "bbbab", "aab", NOWHERE]
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def proved(result):
    return (
        result.status,
        result.lower,
        result.upper,
        [(level.prompts, level.complete) for level in result.ruled_out],
    )


@pytest.mark.parametrize("mode", [{"sweep_only": True}, {}])
def test_a_larger_budget_continues_and_the_same_one_changes_nothing(tmp_path, mode):
    world, text = brute.world(), text_with_psi(3)
    options = {"match": "prefix", "rho": 0.99, "run": tmp_path, **mode}
    refuted = 0
    for budget in (100, 250, 500):
        result = search(world, text, **options, budget=budget)
        brute.assert_true(result, world, brute.matcher("prefix", text))
        assert 0.5 * budget < result.spent.model_tokens <= 1.05 * budget or result.ended == "finished"
        assert refuted <= (refuted := sum(level.prompts for level in result.ruled_out))
        assert search(world, text, **options, budget=budget) == result
    assert_exact(search(world, text, **options), world, brute.matcher("prefix", text))


def test_a_resumed_sweep_runs_no_check_again(tmp_path):
    def check(text):
        with open(tmp_path / "seen", "a") as seen:
            print(ascii(text), file=seen)

    options = {"function": check, "rho": 0.99, "sweep_only": True, "run": tmp_path}
    search(brute.world(), **options, budget=2500)
    first = len((tmp_path / "seen").read_text().splitlines())
    search(brute.world(), **options, budget=2501)
    assert len((tmp_path / "seen").read_text().splitlines()) <= first + 3 < 2 * first


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rho": 0.5}, "--rho was 0.9, and is now 0.5"),
        ({"text": "ab"}, "the target's text"),
        ({"system": "a"}, "--system"),
        ({"seed": 1}, "--seed"),
        ({"witnesses": 2}, "--witnesses"),
        ({"model": brute.world(seed=1).model}, "--model"),
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, change, named):
    options = {"text": NOWHERE, "rho": 0.9, "budget": 50, "run": tmp_path}
    before = search(brute.world(), **options)
    with pytest.raises(tersest.InputError, match=named):
        search(brute.world(), **options | change)
    assert search(brute.world(), **options) == before


def audit(**options):
    return tersest.audit(
        options.pop("texts", TEXTS),
        **brute.world().options | {"max_length": brute.MAX_LENGTH, "rho": 1} | options,
    )


def test_an_audit_resumes_after_ctrl_c_and_refuses_other_texts(tmp_path):
    def interrupt(now):
        if now.stage == "texts" and now.done == 2:
            raise KeyboardInterrupt

    with pytest.raises(tersest.Interrupted) as stop:
        audit(budget=300, run=tmp_path, progress=interrupt)
    resumed = audit(budget=300, run=tmp_path)
    finished = [row for row in stop.value.result.rows if row.ended != "interrupted"]
    assert 2 <= len(finished) < len(TEXTS)
    assert all(row in resumed.rows for row in finished)
    assert "interrupted" not in [row.ended for row in resumed.rows]
    larger = audit(budget=600, run=tmp_path)
    assert 400 < larger.rows[-1].spent.model_tokens <= 630
    for options, named in (({"texts": TEXTS[1:]}, "the texts"), ({"match": "exact"}, "--match")):
        with pytest.raises(tersest.InputError, match=named):
            audit(budget=300, run=tmp_path, **options)
    with pytest.raises(tersest.InputError, match="the command"):
        search(brute.world(), "a", run=tmp_path)


def test_one_process_has_a_run_at_a_time(tmp_path):
    with closing(run.Run(tmp_path)), pytest.raises(tersest.InputError, match="Another process"):
        audit(budget=1, run=tmp_path)


def forked(work):
    """A process that commits all the time."""

    def child():
        torch.set_num_threads(1)
        connect = sqlite3.connect

        def unsynced(*arguments, **options):  # waiting for the disk guards against a power cut, not a kill
            (connection := connect(*arguments, **options)).execute("PRAGMA synchronous = OFF")
            return connection

        sqlite3.connect = unsynced
        run.COMMIT_SECONDS, atlas.COMMIT_SECONDS = 0, 0.01
        work()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    return process


def rows_in(path, table):
    """How many a file holds, having checked that it is sound."""
    if not path.exists():
        return 0
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        made = connection.execute("PRAGMA user_version").fetchone()[0]
        return connection.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0] if made else 0


DEEP = {"sweep_only": True, "budget": 10**6, "max_length": 4}


@pytest.fixture(scope="module")
def undisturbed():
    return [proved(row) for row in audit(**DEEP, no_cache=True).rows]


@pytest.mark.slow
@forks
def test_twenty_kills_lose_nothing_that_was_committed(tmp_path, cache, undisturbed):
    draw, kept, midway = random.Random(0), (0, 0), 0
    for _ in range(20):
        goal, reached = kept[0] + draw.randrange(1, 100), multiprocessing.get_context("fork").Event()

        def signal_when_there(now, goal=goal, reached=reached):
            if now.done >= goal:
                reached.set()
                time.sleep(0.01)

        process = forked(lambda: audit(**DEEP, run=tmp_path, progress=signal_when_there))
        assert reached.wait(120)
        time.sleep(draw.random() / 30)
        process.kill()
        process.join()
        now = rows_in(tmp_path / "run.sqlite", "closed"), rows_in(cache / "atlas.sqlite", "outputs")
        assert now[0] >= max(goal, kept[0]) and now[1] >= kept[1]
        kept, midway = now, midway + (process.exitcode == -signal.SIGKILL)
    assert midway == 20
    assert [proved(row) for row in audit(**DEEP, run=tmp_path).rows] == undisturbed


@forks
def test_a_full_disk_stops_the_run_cleanly_and_it_resumes(tmp_path, cache, undisturbed):
    def work():
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (120_000,) * 2)  # writes past it fail, as on a full disk
        try:
            audit(**DEEP, run=tmp_path)
        except tersest.StorageError as error:
            os._exit(42 if "repeat the command to resume" in str(error) else 1)

    process = forked(work)
    process.join()
    assert process.exitcode == 42
    assert rows_in(tmp_path / "run.sqlite", "closed") > 0 < rows_in(cache / "atlas.sqlite", "outputs")
    assert [proved(row) for row in audit(**DEEP, run=tmp_path).rows] == undisturbed


@forks
def test_two_processes_share_one_atlas(cache, undisturbed):
    def work(match):
        os._exit(len(audit(**DEEP, match=match).notices))

    processes = [forked(lambda match=match: work(match)) for match in ("prefix", "exact")]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert rows_in(cache / "atlas.sqlite", "outputs") == sum(count for count, _ in undisturbed[-1][3])
    assert [proved(row) for row in audit(**DEEP).rows] == undisturbed


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as connection:
        connection.execute(f"PRAGMA user_version = {database.VERSION + 1}")
    with pytest.raises(tersest.StorageError, match="newer Tersest"):
        tersest.report(tmp_path)


@pytest.mark.parametrize("rho", [0.5, 0.7, 0.9])
def test_repeating_a_finished_audit_keeps_its_bounds(tmp_path, rho):
    options = {"sweep_only": True, "max_length": 12, "budget": 1500, "rho": rho, "run": tmp_path}
    first, again = ([(row.status, row.lower, row.upper) for row in audit(**options).rows] for _ in range(2))
    assert first == again


def test_sigterm_saves_a_run_as_ctrl_c_does(tmp_path):
    def terminate(now):
        if now.refuted > 20:
            os.kill(os.getpid(), signal.SIGTERM)

    options = {"match": "prefix", "rho": 1, "sweep_only": True, "run": tmp_path}
    with pytest.raises(tersest.Interrupted):
        search(brute.world(), NOWHERE, **options, progress=terminate)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert rows_in(tmp_path / "run.sqlite", "closed") > 20
    assert_exact(search(brute.world(), NOWHERE, **options), brute.world(), brute.matcher("prefix", NOWHERE))
