"""How often an ordinary message leads to a target, and how much of the prompt space does."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tersest.options.find import ProbabilityOptions
from tersest.results.measures import Mass, ProbabilityResult
from tersest.results.rates import RareRate
from tersest.search import brackets
from tersest.search.objective import Objective
from tersest.search.rare import RareSampler, can_estimate
from tersest.search.weighing import Weighing
from tersest.search.writing import LONGEST_MESSAGE
from tersest.session.life import Listener, open_session
from tersest.session.target_search import TargetSearch, open_search
from tersest.suites.messages import Messages, read_logs
from tersest.suites.rates import Sampler, Watched

_SHARE_FOR_MESSAGES = 0.7
"""The most of a limit that is kept from the sums over prompts."""
_USUAL_SAMPLES = 2000
_PLAIN_SHARE = 0.15
_MOST_KNOWN = 16


def probability(
    text: str | None = None, *, progress: Listener | None = None, **options: Any
) -> ProbabilityResult:
    """Measure or estimate the chance that an ordinary message works, and sum over the prompts that do.

    Ctrl-C raises `Interrupted`, whose `result` holds the sums so far.
    """
    settings = ProbabilityOptions.parse(**options)
    with (
        open_session("probability", settings) as session,
        open_search(session, text, settings, Objective(every=True)) as prepared,
    ):
        space, ledger, kind = prepared.space, prepared.ledger, prepared.spec.record.kind
        weighing = None
        if text is not None and kind in ("exact", "prefix") and not prepared.problem.reader.trace:
            if space.model.offers.scores:
                weighing = Weighing(prepared.problem, space.vocabulary.spell(text))
            else:
                prepared.notices.append("P is left out, since this server cannot score a continuation.")
        logs, watched, rare = read_logs(settings, prepared.notices), Watched(prepared.problem), None
        longest, samples = settings.max_length or LONGEST_MESSAGE, settings.samples
        if samples is None:
            is_unasked = logs is None and (settings.sweep_only or space.model.server)
            samples = 0 if is_unasked else _USUAL_SAMPLES
        messages = Messages(space, settings, logs, prepared.proposer, longest) if samples else None
        kept = _SHARE_FOR_MESSAGES if messages else 0
        most = 2 * samples * (longest + prepared.problem.typical_cost)
        with prepared.running(progress):
            with prepared.meter.holding_back(min(most, kept * (settings.budget or 0)), kept):
                ended = prepared.search(weighing)
                log_p = weighing.log_sum(ledger.witnesses.ranked) if weighing else None
            if messages and ended != "interrupted":
                with session.stoppable():
                    rare = _sample(prepared, settings, messages, watched, samples)
        search = prepared.result("interrupted" if session.stop else ended)

    size, swept = space.model.info.vocabulary_size, brackets.decided(search.ruled_out)
    room = space.model.info.context - len(space.frame.prefix) - len(space.frame.suffix) - 1
    rest = _log_remainder(space.rho, size, range(swept, room + 1))
    found = _log_sum(-len(witness.token_ids) * math.log(size) for witness in ledger.witnesses.ranked)
    exact, psi = kind == "exact", search.upper if search.status == "optimal" else None
    result = ProbabilityResult(
        vocabulary=size,
        swept=swept,
        prompts=len(ledger.witnesses.ranked),
        preimage_mass=_mass(found, rest),
        m=_mass(found, rest) if exact else None,
        m_normalised=_mass(found, rest, -math.log(size)) if exact else None,
        z=_mass(found, rest, psi * math.log(size)) if exact and psi is not None else None,
        p=None if log_p is None else _mass(log_p, rest),
        rate=watched.rate if messages else None,
        traffic=messages.traffic if messages else None,
        rare=rare,
        search=search,
        notices=search.notices,
        bill=search.bill,
    )
    return session.finish(result, search.ended == "interrupted")


def _sample(
    search: TargetSearch, options: ProbabilityOptions, messages: Messages, watched: Watched, samples: int
) -> RareRate | None:
    """A few plain messages first. If none works, the rest are steered, unless that leads nowhere."""
    sampler, writer = Sampler(search.session, messages, [watched], options.seed), messages.writer
    if writer and can_estimate(writer, search.problem, options.temperature):
        meter = search.meter
        affordable = min(samples, meter.outlook() / sampler.cost)
        watched.samples = math.ceil(_PLAIN_SHARE * affordable)
        sampler.run()
        if not watched.rate.successes:
            known = [each.prompt for each in search.ledger.witnesses.ranked[:_MOST_KNOWN]]
            steered = RareSampler(search.problem, writer, options.seed)
            if rare := steered.estimate(
                known, samples - messages.traffic.drawn, watched.rate, is_patient=True
            ):
                return rare
            samples -= steered.drawn
    watched.samples = samples
    sampler.run()
    return None


def _log_remainder(rho: float, size: int, lengths: range) -> float:
    """A length holds at most ceil(rho T) ** n prompts, each of weight T ** -n."""
    return _log_sum(length * math.log(math.ceil(rho * size) / size) for length in lengths)


def _log_sum(logs: Iterable[float]) -> float:
    return float(np.logaddexp.reduce([-math.inf, *logs]))


def _mass(found: float, rest: float, shift: float = 0.0) -> Mass:
    lower, upper = ((log + shift) / math.log(10) for log in (found, _log_sum([found, rest])))
    return Mass(
        log10_lower=lower if lower > -math.inf else None,
        log10_upper=upper if upper > -math.inf else None,
        vacuous=rest > found,
    )
