"""A stored comparison, and the replies that runs of `shrink` and `certify` stored, are still read."""

import json
from contextlib import closing
from pathlib import Path

import scripted
from test_formats import restored

import tersest
from tersest.storage.grades import GradeStore
from tersest.storage.run import stored_result

ROWS = [{"query": query} for query in "abcd"]


def test_a_stored_comparison_opens_whole_and_verifies():
    stored = json.loads((Path(__file__).parent / "data/against-3.json").read_text())
    result = tersest.CertifyResult.model_validate(stored)
    assert json.loads(result.to_json())["against"] == stored["against"]
    assert sorted(row.query for row in result.against.rows) == list("abcd")
    assert tersest.verify(stored, **scripted.model()).passed


def shrunk(folder):
    return tersest.shrink("ab. cd.", data=ROWS, max_output=3, role="user", run=folder, **scripted.model())


def test_stored_replies_have_the_keys_that_a_run_looks_for_and_are_no_grades(tmp_path):
    restored("grades-3.sql", tmp_path / "grades.sqlite")
    shrunk(tmp_path / "new")
    with closing(GradeStore(tmp_path)) as old, closing(GradeStore(tmp_path / "new")) as new:
        shared = {key for key, kept in old.replies().items() if isinstance(kept, list)} & new.replies().keys()
        assert len(shared) >= 2 and all(old.replies()[key] == new.replies()[key] for key in shared)
        assert shared.isdisjoint(prompt for prompt, _, _ in old.grades())


def certified(folder):
    return tersest.certify("ab.", against="ab. cd.", data=ROWS, max_output=3, run=folder, **scripted.model())


def test_a_stored_run_of_certify_reports_and_goes_on_with_no_new_reply(tmp_path):
    restored("run-3-certify.sql", tmp_path / "run.sqlite")
    restored("grades-3-certify.sql", tmp_path / "grades.sqlite")
    stored = stored_result(tmp_path)
    assert sorted(row.query for row in stored.against.rows) == list("abcd")
    assert Path(tersest.report(tmp_path).page).is_file()
    resumed = certified(tmp_path)
    assert (resumed.against, resumed.spent.model_tokens) == (stored.against, stored.spent.model_tokens)
