"""One sweep serves later runs, and never changes a result."""

import sqlite3
from contextlib import closing
from pathlib import Path

import brute
import pytest
import tiny
from searching import assert_exact, search
from test_precision import tiers  # noqa: F401
from test_precision import world as halved  # noqa: F401

import tersest
from tersest.models.engine import rollouts
from tersest.models.engine.head import Head
from tersest.models.local import LocalModel
from tersest.session import sweep_store
from tersest.storage.atlas import Page

CACHED = {"no_cache": False, "sweep_only": True, "match": "prefix"}
NOWHERE = "b" * 9


@pytest.mark.parametrize("engine", ["tree", "padded"])
def test_later_targets_and_smaller_rhos_get_true_bounds_for_less(engine):
    world = brute.world()
    first = search(world, NOWHERE, **CACHED, rho=0.99, engine=engine)
    for rho in (0.99, 0.6, 1):
        for text in world.texts()[3::30]:
            result = search(world, text, **CACHED, rho=rho, engine=engine)
            assert_exact(result, world, brute.matcher("prefix", text))
    for rho in (0.99, 0.9):
        repeat = search(world, NOWHERE, **CACHED, rho=rho, engine=engine)
        assert_exact(repeat, world, lambda run: False)
        assert repeat.spent.model_tokens == 0 < first.spent.model_tokens


def swept(world, text, **options):
    """The positions that it took, once all its witnesses and counts have been held to brute force."""
    options = CACHED | {"rho": 1, "witnesses": 1000} | options
    result = search(world, text, **options)
    found = world.witnesses(brute.matcher(options["match"], text), 1)
    assert sorted(witness.prompt for witness in result.witnesses) == sorted(run.text for run in found)
    assert sum(level.prompts for level in result.ruled_out) == len(world.runs) - len(found)
    return result.spent.model_tokens


@pytest.mark.usefixtures("no_guesses")
def test_a_sweep_is_screened_with_the_atlas_on_and_still_serves_other_targets(halved, tiers):  # noqa: F811
    world = halved
    swept(world, NOWHERE, no_cache=True)  # with the probes
    tiers.clear()
    alone, passes = swept(world, NOWHERE, no_cache=True), tiers.copy()
    tiers.clear()
    # The atlas has a near tie's winner in full, so its replay may stop sooner.
    assert swept(world, NOWHERE) <= alone and tiers == passes and any(tiers)
    assert swept(world, NOWHERE) == 0
    assert swept(world, "a" * 9) < swept(world, "a" * 9, no_cache=True) / 2
    for match, texts in (("prefix", world.texts()[::70]), ("exact", world.whole_texts()[::30])):
        for text in texts:
            swept(world, text, match=match)


def test_what_16_bits_refuted_is_not_used_in_full_precision_or_under_a_wider_bound(halved, monkeypatch):  # noqa: F811
    world = halved
    first = swept(world, NOWHERE)
    with monkeypatch.context() as patch:
        patch.setattr(LocalModel, "screening_bound", 1e3)
        assert swept(world, NOWHERE) > first / 2
    tersest.atlas(clear=True)
    swept(world, NOWHERE)
    assert swept(world, NOWHERE, precision="full") > first / 3


def test_a_dear_head_is_applied_in_part_until_another_target_comes(monkeypatch):
    monkeypatch.setattr(rollouts, "SLIGHT_COST", 0)
    logits, rows, own = Head.logits, [], brute.world()
    monkeypatch.setattr(Head, "logits", lambda head, hidden: rows.append(len(hidden)) or logits(head, hidden))

    def whole_rows(text, **options):
        rows.clear()
        swept(own, text, **options)
        return sum(rows)

    whole_rows(NOWHERE, no_cache=True)  # the probe's rows
    assert whole_rows(NOWHERE, no_cache=True) >= whole_rows(NOWHERE) > whole_rows(NOWHERE) == 0
    assert swept(own, "a" * 9) > swept(own, "c" * 9)
    for text in own.texts()[::70]:
        swept(own, text)


def test_a_stored_refutation_opens_whole(cache):
    with closing(sqlite3.connect(cache / "atlas.sqlite")) as atlas:
        atlas.executescript((Path(__file__).parent / "data" / "atlas-3.sql").read_text())
    with closing(Page(cache / "atlas.sqlite", b"identity", "sample", "float32", 7)) as page:
        assert page.output([3, 4]) == ([5], [0.5], (2**63 + 1, 2.5, 1.25, True, [6, 7], [6, 8, 9]))


def test_a_page_under_the_key_of_format_1_is_used_and_says_what_it_cannot_vouch_for(monkeypatch):
    def sweep():
        result = search(brute.world(), NOWHERE, **CACHED, rho=0.9)
        return result.spent.model_tokens > 0, "cannot vouch" in str(result.notices)

    with monkeypatch.context() as patch:
        patch.setattr(sweep_store, "Page", lambda path, _, *rest: Page(path, rest[-1], *rest[:-1]))
        sweep()
    assert sweep() == (False, True)
    tersest.atlas(clear=True)
    assert [sweep(), sweep()] == [(True, False), (False, False)]


def test_a_page_of_format_1_is_not_used_if_either_model_was_edited_in_memory(monkeypatch):
    edited = tiny.network()
    edited.model.norm.variance_epsilon = 50.0

    def spent(model):
        options = {"tokenizer": tiny.byte_tokenizer(), "max_length": 1, "budget": 10**4, "rho": 0.9}
        return tersest.find(NOWHERE, model=model, **CACHED, **options).spent.model_tokens

    for then, now in ((edited, tiny.network()), (tiny.network(), edited)):
        tersest.atlas(clear=True)
        with monkeypatch.context() as patch:
            patch.setattr(sweep_store, "Page", lambda path, _, *rest: Page(path, rest[-1], *rest[:-1]))
            spent(then)
        assert spent(then) == 0 < spent(now)


def test_the_plain_path_takes_nothing_that_the_engine_stored():
    engines = ["tree", "plain", "tree", "plain"]
    results = [search(brute.world(), NOWHERE, **CACHED, rho=0.99, engine=engine) for engine in engines]
    assert [result.spent.model_tokens > 0 for result in results] == [True, True, False, False]


def test_outputs_are_extended_when_a_target_needs_more_and_hold_only_true_tokens(cache):
    world = brute.world()
    search(world, NOWHERE, **CACHED, rho=1)
    truth = {run.ids: (*run.steps, 2) for run in world.runs}
    with sqlite3.connect(cache / "atlas.sqlite") as atlas:
        stored = [
            [tuple(memoryview(blob).cast("i")) for blob in row]
            for row in atlas.execute("SELECT prompt, tokens FROM outputs")
        ]
    assert len(stored) == len(truth)
    assert all(tokens and tokens == truth[prompt][: len(tokens)] for prompt, tokens in stored)
    result = search(world, "b c", **CACHED | {"match": "contains"}, rho=1)
    assert_exact(result, world, brute.matcher("contains", "b c"))


def test_the_atlas_knows_a_model_by_its_tensors_and_settings_not_its_name():
    models = [tiny.network(), tiny.network(seed=1), tiny.network(rms_norm_eps=0.5), tiny.network()]
    options = {**CACHED, "tokenizer": tiny.byte_tokenizer(), "max_length": 2}
    assert [tersest.find(NOWHERE, model=m, **options).spent.model_tokens > 0 for m in models] == [
        True
    ] * 3 + [False]
    assert tersest.find(NOWHERE, model=models[0], **options, system="a").spent.model_tokens > 0


def test_nuclei_are_kept_by_temperature():
    search(brute.world(), NOWHERE, **CACHED, rho=0.7)
    warm = brute.world(temperature=2.5)
    assert_exact(search(warm, NOWHERE, **CACHED, rho=0.7, rho_temperature=2.5), warm, lambda run: False)


def test_no_cache_neither_reads_nor_writes(cache):
    alone = search(brute.world(), NOWHERE, sweep_only=True, rho=0.9)
    assert not list(cache.iterdir())
    search(brute.world(), NOWHERE, **CACHED, rho=0.9)
    assert (
        search(brute.world(), NOWHERE, sweep_only=True, rho=0.9).spent.model_tokens
        == alone.spent.model_tokens
    )


def test_it_can_be_listed_limited_and_cleared(run):
    for system in ("a", "b"):
        search(brute.world(), NOWHERE, **CACHED, rho=1, system=system)
    listed = run("atlas", "--json").data
    assert [entry["prompts"] for entry in listed["entries"]] == [len(brute.world().runs)] * 2
    limited = tersest.atlas(limit=(listed["bytes"] - 1) / 2**20)
    assert (len(limited.entries), limited.bytes <= limited.limit_bytes) == (1, True)
    assert "It is empty" in run("atlas", "--clear", "--limit", 0.04).stdout
    full = search(brute.world(), NOWHERE, **CACHED, rho=1)
    assert (full.status, "size limit" in full.notices[-1]) == ("unreachable", True)


def test_a_damaged_atlas_is_reported_and_done_without(cache):
    (cache / "atlas.sqlite").write_bytes(b"not a database" * 100)
    result = search(brute.world(), NOWHERE, **CACHED, rho=0.9)
    assert_exact(result, brute.world(), lambda run: False)
    assert "goes on without it" in result.notices[-1]
    assert tersest.atlas(clear=True).entries == []


def test_a_buffer_or_a_hook_that_changes_the_model_is_not_served_from_the_atlas():
    def spent(model):
        options = {**CACHED, "tokenizer": tiny.byte_tokenizer(), "max_length": 1}
        return tersest.find(NOWHERE, model=model, **options).spent.model_tokens

    rotated, steered = tiny.network(), tiny.network()
    rotated.model.rotary_emb.inv_freq *= 2
    steered.model.norm.register_forward_hook(lambda module, given, output: -output)
    assert all(map(spent, [tiny.network(), rotated, steered, steered]))
