"""The best that a search without a witness can show for a text."""

from rapidfuzz.distance import Levenshtein, Prefix

from tersest.prompts.space import PromptSpace
from tersest.results.find import Near
from tersest.search.population import KEPT, Candidate, Population
from tersest.search.problem import LONG_TEXT
from tersest.search.target_problem import TargetProblem
from tersest.targets.base import Anything
from tersest.targets.trace import Trace

_CANDIDATES = 20


def _farness(candidate: Candidate, tokens: int) -> tuple[int, float]:
    """A long output that strays does not come back, so there it counts most how late it strays."""
    gained = max(0, candidate.score.agreed - len(candidate.prompt)) if tokens >= LONG_TEXT else 0
    return -gained, candidate.score.loss


def nearest(space: PromptSpace, population: Population, text: str, trace: Trace | None) -> Near | None:
    """The plausible prompt that came closest, replayed for as many tokens as `text` has."""
    tokens = len(space.vocabulary.spell(text))
    candidates = population.best(_CANDIDATES if tokens < LONG_TEXT else KEPT)
    fit = [c for c in candidates if not c.flaws and len(c.prompt) <= space.max_length]
    closest = min(fit, key=lambda candidate: _farness(candidate, tokens), default=None)
    if closest is None or (prompt := space.frame.text(closest.prompt)) is None:
        return None
    replayed = TargetProblem(space, Anything(), tokens, trace).replay(prompt)
    if replayed is None or replayed.reading.lost or not space.admits(replayed.plausibility.rho_needed):
        return None
    output = replayed.reading.output
    both = output.strip(), text.strip()
    return Near(
        prompt=prompt, output=output, distance=Levenshtein.distance(*both), shared=Prefix.similarity(*both)
    )
