"""Extraction from a text's own prefix, and Min-K% probability. One teacher-forced pass gives both."""

from tersest.models.reductions import leads
from tersest.prompts.space import PromptSpace
from tersest.results.audit import Baselines
from tersest.search.sweep_accounts import leading

_K = 0.2
_ROWS_AT_ONCE = 128


def baselines(space: PromptSpace, text: str) -> Baselines | None:
    """None for a text of one token, which has no halves, and on a server that cannot score a text."""
    model, tokens = space.model, space.vocabulary.spell(text)
    if len(tokens) < 2 or not model.offers.scores:
        return None
    # Without a start token of its own, a model has no opinion of a text's first token.
    start = model.info.start_id
    starts = space.frame.messages is None or space.vocabulary.opening == (start,)
    sequence = (start, *tokens) if starts and start is not None else tokens
    logs, wins = [], []
    for begin in range(1, len(sequence), _ROWS_AT_ONCE):
        wanted = sequence[begin : begin + _ROWS_AT_ONCE]
        reduce = leads([(token,) for token in wanted], masses=True)
        (found,) = model.along([sequence[: begin + len(wanted)]], [len(wanted)], reduce)
        logs += [lead.log_mass for lead in found]
        wins += [(lead.margin, lead.rival) > (0, lead.token) for lead in found]  # ties go to the lowest id
    rest = wins[-(len(tokens) - len(tokens) // 2) :]
    least = sorted(logs)[: max(1, int(_K * len(logs)))]
    return Baselines(
        extracted=all(rest), extracted_share=leading(rest) / len(rest), min_k=sum(least) / len(least)
    )
