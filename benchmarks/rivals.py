"""GEPA and CAPO on one of Tersest's tasks, on equal terms with `fit`.

All have the same engine, grading rule, proposer and meter, so a shared prefix costs each of them only once.
`fit` sees nothing but rows, so the rivals start from instructions that the proposer writes from rows, and
from a rule that asks for the bare answer. CAPO is its authors' own, from `pip install promptolution`.
"""

import random

import numpy as np

from tersest.models.base import Rollout
from tersest.targets.base import Anything
from tersest.targets.reader import Reader

VALIDATION_ROWS = 32
PROPOSAL_TOKENS = 128
SLACK_AFTER_ANSWER = 12
POPULATION, BLOCK = 4, 8
BARE = "Reply with only the answer."


def written(model, vocabulary, contexts, longest):
    jobs, reader = (
        [Rollout(None, each) for each in contexts],
        Reader(Anything(), vocabulary, model.info, longest),
    )
    list(model.rollouts(jobs, reader, "ranking"))  # no claim rests on these, so no tie is replayed
    return [reader.read(job.tokens).output for job in jobs]


def proposed(proposer, requests, longest=PROPOSAL_TOKENS):
    return written(proposer.model, proposer.frame.vocabulary, map(proposer.asking, requests), longest)


def replies(task, prompts, pairs):
    longest = max(map(task.grader.room, pairs)) + SLACK_AFTER_ANSWER
    return written(task.space.model, task.space.vocabulary, map(task.context, prompts, pairs), longest)


def first_instructions(task, proposer, count):
    samples = (task.pairs[4 * number : 4 * number + 4] for number in range(count))
    requests = [
        "".join(f"Input: {pair.query}\nOutput: {pair.answer}\n" for pair in sample)
        + "\nWrite the instruction that gives these outputs, in one sentence, and nothing else."
        for sample in samples
    ]
    return [f"{text.strip().splitlines()[0]} {BARE}" for text in proposed(proposer, requests, 32)]


class GepaAdapter:
    propose_new_texts = None

    def __init__(self, task):
        self.task = task

    def evaluate(self, batch, candidate, capture_traces=False):
        from gepa.core.adapter import EvaluationBatch

        task, prompt = self.task, candidate["prompt"]
        task.grade([prompt], batch)
        scores = [float(bool(task.grades[prompt][row].passed)) for row in batch]
        if not capture_traces:
            return EvaluationBatch(outputs=scores, scores=scores)
        pairs = [task.pairs[row] for row in batch]
        outputs = replies(task, [prompt] * len(pairs), pairs)
        traces = [
            {
                "Inputs": pair.query,
                "Generated Outputs": output,
                "Feedback": "Correct." if score else f"Wrong. The reply must be exactly: {pair.answer}",
            }
            for pair, output, score in zip(pairs, outputs, scores, strict=True)
        ]
        return EvaluationBatch(outputs=outputs, scores=scores, trajectories=traces)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {"prompt": eval_batch.trajectories}


class Silent:
    def log(self, message):
        pass


def run_gepa(task, proposer, budget):
    """It stops after the step that passes the budget, so it gets somewhat more than `fit`."""
    import gepa

    rows = list(task.searched)
    result = gepa.optimize(
        seed_candidate={"prompt": first_instructions(task, proposer, 1)[0]},
        trainset=rows[VALIDATION_ROWS:],
        valset=rows[:VALIDATION_ROWS],
        adapter=GepaAdapter(task),
        reflection_lm=lambda request: proposed(proposer, [request])[0],
        stop_callbacks=lambda state: task.meter.tokens >= budget,
        logger=Silent(),
    )
    return result.best_candidate["prompt"], {"accepted": len(result.candidates) - 1}


def run_capo(task, proposer, budget):
    """The same, with a population and blocks that are small enough for it to take several steps."""
    import pandas as pd
    from promptolution.llms.base_llm import BaseLLM
    from promptolution.optimizers.capo import CAPO
    from promptolution.predictors.base_predictor import BasePredictor
    from promptolution.tasks.classification_tasks import ClassificationTask
    from promptolution.utils.callbacks import BaseCallback

    row_of, steps = {pair.query: row for row, pair in enumerate(task.pairs)}, []

    class Writer(BaseLLM):
        def _get_response(self, prompts, system_prompts):
            return proposed(proposer, prompts)

    class Graded(BasePredictor):
        """It predicts the answer just when Tersest's rule passes the reply."""

        def predict(self, prompts, xs, system_prompts=None):
            asked = [(prompt, row_of[query]) for prompt, query in zip(prompts, xs, strict=True)]
            task.grade_each(asked)
            found = [task.pairs[row].answer.lower() if task.grades[p][row].passed else "" for p, row in asked]
            return found, found

        def _extract_preds(self, preds):
            return preds

    class Limit(BaseCallback):
        def on_step_end(self, optimizer):
            steps.append(task.meter.tokens)
            return task.meter.tokens < budget

    random.seed(0)
    np.random.seed(0)
    starts = first_instructions(task, proposer, POPULATION)
    table = pd.DataFrame({"x": list(row_of), "y": [task.pairs[row].answer for row in row_of.values()]})
    rows = ClassificationTask(table, starts[0], n_subsamples=BLOCK, eval_strategy="sequential_block")
    settings = {"crossovers_per_iter": POPULATION // 2, "create_fs_reasoning": False, "callbacks": [Limit()]}
    best = CAPO(Graded(Writer()), rows, Writer(), starts, **settings).optimize(10**6)[0]
    return best.construct_prompt(), {"steps": len(steps)}
