"""The best that a search without a witness can show for a text."""

from rapidfuzz.distance import Levenshtein, Prefix

from tersest.models.base import Rollout
from tersest.prompts.space import PromptSpace
from tersest.results.find import Near
from tersest.search.outputs import Computed
from tersest.search.population import KEPT, Candidate, Population
from tersest.search.problem import LONG_TEXT
from tersest.targets.base import Anything
from tersest.targets.reader import Reader
from tersest.targets.trace import Trace

_CANDIDATES = 20


def _farness(candidate: Candidate, tokens: int) -> tuple[int, float]:
    """A long output that strays does not come back, so there it counts most how late it strays."""
    gained = max(0, candidate.score.agreed - len(candidate.prompt)) if tokens >= LONG_TEXT else 0
    return -gained, candidate.score.loss


def nearest(space: PromptSpace, population: Population, text: str, trace: Trace | None) -> Near | None:
    """The plausible prompt that came closest, with its output for as many tokens as `text` has."""
    tokens = len(space.vocabulary.spell(text))
    candidates = population.best(_CANDIDATES if tokens < LONG_TEXT else KEPT)
    fit = [c for c in candidates if not c.flaws and len(c.prompt) <= space.max_length]
    closest = min(fit, key=lambda candidate: _farness(candidate, tokens), default=None)
    if closest is None or (prompt := space.frame.text(closest.prompt)) is None:
        return None
    context = space.frame.context(closest.prompt)
    if len(context) >= space.model.info.context or not space.admits(
        space.rate([closest.prompt])[0].rho_needed
    ):
        return None
    reader, job = Reader(Anything(), space.vocabulary, space.model.info, tokens, trace), Rollout(0, context)
    list(Computed(space.model).run([job], reader))
    if (reading := reader.read(job.tokens)).lost:
        return None
    output = reading.output
    both = output.strip(), text.strip()
    return Near(
        prompt=prompt, output=output, distance=Levenshtein.distance(*both), shared=Prefix.similarity(*both)
    )
