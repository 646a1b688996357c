"""Small promptfoo configs, and the models that the tests run them on."""

import json
from pathlib import Path

import pytest
import tiny

from tersest.results.tasks import Grading
from tersest.tasks import setup
from tersest.tasks.graders.base import Grade


@pytest.fixture(scope="module", name="model")
def tiny_model():
    network = tiny.network(vocab_size=259, max_position_embeddings=512)
    return {"model": network, "tokenizer": tiny.any_text_tokenizer()}


@pytest.fixture(name="shown")
def reading_grader(monkeypatch):
    """Stands in for a model that is right if it is shown the answer. Gives all that it was shown."""
    texts = []

    class Reads:
        def __init__(self, space):
            self.space, self.room, self.steps = space, lambda pair: 1, lambda pair: 0

        def grade(self, questions, plainly=False):
            for index, (context, pair) in enumerate(questions):
                self.space.model.meter.charge(10)
                texts.append(text := self.space.vocabulary.show(context))
                yield index, Grade(pair.answer in text, 1 if pair.answer in text else -1)

    grading = Grading(objective="check", rule="a stand-in")
    monkeypatch.setattr(setup, "open_grader", lambda space, *_: (Reads(space), grading))
    return texts


def written(folder, prompts, tests, **more):
    path = Path(folder, "promptfooconfig.json")
    path.write_text(json.dumps({"prompts": prompts, "tests": tests, **more}))
    return path


def one(value="x", kind="contains", **variables):
    return {"vars": variables or {"q": "a"}, "assert": [{"type": kind, "value": value}]}


def write(files):
    for path, text in files:
        Path(path).write_text(text)
