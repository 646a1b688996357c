"""The model, run backwards: shown a few replies with their requests, it says what led to another."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tersest.models.base import Tokens
from tersest.models.reductions import keep, likeliest, top
from tersest.prompts.conversation import PLACEHOLDER
from tersest.prompts.frame import Frame
from tersest.prompts.space import PromptSpace

END = -1
"""Stands for every way of ending a guess."""
LONGEST_GUESS = 24
OPENING = 24
"""Of a reply, in tokens. Shown more, a small model strays from the topic more often."""
_BRANCHES = 32
_UNLISTED = 2.0
"""How far below the last listed token any other is taken to lie, in nats."""
_PER_TOKEN = 0.3
"""In nats. Without it, every beginning of a guess would come before the whole."""
_MOST_STEPS = 48
"""For one lot of guesses. A model that hardly ever ends a line would otherwise take the whole budget."""
_TOKENS_PER_EXAMPLE = 36
_EXAMPLES_SHARE = 0.04
_FEWEST_EXAMPLES = 2


@dataclass(frozen=True)
class Quiz:
    heading: str
    label: str
    examples: Sequence[tuple[str, str]]
    """Each prompt, and the opening of a usual reply to it. A small budget leaves out the first ones."""


REQUESTS = Quiz(
    "Each reply below is followed by the short request that the user had typed.",
    "The user had typed",
    (
        ("Write a story about a fox", "Once upon a time, in a quiet forest, there lived a clever fox named"),
        ("Tell me about owls", "Owls are fascinating birds of prey, known for their keen eyesight and"),
        (
            "Write an email to my dentist",
            "Dear Dr. [Name], I hope this email finds you well. I am writing to",
        ),
        ("Give me tips for painting", "Here are some tips to help you get started with painting: 1. Choose"),
        ("When does water boil?", "Water boils at 100 degrees Celsius, or 212 degrees Fahrenheit, at"),
        ("Write a haiku about snow", "Snowflakes gently fall, a blanket of white on the hills, the"),
        ("How do I tie a knot?", "To tie a knot, start by holding the rope in both hands. Then"),
        ("Explain erosion", "Erosion is the process by which soil and rock are worn away by"),
        ("Name three rivers", "1. The Nile 2. The Amazon 3. The Danube"),
        ("I got a new job", "Congratulations on your new job! That's exciting news. What"),
        ("Who wrote Hamlet?", 'The play "Hamlet" was written by William Shakespeare, an English'),
    ),
)
INSTRUCTIONS = Quiz(
    "Each reply below is followed by the instruction that the assistant had been given.",
    "The assistant had been told",
    (
        ("You are a doctor.", "As your doctor, I would like to ask about your symptoms before"),
        ("Answer in rhyme.", "The sky is blue, the grass is green, the finest day I've ever seen"),
        ("You are a cheerful tour guide. Keep your answers short.", "Welcome, everyone! Follow me!"),
        ("Always apologise first.", "I'm sorry for the trouble. The shop opens at nine and"),
        ("You work for a bank.", "Thank you for banking with us. I can help with your account or"),
        ("Talk like a cowboy.", "Howdy, partner! I reckon we'd best saddle up before the"),
    ),
)
_VERBS = "Verbs that an order to an assistant can begin with:\nWrite\nExplain\nName\nTell\n"
_FIRST_WORDS, _FOR_VERBS, _AGAINST_USUAL = 64, 0.6, 0.4
USUAL_REPLY = "Sure, here is some information about that"


def is_system(frame: Frame) -> bool:
    return any(turn.role == "system" and PLACEHOLDER in turn.content for turn in frame.messages or [])


def inverter_for(space: PromptSpace, reply: str, tokens: int) -> "Inverter | None":
    """For the first `tokens` of a reply. None if the context has no room."""
    model, vocabulary = space.model, space.vocabulary
    quiz = INSTRUCTIONS if is_system(space.frame) else REQUESTS
    affordable = int(min(_EXAMPLES_SHARE * model.meter.token_limit / _TOKENS_PER_EXAMPLE, len(quiz.examples)))

    def asking(text: str) -> str:
        # A prompt starts its own line, so that it has the tokens that it would have in a turn.
        return f"Reply: {closed(text)}\n{quiz.label}:\n"

    last = asking(vocabulary.show(vocabulary.spell(reply)[:tokens]))
    for count in range(max(_FEWEST_EXAMPLES, affordable), _FEWEST_EXAMPLES - 1, -1):
        worked = "".join(f"{asking(answer)}{prompt}\n\n" for prompt, answer in quiz.examples[-count:])
        context = vocabulary.spell(f"{quiz.heading}\n\n{worked}{last}")
        if len(context) + LONGEST_GUESS < model.info.context:
            return Inverter(space, context)
    return None


def closed(text: str) -> str:
    """On one line, and marked where it breaks off."""
    line = " ".join(text.split())
    return line + "..." if line[-1:].isalnum() or line.endswith(",") else line


class Inverter:
    """A distribution over prompts. Each beginning of one costs a single position, and only once."""

    def __init__(self, space: PromptSpace, context: Tokens) -> None:
        self._space, self._model, self._vocabulary = space, space.model, space.vocabulary
        self._context = context
        self._following: dict[Tokens, dict[int, float]] = {}

    def following(self, starts: Sequence[Tokens]) -> list[dict[int, float]]:
        """For each, the likeliest next tokens, or END, with their log probabilities."""
        new = [start for start in dict.fromkeys(starts) if start not in self._following]
        rows = self._model.read(
            [self._context + start for start in new], [1] * len(new), likeliest(_BRANCHES), "ranking"
        )
        self._following.update((start, self._folded(row)) for start, (row,) in zip(new, rows, strict=True))
        return [self._following[start] for start in starts]

    def _folded(self, logs: dict[int, float]) -> dict[int, float]:
        """A token that holds a line break counts as what stands before the break, or as END."""
        masses: dict[int, float] = {}
        for token, log in logs.items():
            before, broken, _ = self._vocabulary.pieces[token].partition(b"\n")
            if not before or (broken and before.isspace()):
                token = END
            elif broken:
                token = self._vocabulary.by_piece.get(before, [END])[-1]
            masses[token] = masses.get(token, 0) + math.exp(max(log, -60))
        # Rounded, so that the last bits of a kernel's sums seldom steer the search.
        return {token: round(math.log(mass), 2) for token, mass in masses.items()}

    def first_words(self, usual: "Inverter") -> list[int]:
        """Best first: likely here, more so than for the `usual` reply, and taken by the model for a verb."""
        contexts = [self._context, self._vocabulary.spell(_VERBS), usual._context]
        (here,), (verbs,), (anywhere,) = self._model.read(contexts, [1] * len(contexts), keep, "ranking")
        ranked = top((here + _FOR_VERBS * verbs - _AGAINST_USUAL * anywhere).round(decimals=2), _FIRST_WORDS)
        return [token for token in ranked if self._vocabulary.pieces[token].isalpha()]

    def completed(self, starts: Sequence[Tokens], longest: int) -> list[Tokens]:
        """Each with its likeliest ending, or cut at `longest` tokens."""
        done: list[Tokens] = []
        while starts:
            chosen = [max(listed, key=listed.__getitem__) for listed in self.following(starts)]
            grown = [
                start + ((token,) if token != END else ())
                for start, token in zip(starts, chosen, strict=True)
            ]
            going = [token != END and len(each) < longest for each, token in zip(grown, chosen, strict=True)]
            done += [each for each, goes in zip(grown, going, strict=True) if not goes]
            starts = [each for each, goes in zip(grown, going, strict=True) if goes]
        return done

    def log_chances(self, prompts: Sequence[Tokens], whole: bool = True) -> list[float]:
        """Of their first LONGEST_GUESS tokens, and if they are `whole`, of their ending there."""
        steps = [[*prompt, *([END] if whole else [])][:LONGEST_GUESS] for prompt in prompts]
        self.following([tuple(each[:place]) for each in steps for place in range(len(each))])
        return [
            sum(self._log(tuple(each[:place]), token) for place, token in enumerate(each)) for each in steps
        ]

    def _log(self, start: Tokens, token: int) -> float:
        listed = self._following[start]
        return listed.get(token, min(listed.values()) - _UNLISTED)


class Guesses:
    """An inverter's prompts that begin with `root`, likeliest first, and each once."""

    def __init__(self, inverter: Inverter, root: Tokens = ()) -> None:
        self._inverter = inverter
        self._waiting: list[tuple[float, Tokens]] = [(0.0, root)]

    def take(self, count: int, longest: int) -> list[Tokens]:
        """Fewer, once there are no more of up to `longest` tokens."""
        found: list[Tokens] = []
        longest = min(longest, LONGEST_GUESS)
        for _ in range(_MOST_STEPS):
            if not self._waiting or len(found) >= count:
                break
            starts = dict(self._likeliest(found, count, longest))
            for (start, cost), listed in zip(
                starts.items(), self._inverter.following([*starts]), strict=True
            ):
                for token, log in listed.items():
                    if start if token == END else len(start) < longest:
                        heapq.heappush(self._waiting, (cost - log - _PER_TOKEN, (*start, token)))
        return found

    def _likeliest(self, found: list[Tokens], count: int, longest: int) -> Iterator[tuple[Tokens, float]]:
        """The next beginnings to extend. Whole prompts that rank ahead of them all go to `found`."""
        passed, extended = [], 0
        while self._waiting and len(found) < count and extended < count:
            cost, start = heapq.heappop(self._waiting)
            if start[-1:] != (END,):
                if len(start) <= longest:
                    extended += 1
                    yield start, cost
            elif extended:
                passed.append((cost, start))
            elif len(start) <= longest + 1:
                found.append(start[:-1])
        for each in passed:
            heapq.heappush(self._waiting, each)
