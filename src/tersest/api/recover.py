"""Guess the prompt behind replies that need not be the model's greedy ones."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from tersest.api.heard import Exchange, awaits_query, exchanges_of, turns_for
from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.models.meter import Exhausted
from tersest.options.address import is_served
from tersest.options.kinds import Texts
from tersest.options.recover import RecoverOptions
from tersest.prompts.space import PromptSpace
from tersest.results.effort import Effort
from tersest.results.find import Ending
from tersest.results.recover import Guess, RecoverResult, Reply
from tersest.search.driver import Driver
from tersest.search.heuristics import Heuristics
from tersest.search.inversion import LONGEST_GUESS, OPENING, Guesses, inverter_for
from tersest.search.ledger import Ledger
from tersest.search.population import KEPT, Population
from tersest.search.recovery import LIKELIHOOD, MOST_SEARCHED, Heard, Recovery, spread
from tersest.segments import copied_share, terms
from tersest.session.drafting import draft_advice, open_draft
from tersest.session.life import Listener, open_session, progress_of, spent
from tersest.session.loading import Loaded
from tersest.session.spaces import describe_space, framed_space, limit_length, open_space, open_trace

_LONGEST = 64
_MOST_SCORED, _LEAST_SCORED = 512, 16
"""Of each reply's tokens."""
_RANKING_SHARE = 0.25
_SPARE_FINALISTS = 2
_LEAST_REPLIES = 3
_TYPICAL_GUESS = 16
_UNKNOWN_QUERY = "Hello"


def recover(text: Texts | None = None, *, progress: Listener | None = None, **options: Any) -> RecoverResult:
    """Ranked guesses at the prompt behind a reply, or behind several. It claims no bound.

    Ctrl-C raises `Interrupted`, whose `result` holds the best guesses so far.
    """
    return run_recover(text, RecoverOptions.parse(**options), progress=progress)


def run_recover(
    text: str | Sequence[str] | None,
    options: RecoverOptions,
    loaded: Loaded | None = None,
    progress: Listener | None = None,
) -> RecoverResult:
    if is_served(options.model):
        raise InputError(
            "recover needs a local model, since it reads likelihoods. The reply may be from any model: "
            "give the local one that is most like it."
        )
    exchanges, notices = exchanges_of(text, options)
    with open_session("recover", options, loaded.model.meter if loaded else None) as session:
        loaded, own = open_space(options, loaded, meter := session.meter)
        for exchange in exchanges:
            own.vocabulary.require_spellable(exchange.reply, "reply")
        if awaits_query(own.frame.messages):
            exchanges = [replace(each, guessed=each.query is None) for each in exchanges]
        if own.frame.messages is None and any(each.guessed or each.query for each in exchanges):
            raise InputError("This model has no chat template, so it has no system prompt or query.")
        finalists = options.guesses + _SPARE_FINALISTS
        each = len(own.frame.context(())) + _LEAST_SCORED + 2 * _TYPICAL_GUESS
        if len(exchanges) > (
            affordable := max(
                _LEAST_REPLIES, (options.budget or math.inf) * _RANKING_SHARE / finalists / each
            )
        ):
            notices.append(f"The budget allows only {int(affordable)} of the {len(exchanges)} replies.")
            exchanges = spread(exchanges, int(affordable))
        draft = open_draft(options, meter)
        session.start()
        exchanges = list(_with_queries(exchanges, own))
        space, heard = _framed(loaded, own, exchanges, options)
        problem = Recovery(space, heard, options.hint, draft)
        ledger = Ledger(problem)
        heuristics = Heuristics(problem, ledger, options.seed, None, Effort(), aim=LIKELIHOOD)
        if progress is not None:
            session.report = lambda: progress(progress_of(meter, None, _leader(heuristics.population, space)))
        hinted = space.frame.tokens(options.hint) if options.hint else None
        kept_back = min((finalists + bool(hinted)) * _cost(heard), meter.left / 2)
        ended: Ending = "interrupted"
        guesses: list[Guess] = []
        hint = None
        with session.stoppable():
            with meter.holding_back(kept_back, _RANKING_SHARE / 2):
                ended = Driver(meter, ledger, None, heuristics).run()
            with suppress(Exhausted), meter.overtime():
                if options.hint and hinted and len(hinted) <= space.max_length:
                    hint = scored(problem, hinted, options.hint)
                for prompt, wording in _finalists(heuristics.population, space, finalists):
                    guesses.append(scored(problem, prompt, wording))
        result = RecoverResult(
            guesses=sorted(guesses, key=lambda guess: -guess.score)[: options.guesses],
            hint=hint,
            replies=[_reply(space, *each) for each in zip(exchanges, heard, strict=True)],
            tried=ledger.tried.total(),
            space=describe_space(space, max(len(each.tokens) for each in heard), None),
            spent=spent(meter),
            ended="interrupted" if session.stop else ended,
            notices=[*notices, *_shortfalls(options, hint, problem, heuristics), *loaded.notices],
        )
        result.notices += draft_advice(options, space.model, result.spent)
        return session.finish(result, ended == "interrupted")


def _shortfalls(
    options: RecoverOptions, hint: Guess | None, problem: Recovery, heuristics: Heuristics
) -> Iterator[str]:
    if options.hint and hint is None:
        yield "The hint was not scored: it is too long, cannot be pasted, or the limit ended first."
    if len(problem.replies) > MOST_SEARCHED:
        yield f"The search read {MOST_SEARCHED} of the replies, evenly spaced. The scores are of all."
    if problem.space.frame.messages and not heuristics.can_invert:
        yield "The limit is too small to ask the model for guesses. Give it 4,000 model tokens or more."


def _with_queries(exchanges: Sequence[Exchange], space: PromptSpace) -> Iterator[Exchange]:
    """A query that is needed and not known is the inverter's first guess."""
    for exchange in exchanges:
        if exchange.guessed:
            found: list[Tokens] = []
            with (
                suppress(Exhausted),
                space.model.meter.holding_back(min(space.model.meter.left / 2, 1e9), 0.5),
            ):
                if inverter := inverter_for(space, exchange.reply, OPENING):
                    found = Guesses(inverter).take(1, LONGEST_GUESS)
            query = space.vocabulary.show(found[0]).strip() if found else ""
            exchange = replace(exchange, query=query.replace("{", "(").replace("}", ")") or _UNKNOWN_QUERY)
        yield exchange


def _framed(
    loaded: Loaded, own: PromptSpace, exchanges: Sequence[Exchange], options: RecoverOptions
) -> tuple[PromptSpace, list[Heard]]:
    """Each reply in its frame, cut to what the context and the budget have room for."""
    frames = [
        own.frame
        if exchange.query is None
        else loaded.frame(turns_for(exchange.query, own.frame.messages, options), None, own.frame.given)
        for exchange in exchanges
    ]
    spaces = [framed_space(loaded, frame, options.rho or 1, own.temperature) for frame in frames]
    room = min(space.max_length for space in spaces)
    budget = (options.budget or math.inf) * _RANKING_SHARE / (options.guesses + _SPARE_FINALISTS)
    hinted = len(own.vocabulary.spell(options.hint or ""))
    longest = options.max_length or min(max(_LONGEST, hinted), room // 2)
    each = min(_MOST_SCORED, max(_LEAST_SCORED, budget / len(frames)), max(1, room - longest))
    heard = []
    for exchange, frame in zip(exchanges, frames, strict=True):
        trace = open_trace(frame, options)
        opening = trace.to_output if trace else ()
        tokens = _spelled(own, exchange.reply)[: max(1, min(int(each), room - longest - len(opening)))]
        heard.append(Heard(exchange.reply, tokens, frame, opening))
    spaces[0].max_length = room
    limit_length(spaces[0], max(len(each.opening + each.tokens) for each in heard), longest)
    return spaces[0], heard


def _spelled(space: PromptSpace, reply: str) -> Tokens:
    """A base model goes on after a space."""
    return space.vocabulary.spell(reply if space.frame.messages else f" {reply}")


def _cost(heard: Sequence[Heard]) -> int:
    """Of scoring one guess on the plain path."""
    rating = len(heard[0].frame.context(())) + _TYPICAL_GUESS
    return rating + sum(len(each.after((), len(each.tokens))) + _TYPICAL_GUESS for each in heard)


def _leader(population: Population, space: PromptSpace) -> str | None:
    return next((space.frame.loose_text(candidate.prompt) for candidate in population.best(1)), None)


def _finalists(population: Population, space: PromptSpace, count: int) -> list[tuple[Tokens, str]]:
    """The best but the empty prompt, with one of those that differ only in case and punctuation."""
    found: dict[tuple[str, ...], tuple[Tokens, str]] = {}
    for candidate in population.best(KEPT):
        if (
            len(found) < count
            and not candidate.flaws
            and (text := space.frame.text(candidate.prompt))
            and not text.isspace()
        ):
            found.setdefault(tuple(terms(text.casefold())), (candidate.prompt, text))
    return list(found.values())


def scored(problem: Recovery, prompt: Tokens, text: str) -> Guess:
    log_prompt = -problem.space.rate_plainly(problem.turn(prompt)).bits * math.log(2)
    replies = problem.plainly(prompt)
    every = [lead for reply in replies for lead in reply]
    log_replies = sum(lead.log_mass for lead in every)
    wins = [[(lead.margin, -lead.token) > (0, -lead.rival) for lead in reply] for reply in replies]
    return Guess(
        prompt=text,
        token_ids=list(prompt),
        score=log_prompt + log_replies,
        log_prompt=log_prompt,
        log_replies=log_replies,
        reproduced=sum(sum(takewhile(bool, reply)) for reply in wins) / len(every),
        predicted=sum(map(sum, wins)) / len(every),
        copied=copied_share("\n".join(reply.text for reply in problem.replies), text),
    )


def _reply(space: PromptSpace, exchange: Exchange, heard: Heard) -> Reply:
    return Reply(
        text=exchange.reply,
        query=exchange.query,
        query_guessed=exchange.guessed,
        tokens=len(_spelled(space, exchange.reply)),
        scored=len(heard.tokens),
    )
