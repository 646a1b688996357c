"""Why a prompt is not recommended, and why `-o` wrote nothing, in words."""

import os
from collections.abc import Iterator

from tersest.files import FilePath, is_stream
from tersest.page.wording.against import in_points
from tersest.page.wording.baselines import name_of
from tersest.page.words import percent, plural
from tersest.results.tasks import Change, Objection, PairedCounts, Recommendation

_WEAKNESSES = {"constant", "worse", "worse_on_held_out", "not_shown", "none_right"}


def withheld(result: Recommendation, path: FilePath) -> str | None:
    """A notice that the prompt is not written to `path`, or None if it may be.

    A file is replaced only by a finished prompt that has text, and no fault but a lack of rows to show its
    worth. Where there is no file to lose, a weak prompt is written too, but not one that fails a requirement
    or does worse than the user's.
    """
    if result.ended == "interrupted":
        cause = "the search was interrupted"
    elif (is_stream(path) or not os.path.exists(path)) and _is_only_weak(result):
        return None
    elif result.recommended is False and result.verdict()[1] != ["not_shown"]:
        cause = f"the result is not recommended. {why_not_recommended(result)}".rstrip(".")
    elif result.recommended is None:
        cause = "the limit ended before the prompt was compared with each baseline"
    elif not (result.prompt or "").strip():
        cause = "the best prompt found is the empty one"
    else:
        return None
    return f"Nothing was written to {path}, since {cause}."


def _is_only_weak(result: Recommendation) -> bool:
    behind = any(result.fell_behind(rival) for rival in result.rivals if rival.name == "original")
    return _WEAKNESSES.issuperset(result.verdict()[1]) and not (behind or result.lost_to_the_original)


def why_not_recommended(result: Recommendation) -> str:
    if result.prompt is None:
        return "No prompt was shown to pass --must-pass."
    reasons = [reason for objection in result.verdict()[1] for reason in _reasons(result, objection)]
    return f"The best prompt {', and '.join(reasons)}." if reasons else ""


def _reasons(result: Recommendation, objection: Objection) -> Iterator[str]:
    match objection:
        case "must_pass":
            yield "was not shown to pass --must-pass"
        case "max_length":
            yield f"has {plural(result.tokens or 0, 'token')}, which is past --max-length {result.max_length}"
        case "rho":
            yield f"fails the nucleus test at --rho {result.space.rho:g}"
        case "goal":
            yield "was not shown to reach --goal"
        case "placeholders":
            yield f"has no place for your prompt's {', '.join(result.lacks or ()):.200}"
        case "none_right":
            yield "got none of its searched rows right"
        case "constant":
            yield "gives nearly every row the same answer"
        case "worse":
            for rival in result.rivals:
                if rival.searched and rival.searched.is_worse:
                    yield f"did worse than {name_of(rival)} on the searched rows ({_both(rival.searched)})"
        case "worse_on_held_out":
            if result.against and result.against.verdict == "worse":
                yield f"lost {result.against.lost:,} of {plural(len(result.against.rows), 'held-out row')}"
                return
            for rival in result.rivals:
                if rival.held_out and result.fell_behind(rival):
                    worst = min(rival.held_out.readings, key=lambda reading: reading.high)
                    rows = "held-out rows" if worst is rival.held_out else "distinct held-out rows"
                    worse = "clearly worse" if rival.held_out.is_clearly_worse else "worse"
                    yield f"did {worse} than {name_of(rival)} on the {rows} ({_both(worst)})"
        case "hopeless":
            yield "is your own, which fails nearly every row"
        case "not_shown":
            rows = plural(
                len(result.against.rows) if result.against else result.data.held_out, "held-out row"
            )
            if result.against or result.data.held_out:
                yield f"may be no worse, but {rows} cannot show it to within {in_points(result.margin or 0)}"
            else:
                yield "may be no worse, but no rows are held out to show it"


def _both(change: PairedCounts) -> str:
    if isinstance(change, Change) and change.loss_before is not None and change.loss_after is not None:
        return f"mean loss {change.loss_after:.3f} against {change.loss_before:.3f}"
    return f"{percent(change.after)} against {percent(change.before)}"
