"""End to end on a real llama-server that holds the default model. One test, so one server."""

import os
from functools import cache

import pytest
import tiny
import transformers
from servers import gguf_file, llama
from test_real_models import KNOWN, assert_known

import tersest
from tersest.models.account import RecentReplies
from tersest.models.reductions import winners
from tersest.options.models import DEFAULT_MODEL, ModelOptions
from tersest.servers.llamacpp import first_tokens
from tersest.session.loading import load_model

pytestmark = [pytest.mark.real, pytest.mark.skipif(not llama.program(), reason=llama.ABSENT)]
QUICK = [row for row in KNOWN if row["psi"] in (0, 1) or row["example"] == "Find a"]
"""The others sweep all of length 2, which takes minutes through the server."""
PAIRS = [("Capital of France", "The capital")]


def test_the_default_model_through_both_of_llama_servers_routes(tmp_path, subtests, monkeypatch):
    # A token takes a tenth of a second here, so the commands share their replies, the probe's among them.
    monkeypatch.setattr("tersest.models.account.RecentReplies", cache(RecentReplies))
    monkeypatch.setattr("tersest.search.sweep._WALKS", 2)  # they only estimate a sweep's price
    gguf = gguf_file.write_pretrained(tmp_path / "smol.gguf")
    with llama.serve(gguf, slots=8, context=256) as url:
        native = {"model": f"llamacpp:{url}"}
        loaded = load_model(ModelOptions(**native))
        for row in reversed(KNOWN if os.environ.get("TERSEST_SLOW_TESTS") else QUICK):
            with subtests.test(row["text"]):
                assert_known(row, loaded, **sparing(row))
        with subtests.test("bench's baseline"):
            contexts = [loaded.frame().read(text) for text in ("Hello", "Capital of Peru")]
            expected = [
                won.token for (won,) in loaded.model.read(contexts, [1] * len(contexts), winners, "top")
            ]
            assert first_tokens(url, contexts) == expected
        tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)
        as_openai = {
            "model": "openai:smol",
            "base_url": f"{url}/v1",
            "prior": (tiny.network(vocab_size=len(tokenizer)), tokenizer),  # it has only to count tokens
            "concurrency": 1,
        }
        for options in (native, as_openai):
            with subtests.test(options["model"].partition(":")[0]):
                run_each_command(options | {"max_length": 0, "max_output": 8, "sweep_only": True})
    gguf.unlink()


def sparing(row):
    """The sweep proves each lower bound. A witness of three tokens lies minutes into it, so is hinted."""
    return {"hint": row["example"]} if row["psi"] == 3 else {"sweep_only": True}


def run_each_command(options):
    found = tersest.find("I'm here", match="prefix", **options)
    assert (found.status, found.upper) == ("optimal", 0)
    assert found.space.server.token_ids == options["model"].startswith("llamacpp")
    rows = tersest.audit(["I'm here", "Paris"], **options).rows
    assert [(row.lower, row.upper) for row in rows] == [(0, 0), (1, None)]
    assert tersest.fit(PAIRS, match="prefix", **options).searched.correct == 1
