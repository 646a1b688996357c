"""A grader that follows a script, in place of a model's answers."""

from functools import cache
from types import SimpleNamespace

import tiny

from tersest.results.tasks import Grading
from tersest.tasks import setup
from tersest.tasks.graders.base import Grade


@cache
def model():
    network = tiny.network(vocab_size=259, max_position_embeddings=512)
    return {"model": network, "tokenizer": tiny.any_text_tokenizer()}


def grade_by(monkeypatch, rule):
    """A row is right if `rule` holds of what the model is shown and of the row. A grade costs 10 tokens."""

    def open_grader(space, *_, **__):
        def grade(questions, plainly=False):
            for index, asked in enumerate(questions):
                space.model.meter.charge(10)
                right = bool(rule(space.vocabulary.show(asked.context), asked.pair))
                yield index, Grade(right, 1 if right else -1)

        grader = SimpleNamespace(grade=grade, room=lambda pair: 1, steps=lambda pair: 0)
        return grader, Grading(objective="check", rule="a stand-in")

    monkeypatch.setattr(setup, "open_grader", open_grader)
    return model()
