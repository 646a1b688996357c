"""A draft model saves the large one work, and changes no claim."""

import sqlite3
from contextlib import closing

import brute
import brute_tasks as truth
import pytest
import tiny
import torch
from pupil import pupil, reply
from searching import assert_exact, search, text_with_psi
from serving import RAMBLE, WANTED, options_for, prior, scripted, searched

import tersest
from tersest import InputError
from tersest.models.meter import Meter
from tersest.models.reductions import keep
from tersest.options.find import FindOptions
from tersest.search.drafting.model import Rehearsal
from tersest.search.drafting.sieve import Sieve
from tersest.session.drafting import open_draft
from tersest.session.spaces import open_space

STRANGERS = {
    "same tokens": lambda: (tiny.network(seed=5), tiny.byte_tokenizer()),
    "pieces": lambda: (tiny.network(seed=6), tiny.piece_tokenizer()),
    "base with a short context": lambda: (
        tiny.network(seed=7, vocab_size=259, max_position_embeddings=12),
        tiny.any_text_tokenizer(None),
    ),
}


def twin():
    """The world's own model, which is the best draft that there could be."""
    return tiny.network(), tiny.byte_tokenizer()


def counting(network):
    positions = []
    network.get_input_embeddings().register_forward_hook(lambda _, ids, __: positions.append(ids[0].numel()))
    return positions


@pytest.mark.parametrize("limit", [{}, {"budget": None, "time": 3600}])
@pytest.mark.parametrize("stranger", STRANGERS)
def test_the_bounds_are_those_of_brute_force_whatever_the_draft(stranger, limit):
    world, text = brute.world(), text_with_psi(3)
    result = search(world, text, match="prefix", rho=0.99, draft=STRANGERS[stranger](), **limit)
    assert assert_exact(result, world, brute.matcher("prefix", text))


@pytest.mark.parametrize("stranger", STRANGERS)
def test_heuristics_behind_a_misleading_draft_still_find_a_true_witness(stranger):
    world, text = brute.world(), text_with_psi(1)
    options = {"match": "prefix", "rho": 0.99, "no_sweep": True, "budget": 1500}
    result = search(world, text, **options, draft=STRANGERS[stranger]())
    brute.assert_true(result, world, brute.matcher("prefix", text))
    assert result.witness and not result.ruled_out and result.spent.model_tokens <= 1575


def test_what_only_the_draft_says_is_no_witness():
    world, other = brute.world(), brute.world(seed=5)
    text = next(t for t in other.texts() if not world.witnesses(brute.matcher("prefix", t), 1))
    assert other.witnesses(brute.matcher("prefix", text), 1)
    result = search(world, text, match="prefix", no_sweep=True, budget=3000, draft=STRANGERS["same tokens"]())
    assert (result.status, result.lower, result.witness) == ("unknown", 0, None)


def test_a_check_is_never_shown_the_drafts_outputs():
    world, draft = brute.world(), STRANGERS["base with a short context"]()

    def check(output):
        if not set(output) <= set("abc \né\ufffd"):
            raise ValueError("only the draft has such letters")
        return False

    result = search(world, function=check, hint="ab", no_sweep=True, budget=1500, draft=draft)
    assert result.undecided == 0 and result.spent.model_tokens > 1000


@pytest.mark.usefixtures("no_guesses")
def test_a_good_draft_does_most_of_the_work_on_the_same_budget():
    large, draft = tiny.network(), twin()
    by_large, by_draft, started = counting(large), counting(draft[0]), []

    def forget_loading(now):
        if not started:
            started.append(by_large.clear() or by_draft.clear())

    options = {"model": (large, tiny.byte_tokenizer()), "draft": draft, "progress": forget_loading}
    result = tersest.find("abc" * 4, **options, rho=1, no_sweep=True, budget=5000)
    assert 0 < 2 * sum(by_large) < sum(by_draft)
    assert sum(by_large) + sum(by_draft) <= result.spent.model_tokens <= 5250


def test_a_draft_answers_in_the_large_models_tokens():
    network, tokenizer = STRANGERS["pieces"]()
    options = FindOptions.parse(**brute.world().options, draft=(network, tokenizer), precision="full")
    _, space = open_space(options)
    own = open_draft(options, Meter()).space_like(space)
    (row,) = Rehearsal(space, own, None).space.next_rows([space.vocabulary.spell("ab")], keep)
    with torch.no_grad():
        logits = network(torch.tensor([own.frame.prefix + own.vocabulary.spell("ab")])).logits[0, -1]
    row, logits = row.tolist(), logits.tolist()
    theirs, ours = space.vocabulary.by_piece, own.vocabulary.by_piece
    for piece in (b"a", b" a", b"\n"):
        assert row[theirs[piece][0]] == pytest.approx(logits[ours[piece][0]], abs=1e-4)
    assert row[theirs[b"cc"][0]] < row[theirs[b"c"][0]] and row[2] == pytest.approx(logits[2], abs=1e-4)


@pytest.mark.parametrize(("sign", "passed", "asked"), [(1, 10, 16), (0, 40, 4), (-1, 40, 4)])
def test_the_share_that_is_passed_on_follows_the_measured_agreement(sign, passed, asked):
    calls = []
    sieve = Sieve(lambda prompts: calls.append(prompts) or [sign * prompt for prompt in prompts])
    for turn in range(32):
        if turn == 16:
            calls.clear()
        best, others = sieve.split(list(range(40)))
        sieve.learn({prompt: prompt for prompt in best})
    assert sorted(best) == list(range(passed)) and len(others) == 40 - passed
    assert len(calls) == asked


def test_a_run_resumes_with_a_draft_or_without(tmp_path):
    world, text = brute.world(), text_with_psi(3)
    options = {"match": "prefix", "rho": 0.99, "run": tmp_path}
    search(world, text, **options, budget=300, draft=STRANGERS["pieces"]())
    assert assert_exact(search(world, text, **options), world, brute.matcher("prefix", text))
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as connection:
        assert "--draft" not in "".join(connection.iterdump())


def test_an_audit_with_a_draft_gives_true_rows():
    world, texts = brute.world(), [text_with_psi(2), text_with_psi(3)]
    draft = STRANGERS["pieces"]()
    positions = counting(draft[0])
    options = {"max_length": 3, "rho": 0.99, "budget": 3000, "no_sweep": True, "thorough": True}
    result = tersest.audit(texts, **world.options, **options, draft=draft)
    for row, text in zip(result.rows, texts, strict=True):
        brute.assert_true(row, world, brute.matcher("prefix", text))
    assert result.rows[0].witness and sum(positions) > 1000


@pytest.mark.slow
def test_recover_scores_its_guesses_on_the_large_model_alone():
    text = reply("lemon", 20)
    draft = tiny.network(seed=7, vocab_size=259, max_position_embeddings=128), tiny.any_text_tokenizer()
    positions = counting(draft[0])
    (first,) = tersest.recover(text, model=pupil(), budget=5000, guesses=1, draft=draft).guesses
    assert sum(positions) > 1000
    plain = tersest.recover(text, model=pupil(), budget=600, hint=first.prompt).hint
    assert first.score == pytest.approx(plain.score, abs=1e-3)


@pytest.mark.parametrize("how", ["named", "the prior under a limit"])
def test_a_draft_stands_in_front_of_a_server(how):
    draft = tiny.network(seed=7, vocab_size=259, max_position_embeddings=512), tiny.any_text_tokenizer()
    own = tiny.network(seed=11, vocab_size=10, max_position_embeddings=512), prior()[1]
    more = {"draft": draft} if how == "named" else {"max_requests": 500}
    with scripted(lambda turns: WANTED if turns[-1]["content"] == "de" else RAMBLE) as server:
        options = options_for(server, max_length=4, no_sweep=True, budget=8000, prior=own, **more)
        result = tersest.find(WANTED, **options)
    assert result.witness.prompt == "de"
    assert "de" in [request.body["messages"][-1]["content"] for request in searched(server)]


@pytest.mark.parametrize("stranger", STRANGERS)
@pytest.mark.parametrize("objective", ["choices", "nll"])
def test_every_score_of_a_fit_is_the_large_models(objective, stranger):
    pairs, draft = truth.pairs_for(objective), STRANGERS[stranger]()
    positions = counting(draft[0])
    result = tersest.fit(pairs, **truth.options(objective, budget=4000, no_sweep=True, draft=draft))
    assert result.by_length and positions
    for tried in result.by_length:
        assert (tried.accuracy, tried.loss) == pytest.approx(
            truth.score(objective, tried.prompt, pairs), abs=1e-4
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"draft": "openai:small"}, "a local model"), ({"draft": "small", "sweep_only": True}, "Choose one")],
)
def test_a_draft_that_could_do_nothing_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        tersest.find("a", **options)


def test_only_a_slow_run_without_a_draft_is_told_of_one(monkeypatch):
    def is_told(**options):
        result = search(brute.world(), "b" * 9, budget=200, **options)
        return any("--draft" in notice for notice in result.notices)

    monkeypatch.setattr("tersest.session.drafting._LONG_ENOUGH", 0)
    monkeypatch.setattr("tersest.session.drafting._SLOW", 0)
    assert not is_told()
    monkeypatch.setattr("tersest.session.drafting._SLOW", float("inf"))
    assert is_told() and not is_told(draft=twin()) and not is_told(sweep_only=True)
