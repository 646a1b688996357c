"""What a config asks for that cannot be done here. It is refused, unless the user says to go on without."""

from collections import defaultdict
from collections.abc import Iterator

from tersest.errors import InputError

_MOST_NAMED = 8


class Gaps:
    def __init__(self) -> None:
        self._notices: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._unsupported: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._unrun: dict[str, None] = {}

    def skipped(self, assertion: str, place: str) -> None:
        self._lacking(assertion, f"Not run: {assertion}. promptfoo may fail a test that passes here.", place)

    def left_out(self, feature: str, place: str) -> None:
        self._lacking(feature, f"Not supported: {feature}. Tests with it are in no figure.", place)

    def ignored(self, feature: str) -> None:
        self._lacking(feature, f"Left out: {feature}. promptfoo may get other results.", None)

    def unmeasured(self, assertion: str, place: str) -> None:
        """It says nothing of what a reply holds, so going on without it needs no consent."""
        self._unrun[assertion] = None
        self.note(f"Not run: {assertion}, which measures the provider and not the reply.", place)

    def note(self, text: str, place: str | None = None) -> None:
        self._notices[text] |= {place: None} if place else {}

    def _lacking(self, feature: str, notice: str, place: str | None) -> None:
        self._unrun[feature] = None
        self._unsupported[feature] |= {place: None} if place else {}
        self.note(notice, place)

    @property
    def unrun(self) -> str:
        """All that promptfoo would do and is not done here, or an empty text."""
        return ", ".join(self._unrun)

    @property
    def needs_consent(self) -> bool:
        return bool(self._unsupported)

    def require_none(self) -> None:
        named = [
            f"{feature} (at {_listed(at)})" if at else feature for feature, at in self._unsupported.items()
        ]
        if named:
            raise InputError(
                f"Not supported: {'; '.join(named[:_MOST_NAMED])}. A prompt could pass the rest and still "
                "fail in promptfoo. Add --skip-unsupported to go on with the rest. In `shrink`, protect "
                "with --keep any text that only the skipped part needs."
            )

    def __iter__(self) -> Iterator[str]:
        for text, places in self._notices.items():
            yield f"{text} This is at {_listed(places)}." if places else text


def _listed(places: dict[str, None]) -> str:
    first = next(iter(places))
    return f"{first} and {len(places) - 1:,} more" if len(places) > 1 else first
