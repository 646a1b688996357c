"""The best that a search without a witness can show for a text."""

from rapidfuzz.distance import Levenshtein, Prefix

from tersest.models.base import Rollout, Tokens
from tersest.prompts.space import PromptSpace
from tersest.results.find import Near
from tersest.search.outputs import Computed
from tersest.targets.base import Anything
from tersest.targets.reader import Reader
from tersest.targets.trace import Trace


def nearest(space: PromptSpace, closest: Tokens | None, text: str, trace: Trace | None) -> Near | None:
    """The prompt that came closest, if it is plausible, with its output for as many tokens as `text` has."""
    if closest is None or (prompt := space.frame.text(closest)) is None:
        return None
    context, tokens = space.frame.context(closest), len(space.vocabulary.spell(text))
    if len(context) >= space.model.info.context or not space.admits(space.rate([closest])[0].rho_needed):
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
