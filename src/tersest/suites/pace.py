"""How many ordinary messages are under way at once, and when more start.

A local model is quickest with many rows in each pass, but every row's tokens must stay cached until its reply
ends. Trials that start together are all at their longest together, so more fit if they start one by one.
"""

from tersest.models import scheduler
from tersest.prompts.space import PromptSpace

_FEWEST = 8
_FOR_A_JOB = 3
_OVERBOOKING = 1.3
"""Of the cache, by whole trials. Those under way are half done on average."""
_GROUPS = 16
"""A group waits for its longest message, but each one takes a little of every pass's time."""
_SERVED_GROUP = 16
_TRUST = 32
"""The first guess at a trial's cost counts as so many trials."""


class Pace:
    def __init__(self, space: PromptSpace, cost: int) -> None:
        """`cost` is a guess at the positions of one trial."""
        from tersest.models.local import LocalModel

        model = self._model = space.model
        self._guess, self._positions = cost, 0.0
        self._under_way = self._ended = 0
        self._due = 0.0
        self._frame = len(space.frame.prefix)
        self._local = model if isinstance(model, LocalModel) and model.engine == "tree" else None

    def start(self, wanted: int) -> int:
        """The size of the group to start before the next batch, which may be 0."""
        model, cost = self._model, float(self._guess)
        if self._local is None:  # requests may cost money, and the first two groups may settle everything
            group = self._due = _SERVED_GROUP
            most = min(self._ended, 2 * max(group, model.jobs_at_once))
            if self._ended < 2 * group:
                most = 2 * group - self._ended
        else:
            cost = (self._positions + _TRUST * cost) / (self._ended + _TRUST)
            room = self._local.runner.room - self._frame
            most = max(_FEWEST, int(min(_OVERBOOKING * room / cost, _FOR_A_JOB * model.jobs_at_once)))
            group = max(1, most // _GROUPS)
            self._due += most / cost  # a trial takes about one pass for each of its positions
            if (self._under_way + wanted) * cost <= room:  # these few fit even at their longest
                self._due = group
        # What a limit cuts off half done is lost.
        size = int(min(group, wanted, max(1, model.meter.outlook() / cost) - self._under_way))
        if size <= 0 or (self._under_way and (self._under_way + size > most or self._due < size)):
            self._due = min(self._due, 2 * group)
            return 0
        self._due, self._under_way = max(0, self._due - size), self._under_way + size
        return size

    def end(self, size: int) -> None:
        """A group's own job calls this, as its last step."""
        self._positions += scheduler.asked()
        self._under_way, self._ended = self._under_way - size, self._ended + size
