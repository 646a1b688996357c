"""What a config asks for that is not done here, and what that does to the figures."""

from collections import defaultdict
from collections.abc import Iterator


class Gaps:
    def __init__(self) -> None:
        self._places: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def ignored(self, assertion: str, place: str) -> None:
        self._places[
            f"Not supported: the assertion {assertion!r}. It is never run, so promptfoo may fail a test that "
            "passes here, and the certificate covers only the other assertions."
        ][place] = None

    def left_out(self, feature: str, place: str) -> None:
        self._places[f"Not supported: {feature}. Tests with it are left out of every figure."][place] = None

    def unchecked(self, place: str) -> None:
        self._places["Tests with no supported assertion are left out of every figure."][place] = None

    def unread(self, source: str) -> None:
        self.note(f"Not supported: tests from {source}. They are not read, so no figure counts them.")

    def bad_pattern(self, pattern: str, place: str) -> None:
        self.note(
            f"The pattern {pattern!r:.60} is not valid in JavaScript, so it fails, as in promptfoo.", place
        )

    def note(self, text: str, place: str | None = None) -> None:
        self._places[text] |= {place: None} if place else {}

    def __iter__(self) -> Iterator[str]:
        for text, places in self._places.items():
            more = f" and {len(places) - 1:,} more" if len(places) > 1 else ""
            yield f"{text} This is at {next(iter(places))}{more}." if places else text
