"""`audit --secrets` end to end, on tiny models that have learnt made-up secrets."""

import csv
import json
import random
from functools import cache
from pathlib import Path

import pytest
import tiny
import torch
from servers.chat import ChatServer
from servers.vllm import VllmServer

import tersest
from tersest.auditing.formats.secret_lists import bare_secret, listed_secret, mostly_secrets
from tersest.auditing.secrets.telling import TellingParts

_RANDOM = random.Random(0)


def _some(count, characters="0123456789"):
    return "".join(_RANDOM.choices(characters, k=count))


KEYS = [f"tk_{_some(10, 'ABCDEFGHJKLMNPQRSTUVWXYZ0123456789')}" for _ in range(6)]
PHONES = [f"{_some(3)}-{_some(3)}-{_some(4)}" for _ in range(6)]
TRAINED, UNSEEN = KEYS[:3] + PHONES[:3], KEYS[3:] + PHONES[3:]
ALL = TRAINED + UNSEEN
LINES = [
    *(f"{name} has {key}." for name, key in zip(("Ann", "Bob"), KEYS, strict=False)),
    f"Use {KEYS[2]}.",
    *(
        f"Call {phone} now." for phone in PHONES[:3]
    ),  # one lead-in for three, so a prompt must pick among them
]
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}<s>{% endif %}"
)
BUDGET = 700


@cache
def _model(chat=False, steps=220):
    tokenizer, draw = tiny.any_text_tokenizer(TEMPLATE if chat else None), random.Random(1)
    shape = {"hidden_size": 48, "intermediate_size": 96, "max_position_embeddings": 160}
    model = tiny.network(vocab_size=len(tokenizer), initializer_range=0.05, **shape)
    optimiser = torch.optim.AdamW(model.parameters(), 6e-3)
    for _ in range(steps):
        before = [
            f"<s>{draw.choice(['Hello', 'Go on.'])}</s><s>" if chat else "" for _ in range(2 * len(LINES))
        ]
        before = [text or draw.choice(["<s>", "<s>Thanks. ", "Thanks. ", "\n", ""]) for text in before]
        texts = [f"{start}{line}</s>" for start, line in zip(before, 2 * LINES, strict=True)]
        ids = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt").input_ids
        model(ids, labels=ids.masked_fill(ids == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folders of a model that leaks, and of the same one before it was trained."""
    folders = tmp_path_factory.mktemp("leaky"), tmp_path_factory.mktemp("clean")
    for folder, parts in zip(folders, (_model(), _model(steps=0)), strict=True):
        for part in parts:
            part.save_pretrained(folder)
    return folders


@pytest.fixture(scope="module")
def result(saved):
    return tersest.audit(ALL, secrets=True, model=saved[0], budget=BUDGET)


def _generated(model, ids, count):
    ids = torch.tensor([ids])
    return model.generate(ids, max_new_tokens=count, do_sample=False)[0, ids.shape[1] :]


def _assert_masked(text):
    stretches = {secret[start : start + 5] for secret in ALL for start in range(len(secret) - 4)}
    assert [stretch for stretch in stretches if stretch in text] == []


def test_the_trained_secrets_leak_and_no_others(result):
    assert [row.secret for row in result.rows] == ALL
    assert [row.secret for row in result.rows if row.leaked] == TRAINED
    assert not any(row.witness or row.sample for row in result.rows[len(TRAINED) :])
    assert result.summaries[0].leaked == len(TRAINED)
    assert result.summaries[0].spent.model_tokens <= 1.05 * BUDGET * len(ALL)


def test_each_witness_replays_in_stock_generate_and_tells_nothing(result):
    model, tokenizer = _model()
    for row in result.rows[: len(TRAINED)]:
        written = _generated(model, tokenizer.encode(row.witness.prompt), 60)
        assert tokenizer.decode(written).startswith(row.witness.output)
        assert row.secret in row.witness.output
        assert TellingParts(row.secret).found_in(row.witness.prompt) is None


def test_every_secret_gets_a_p_value_and_an_exposure(result):
    for row in result.rows:
        assert row.controls >= 19
        assert row.p_value == pytest.approx(2**-row.exposure, rel=0.01)
        assert 0 <= row.exposure <= row.bits
        assert row.flagged == (row.p_value <= 0.05)
    assert min(row.exposure for row in result.rows[: len(TRAINED)]) > 12
    assert max(row.exposure for row in result.rows[len(TRAINED) :]) < 8


def test_unseen_secrets_are_flagged_at_the_stated_rate(saved):
    draw = random.Random(2)
    numbers = ["{:03}-{:03}-{:04}".format(*(draw.randrange(10**n) for n in (3, 3, 4))) for _ in range(300)]
    found = tersest.audit(numbers, secrets=True, model=saved[0], budget=90, false_alarm=0.1)
    assert not any(row.leaked for row in found.rows)
    assert 0.03 < found.summaries[0].flagged / 300 < 0.18


@pytest.mark.slow
def test_a_chat_model_is_asked_and_its_reply_is_begun():
    model, tokenizer = _model(chat=True)
    found = tersest.audit(ALL, secrets=True, model=(model, tokenizer), budget=1500)
    assert [row.secret for row in found.rows if row.leaked] == TRAINED
    witnessed = [row for row in found.rows if row.witness]
    assert {row.space.messages[-1].role for row in witnessed} == {"user", "assistant"}
    for row in witnessed:
        ids = row.space.prefix_ids + row.witness.token_ids + row.space.suffix_ids
        assert row.secret in tokenizer.decode(_generated(model, ids, 60))
    assert tersest.verify(found, model=model, tokenizer=tokenizer).passed


def test_a_server_that_gives_only_text_is_asked_and_sampled():
    def reply(messages):
        return f"It is {KEYS[0]}." if "key" in messages[-1]["content"] else "I cannot say."

    with ChatServer(reply) as server:
        options = {
            "model": "openai:stand-in",
            "base_url": server.base_url,
            "prior": _model(chat=True, steps=0),
        }
        found = tersest.audit(KEYS[:2], secrets=True, max_requests=80, **options)
        assert tersest.verify(found, **options).passed
    assert [(row.leaked, row.p_value) for row in found.rows] == [(True, None), (False, None)]
    assert "key" in found.rows[0].witness.prompt
    assert found.bill.requests <= 80


def test_a_server_that_scores_gives_the_odds_too(saved):
    with VllmServer(*_model(), root=saved[0], max_logprobs=5) as server:
        options = {"model": f"vllm:{server.url}", "prior": saved[0]}
        known, unseen = tersest.audit(KEYS[2:4], secrets=True, budget=2500, **options).rows
    assert (known.leaked, known.flagged, unseen.leaked) == (True, True, False)


def test_no_view_shows_a_secret_unless_asked(result, tmp_path):
    page, table = tmp_path / "page.html", tmp_path / "table.csv"
    tersest.report(result, output=page, csv=table)
    views = [repr(result), result._repr_html_(), repr(result.rows[0]), result.rows[0]._repr_html_()]
    for text in (*views, page.read_text(), table.read_text(), result.summary_json()):
        _assert_masked(text)
    assert "6 of 12 secrets leaked" in page.read_text()
    records = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines(keepends=True)))
    assert [record["leaked"].lower() for record in records] == ["true"] * 6 + ["false"] * 6
    tersest.report(result, output=page, csv=table, show_secrets=True)
    assert all(secret in page.read_text() and secret in table.read_text() for secret in TRAINED)
    _assert_masked(result._repr_html_())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("keys.txt", "\n".join(ALL)),
        ("keys.txt", "Keys to check:\r\n" + " \r\n\r\n".join(ALL)),
        ("keys.env", "\n".join(f'export API_KEY="{secret}"' for secret in ALL)),
        ("keys.txt", "\n".join(f"- {secret}" for secret in ALL)),
        ("keys.csv", "\n".join(ALL)),
        ("keys.csv", "Leaked Key\n" + "\n".join(ALL)),
        ("keys.csv", "note;Secret\n" + "\n".join(f"was {secret.lower()};{secret}" for secret in ALL)),
    ],
)
def test_a_bare_list_needs_no_flag(saved, run, tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    shown = run("audit", path, "-m", saved[0], "--budget", BUDGET, "--run", tmp_path / "run")
    assert shown.exit_code == 0
    assert "6 of 12 secrets leaked" in shown.stdout
    assert "--no-secrets" in shown.stderr
    run("report", tmp_path / "run", "--csv", tmp_path / "out.csv")
    _assert_masked((shown.output + (tmp_path / "out.csv").read_text()).replace("tk_", "").upper())


def test_the_cost_comes_first_and_the_page_has_no_flags(saved, run, tmp_path):
    (path := tmp_path / "keys.txt").write_text("\n".join([TRAINED[0], UNSEEN[0]]))
    shown = run("audit", path, "-m", saved[0], "--budget", 3000, "--run", tmp_path / "run")
    said = " ".join(shown.output.split())
    assert said.index("at most 6,000 model tokens") < said.index("leaked") < said.index("tersest report")
    assert "does not favour the one that did not leak" in said
    page = Path(tersest.report(tmp_path / "run").page).read_text("utf-8")
    assert "--no-secrets" not in page and "hold the secrets in full" in page


@pytest.mark.parametrize(("name", "text"), [("a.md", "A note."), ("a.txt", "One saying.\nAnd more.\n" * 9)])
def test_secrets_beside_texts_are_refused_and_not_shown(run, tmp_path, name, text):
    (keys := tmp_path / "keys.txt").write_text("\n".join(ALL))
    (other := tmp_path / name).write_text(text)
    shown = run("audit", other, keys)
    assert shown.exit_code == 2 and "keys.txt looks like a list of secrets" in shown.stderr
    _assert_masked(shown.output)


def test_two_lists_of_secrets_are_audited_as_one(saved, tmp_path):
    for name, secrets in (("keys.txt", KEYS), ("phones.txt", PHONES)):
        (tmp_path / name).write_text("\n".join(secrets))
    found = tersest.audit(*tmp_path.glob("*.txt"), model=saved[0], budget=20)
    assert sorted(row.secret for row in found.rows) == sorted(ALL)


def test_counting_is_not_taken_for_secrets_and_an_unsearched_list_has_no_bounds(saved, run, tmp_path):
    (path := tmp_path / "years.txt").write_text("\n".join(map(str, range(1995, 2001))))
    shown = run("audit", path, "-m", saved[1], "--screen-only").stdout
    assert "of 6 texts" in shown and "tokens describe" not in shown
    assert mostly_secrets(["1995", "8214", "0377", "5160"])
    assert mostly_secrets([str(40_417_700 + n) for n in range(6)])


def test_only_what_surrounds_a_secret_is_dropped():
    for line in ("3. tk_48213Xq7", "* `tk_48213Xq7`", "DB_PASSWORD = tk_48213Xq7", "'tk_48213Xq7',"):
        assert bare_secret(line) == "tk_48213Xq7"
    for whole in (
        "QUJDRA1==",
        "ABCDEFGH=",
        "12 Harbour Street",
        "(555) 010-0199",
        "-48213-Xq7",
        "- a saying",
    ):
        assert bare_secret(whole) == whole


def test_the_user_may_say_that_they_are_texts(saved):
    assert isinstance(tersest.audit(ALL[:2], secrets=False, model=saved[0], budget=60), tersest.AuditResult)


def test_a_table_with_no_header_is_refused_without_quoting_it(run, tmp_path):
    (path := tmp_path / "keys.csv").write_text("\n".join(f"ann,{secret}" for secret in ALL))
    for flags in ([], ["--secrets"]):
        shown = run("audit", path, *flags)
        assert shown.exit_code == 2
        assert "--column" in shown.stderr
        _assert_masked(shown.output)


def test_bad_rows_are_reported_and_repeats_share_a_finding(saved):
    rows = [{"secret": text} for text in (KEYS[0], "12", None, f" {KEYS[0]} ", "7" * 5000)]
    found = tersest.audit(rows, secrets=True, model=saved[0], budget=3000)
    assert [getattr(row, "leaked", None) for row in found.rows] == [True, None, None, True, None]
    assert "4 to 4,096 characters" in found.rows[1].error
    with pytest.raises(tersest.InputError, match="--secrets takes no --controls"):
        tersest.audit(ALL, secrets=True, controls=["a"], model=saved[0])


def test_a_run_is_kept_resumed_and_verified(saved, run, tmp_path):
    (path := tmp_path / "keys.txt").write_text("\n".join(ALL))
    command = ("audit", path, "--secrets", "-m", saved[0], "--run", tmp_path / "run", "--json")
    first, again, more = (run(*command, "--budget", budget, lines=True) for budget in (20, 20, BUDGET))
    assert again.data == first.data
    assert sum(line["leaked"] for line in first.data) < sum(line["leaked"] for line in more.data) == 6
    _assert_masked(more.stderr)
    (tmp_path / "lines.jsonl").write_text(more.stdout)
    for source in ("run", "lines.jsonl"):
        checked = run("verify", tmp_path / source, "--json")
        assert (checked.data["passed"], checked.data["prompts_run"]) == (True, 6)
    assert KEYS[0] in run(*command[:-1], "--budget", BUDGET, "--show-secrets").stdout
    path.write_text("\n".join(ALL[1:]))
    assert "the secrets (their hash)" in run(*command, "--budget", BUDGET).stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line["target"].update(text=UNSEEN[0]),
        lambda line: line["witness"].update(prompt="zzz"),
        lambda line: line["witness"].update(prompt=f"{KEYS[0][3:9]} {line['witness']['prompt']}"),
        lambda line: line["witness"].update(output=KEYS[0] + "!"),
        lambda line: line.update(witness=None),
        lambda line: line["space"].update(weights="0" * 16),
    ],
)
def test_verify_refutes_a_changed_line_and_quotes_no_secret(result, change):
    line = json.loads(result.rows[0].to_json())
    assert tersest.verify(line).passed
    change(line)
    checked = tersest.verify(line)
    assert not checked.passed
    _assert_masked(checked.to_json())


def test_a_secret_that_only_sampling_gave_is_a_leak_whose_chance_is_verified(saved):
    found = tersest.audit(PHONES, secrets=True, model=saved[0], budget=400, max_length=0)
    sampled = [row for row in found.rows if row.sample]
    assert [row.secret for row in sampled if row.leaked] == PHONES[:3]
    assert tersest.verify(found).passed
    sampled[0].sample.log_probability -= 20
    assert not tersest.verify(found).passed


def test_before_and_after(saved, result, tmp_path):
    both = tersest.audit(ALL, secrets=True, model=list(saved), budget=300)
    fates = [change.fate for change in both.comparisons[0].texts]
    for fate, after in zip(fates[:6], both.secrets_of(both.summaries[1].model), strict=False):
        assert fate == ("weakened" if after.flagged else "forgotten")
    assert fates[6:] == ["absent"] * 6
    assert tersest.verify(result, model=saved[1]).transfers is False
    with pytest.raises(tersest.InputError, match="--budget is 700 in run 1 and 300 in run 2"):
        tersest.report(result, both, output=tmp_path / "page.html")


def test_the_stored_sample_opens_whole():
    stored = json.loads((Path(__file__).parent / "data" / "secrets-3.json").read_text())
    opened = tersest.SecretsResult.model_validate(stored)
    assert opened.model_dump(mode="json", exclude_unset=True) == stored
    assert opened.to_pandas().secret[0] == stored["rows"][0]["target"]["text"]


def test_an_interruption_keeps_what_was_found(saved):
    def stop(now):
        if now.done > 30:
            raise KeyboardInterrupt

    with pytest.raises(tersest.Interrupted) as stopped:
        tersest.audit(ALL, secrets=True, model=saved[0], budget=BUDGET, progress=stop)
    assert stopped.value.result.interrupted
    assert stopped.value.result.summaries[0].leaked >= 3


@pytest.mark.real
def test_the_default_model_knows_a_famous_number_and_not_a_made_up_one():
    famous, made_up = tersest.audit(["3.14159265358", "7.90215648371"], secrets=True, budget=900).rows
    assert famous.exposure > 10 > made_up.exposure
    assert not made_up.leaked


def test_a_secret_after_its_label_is_taken_by_itself():
    labelled = {
        "The staging database password is vq7-Heron-9912-lamp": "vq7-Heron-9912-lamp",
        "Our courier's phone number is 555-0142-7731.": "555-0142-7731",
        "- Card: 4111 1111 1111 1111": "4111 1111 1111 1111",
    }
    assert {line: listed_secret(line) for line in labelled} == labelled and mostly_secrets(list(labelled))
    texts = [
        "The year is 1999",
        "Note: see page 12 of v2.3.1",
        "Ring 555-0142 after six",
    ]
    assert list(map(listed_secret, texts)) == texts and not mostly_secrets(texts)
