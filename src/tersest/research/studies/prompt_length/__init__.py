"""Short, linear and long prompts on problems with checkable steps, with two controls."""

from tersest.errors import InputError
from tersest.research.studies.kit.lab import Findings, Lab, Row, Study
from tersest.research.studies.kit.material import shuffled
from tersest.research.studies.kit.models import require_chat
from tersest.research.studies.prompt_length.figures import error_figures, pass_figures, passing
from tersest.research.studies.prompt_length.problems import (
    LEVELS,
    SAMPLES,
    AttemptGrader,
    WorkedProblem,
    digest,
    generated,
    prompts,
    read_problems,
)

_EXAMPLES = 3
_PILOT_PROBLEMS = 8
_WANTED_RATE = 0.25
_LEAST_RATE, _MOST_RATE = 0.1, 0.9


def conduct(lab: Lab) -> Findings:
    require_chat(lab.subject)
    examples, problems, source = _generated(lab) if lab.options.data is None else _from_file(lab)
    grader = AttemptGrader(lab, examples)
    hinted = prompts(problems, lab.subject.vocabulary, lab.random("hints"))
    rows = []
    for number, (problem, before) in enumerate(zip(problems, hinted, strict=True), 1):
        key = {"problem": number, "query": problem.query, "hint": problem.hint}
        rows.append(lab.step("attempts", key, grader.attempts, problem, before))
    rate = sum(passing(row, "none", 1) for row in rows) / len(rows)
    if not _LEAST_RATE <= rate <= _MOST_RATE:
        lab.notices.append(
            f"The model solves {rate:.0%} unprompted. Outside 10-90%, a prompt has little room to show."
        )
    (rates, rate_plots), (errors, error_plots) = pass_figures(rows), error_figures(rows)
    return Findings(
        rates + errors,
        rate_plots + error_plots,
        method=[
            f"{source} {_EXAMPLES} worked examples show the form of an answer in every condition.",
            "Short is one fixed sentence, linear is the problem's own hint, and long is every hint, "
            "shuffled. The controls are another problem's hint (swapped), and the right one padded to "
            "long's length.",
            f"Each gets {SAMPLES} samples at temperature 1, with the same seeds, and a cap a little above "
            "the worked solution's length. The last number is graded, and an output that is cut off fails. "
            "Intervals resample problems.",
        ],
        limits=[
            "A prompt that makes the model wordier loses to the cap, so read pass@1 beside the share cut "
            "off.",
            "A last number can be right by luck, so the share that is right in every step is given too.",
            "A linear hint differs by problem, where the theory has one prompt for all.",
            "Short also 'fixes' a failure by changing the luck of the sample, so compare its pass@1 with "
            "none's.",
        ],
    )


def _generated(lab: Lab) -> tuple[list[WorkedProblem], list[WorkedProblem], str]:
    def drawn(steps: int) -> list[WorkedProblem]:
        return generated(lab.random("pilot", steps), steps, _EXAMPLES + _PILOT_PROBLEMS)

    def pilot(steps: int) -> Row:
        grader = AttemptGrader(lab, drawn(steps)[:_EXAMPLES])
        rows = [grader.attempts(problem, {"none": ""}) for problem in drawn(steps)[_EXAMPLES:]]
        return {"pass@1": sum(passing(row, "none", 1) for row in rows) / len(rows)}

    chosen = LEVELS[0]
    for steps in LEVELS:
        if lab.step("pilot", {"steps": steps}, pilot, steps)["pass@1"] < _WANTED_RATE:
            break
        chosen = steps
    source = (
        f"Each problem is a story of {chosen} small gains and losses, and its hint names the operations. A "
        f"pilot on other problems lengthens the stories from {LEVELS[0]} steps, for as long as the model "
        f"gets {_WANTED_RATE:.0%} right."
    )
    problems = generated(lab.random("problems"), chosen, lab.size, drawn(chosen))
    return drawn(chosen)[:_EXAMPLES], problems, source


def _read(lab: Lab) -> None:
    lab.material = None if lab.options.data is None else read_problems(lab.options.data)
    if lab.material is not None and len(lab.material) < _EXAMPLES + 2:
        raise InputError(
            f"This study needs at least {_EXAMPLES + 2} problems, and the file has {len(lab.material)}."
        )
    lab.hold("problems", digest(lab.material))


def _from_file(lab: Lab) -> tuple[list[WorkedProblem], list[WorkedProblem], str]:
    drawn = shuffled(lab.random("problems"), lab.material)
    lab.size = min(lab.size, len(drawn) - _EXAMPLES)
    source = (
        "The problems are drawn from the file. A step is the result of a <<sum=result>> in the solution, and "
        "counts as missing if the output does not reach it in order, even by another right way. Without a "
        "hint column, a hint names those sums' operations."
    )
    return drawn[:_EXAMPLES], drawn[_EXAMPLES:][: lab.size], source


STUDY = Study(
    "What do a short, a linear and a long prompt do for problems with worked solutions?",
    conduct,
    most=500,
    model="HuggingFaceTB/SmolLM2-360M-Instruct",
    reads=_read,
    takes_servers=True,
)
