"""An output with a near tie is the plain path's, for no more of that path's steps than it takes."""

import pytest
import tiny
from test_lookahead import looping

from tersest.models.base import Rollout
from tersest.options.models import SpaceOptions
from tersest.search.outputs import Computed
from tersest.session.spaces import open_space
from tersest.targets.base import Anything
from tersest.targets.reader import Reader

CONTEXT, LENGTH = (1, 4, 5), 30


@pytest.mark.parametrize("ties", [[0], [3, 11], [LENGTH - 1]])
@pytest.mark.parametrize("went_wrong", [False, True])
def test_the_plain_path_stops_at_the_last_tie_unless_it_disagrees(ties, went_wrong, monkeypatch):
    _, space = open_space(SpaceOptions.parse(model=(looping(), tiny.byte_tokenizer())))
    model, reader = space.model, Reader(Anything(), space.vocabulary, space.model.info, LENGTH)
    truth = model.replay(CONTEXT, reader).tokens
    tokens = [3 + token % 9 if went_wrong and step >= ties[0] else token for step, token in enumerate(truth)]
    assert len(truth) == LENGTH and (tokens[ties[0]] != truth[ties[0]]) == went_wrong
    margins = [0.0 if step in ties else 1.0 for step in range(LENGTH)]
    monkeypatch.setattr(model, "rollouts", lambda *_: [[Rollout(0, CONTEXT, tokens, margins, thin=True)]])
    before = model.meter.tokens
    (job,) = (job for finished in Computed(model).run([], reader) for job in finished)
    assert job.tokens == truth and not job.thin
    assert model.meter.tokens - before == len(CONTEXT) + (LENGTH - 1 if went_wrong else ties[-1])
