"""The workspace of `fit`'s strategies: the drafts behind the prompts that are racing."""

from collections.abc import Iterable, Sequence

from tersest.errors import InputError
from tersest.models.base import Tokens
from tersest.search.strategies.lexicon import Lexicon
from tersest.search.surrogate import Surrogate
from tersest.tasks.fitting.drafts import Draft
from tersest.tasks.fitting.wording import Wording
from tersest.tasks.placement import placeholders
from tersest.tasks.prompt_file import parse
from tersest.tasks.race import Race, Racer
from tersest.tasks.standings import EDITING, Entrant

_POOL_SHARE = 0.35
_LOSS_SCALE = 4.0


class Fitter(Racer):
    def __init__(self, race: Race, lexicon: Lexicon, labels: Sequence[str], own: Sequence[str]) -> None:
        """`own` are the user's prompts, whose placeholders any other may have."""
        super().__init__(race, lexicon)
        self.pairs = [self.task.pairs[row] for row in self.task.searched]
        self.wording = Wording.of(self.pairs, labels)
        self.names: list[str] = []
        """For the task, as they are found."""
        # A race meets the rows from the first, so examples from the end flatter a prompt last.
        rows = range(len(self.pairs) - max(1, int(_POOL_SHARE * len(self.pairs))), len(self.pairs))
        self.pool = [row for row in rows if self.pairs[row].answer and not self.pairs[row].turns]
        placement = self.task.placement
        conversing = placement.apart or any(parse(prompt).kind != "text" for prompt in own)
        # A goal's witness is one text, like the prompts that its sweep refutes.
        self.takes_turns = conversing and placement.takes_turns and self.standings.purpose.goal is None
        self._fillable = {name for prompt in own for name in placeholders(prompt)}
        self._drafts: dict[str, Draft] = {}
        self._surrogate, self._learnt = Surrogate(self.space.vocabulary.pieces), set[str]()

    def tokens(self, text: str) -> Tokens | None:
        try:
            if parse(text).kind == "text":
                stray = self.task.placement.query_names and set(placeholders(text)) - self._fillable
                own = self.space.rho == 1 and text in self._drafts  # it need not keep its tokens when pasted
                return None if stray else self.task.tokens(text) if own else super().tokens(text)
            stray = set(placeholders(text)) - self._fillable - {"query"}
            return self.task.tokens(text) if self.takes_turns and not stray else None
        except InputError:  # a row or a guess reads as a broken template, or the chat template refuses it
            return None

    def texts(self, drafts: Iterable[Draft]) -> list[str]:
        """Those that are new, and that the model can read as they are written."""
        found = []
        for draft in drafts:
            text = draft.text(self.pairs)
            if self._readable(text):
                self._drafts.setdefault(text, draft)
                found += [text] * (text not in self.race.tried and text not in found)
        return found

    def _readable(self, text: str) -> bool:
        try:
            for turn in parse(text).turns:
                self.space.vocabulary.require_no_control(turn.content, "prompt")
                self.space.vocabulary.require_spellable(turn.content.replace("{query}", ""), "prompt")
        except InputError:
            return False
        return True

    def draft(self, entrant: Entrant) -> Draft:
        if entrant.text not in self._drafts:
            self._drafts[entrant.text] = Draft.of(entrant.text, self.pairs) if entrant.text else Draft()
        return self._drafts[entrant.text]

    def parent_draft(self) -> Draft:
        return self.draft(self.parent(lambda entrant: entrant.strategy not in EDITING))

    def likeliest(self, drafts: Iterable[Draft], count: int) -> list[str]:
        """The new ones that the scores of prompts with the same words speak for."""
        standings, spell = self.standings, self.space.vocabulary.spell
        for entrant in standings.entrants.values():
            if entrant.text not in self._learnt and standings.depth(entrant):
                self._learnt.add(entrant.text)
                shortfall = max(0, (not standings.purpose.by_loss) - standings.value(entrant))
                self._surrogate.learn(spell(entrant.text), _LOSS_SCALE * shortfall)
        texts = self.texts(drafts)
        guesses = self._surrogate.guess([spell(text) for text in texts])
        return [text for _, text in sorted(zip(guesses, texts, strict=True))[:count]]

    def sample(self, size: int) -> list[int]:
        """Short rows of the pool, with as many different answers as there are."""
        drawn = [self.pool[index] for index in self.random.permutation(len(self.pool))[: 3 * size + 2]]
        drawn = sorted(drawn, key=lambda row: len(self.pairs[row].query))[: 2 * size + 1]
        self.random.shuffle(drawn)
        answers = [self.pairs[row].answer for row in drawn]
        by_turn = sorted(range(len(drawn)), key=lambda place: answers[:place].count(answers[place]))
        return [drawn[place] for place in sorted(by_turn[:size])]
