"""The rows that the search will use, as many as the limits pay for, and how the original does on them."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import zip_longest

from tersest.tasks.pairs import Pair
from tersest.tasks.repeats import without_repeats
from tersest.tasks.shrinking.queries import QUERY, Case, plain_case, touched, written_cases
from tersest.tasks.shrinking.statements import Statement
from tersest.tasks.shrinking.trials import Trials
from tersest.tasks.shrinking.writer import Writer

_GRADING_SHARE, _WRITING_SHARE, _REFERENCE_SHARE = 0.06, 0.06, 0.2
"""Of what is left of the limits."""
_FEWEST_GRADED, _MOST_GRADED, _MOST_LOGGED = 20, 300, 2000
_ROWS_FOR_A_RULE, _OTHER_ROWS = 4, 6
_ON_THE_SUBJECT = 2
"""Words in common with a rule."""
_FIRST_BATCH, _ROWS_AT_ONCE = 12, 64


def add_graded(trials: Trials, statements: Sequence[Statement], every_row: bool) -> None:
    """The first rows, and any later ones that a rule would else go without."""
    task, original = trials.task, trials.original
    affordable = (
        _GRADING_SHARE * task.meter.outlook() / max(1, task.cost(original, 1) - task.cost(original, 0))
    )
    count = task.reach(max(_FEWEST_GRADED, min(affordable, _MOST_GRADED)))
    count = len(task.searched) if every_row else count
    cases = [
        Case(task.pairs[row], touched(task.pairs[row], statements), row)
        for row in task.searched[:_MOST_LOGGED]
    ]
    giving = ([case for case in cases if rule in case.about and rule.gives(case.pair)] for rule in statements)
    chosen = [Case(task.pairs[row], [], row) for row in range(len(cases), count)]
    chosen = list(
        dict.fromkeys([*cases[:count], *chosen, *(c for own in giving for c in own[:_ROWS_FOR_A_RULE])])
    )
    task.grade([original], [case.row for case in chosen if case.row is not None])
    trials.graded = chosen


def write_queries(
    trials: Trials, rules: Sequence[Statement], writer: Writer, known: Sequence[Pair], attempts: int
) -> list[Case]:
    """Under a tight limit, firm rules come first. Where no row has an answer, each rule gets some query."""
    like, room = trials.task.pairs[0], _WRITING_SHARE * trials.task.meter.outlook()
    asked = sorted(rules, key=lambda rule: not rule.is_firm) * attempts
    texts = [rule.text for rule in asked]
    count = bisect_right(range(1, len(asked) + 1), room, key=lambda count: writer.cost(QUERY, texts[:count]))
    cases = written_cases(asked[:count], writer, like, known)
    if not trials.graded:
        queries = {pair.query for pair in known}
        plain = (plain_case(rule, like) for rule in rules if all(rule not in case.about for case in cases))
        cases += (case for case in plain if case and case.pair.query not in queries)
    return cases


def add_free(
    trials: Trials, statements: Sequence[Statement], logged: Sequence[Pair], written: list[Case]
) -> None:
    """In turns for each rule, with some that touch on none, so that a tight limit leaves no rule out."""
    cases = [Case(pair, touched(pair, statements)) for pair in without_repeats(logged[:_MOST_LOGGED])]
    own = [_closest([case for case in (*cases, *written) if rule in case.about], rule) for rule in statements]
    others = [case for case in cases if not case.about][: 3 * _OTHER_ROWS]
    lanes = [others[lane::_OTHER_ROWS] for lane in range(_OTHER_ROWS)]
    waiting = _in_turns([*(each[:_ROWS_FOR_A_RULE] for each in own), *lanes])
    meter, size = trials.task.meter, _FIRST_BATCH
    until = meter.tokens + _REFERENCE_SHARE * meter.outlook()
    while waiting and size > 0:
        part, waiting, before = waiting[:size], waiting[size:], meter.tokens
        trials.write(trials.original, part)
        trials.free += (case for case in part if trials.reply(trials.original, case))
        size = int(min(_ROWS_AT_ONCE, (until - meter.tokens) * len(part) / max(1, meter.tokens - before)))


def _closest(cases: list[Case], rule: Statement) -> list[Case]:
    """A written query borrows the rule's words, so a real one that is on its subject goes before it."""
    return sorted(cases, key=lambda case: (-min(rule.closeness(case.pair), _ON_THE_SUBJECT), case.written))


def _in_turns(lists: Sequence[Sequence[Case]]) -> list[Case]:
    return list(dict.fromkeys(case for turn in zip_longest(*lists) for case in turn if case))
