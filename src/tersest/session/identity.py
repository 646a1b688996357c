"""What a run's claims depend on, as the settings that a repeat of its command is held to."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from tersest.options.base import Options, flag_name
from tersest.results.base import Space
from tersest.session.serving import shown_name

SEARCH_SETTINGS = ("seed", "sweep_only", "no_sweep", "hint", "proposer")
_SPACE_SETTINGS = {
    "weights": "--model (the hash of its weights)",
    "dtype": "--dtype",
    "rho": "--rho",
    "temperature": "--rho-temperature",
    "messages": "--system or --messages",
    "given": "--given",
    "template_options": "--template-option",
    "max_length": "--max-length",
    "max_output": "--max-output",
    "reasoning": "--reasoning or --max-reasoning",
    "prefix_ids": "the template before the prompt",
    "suffix_ids": "the template after the prompt",
    "stop_ids": "the stop tokens",
    "rendered_at": "rendered_at",
    "prior": "--prior",
}


class Framing(NamedTuple):
    """What a result or a run recorded of its frame."""

    rendered_at: str | None
    prefix_ids: list[int]
    suffix_ids: list[int]
    stop_ids: list[int]
    early: bool
    """It was begun before templates took options, and before prompts could merge with the frame."""

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "Framing":
        """From what `space_settings` gave."""
        moment, prefix, suffix, stops = (settings[_SPACE_SETTINGS[name]] for name in cls._fields[:4])
        return cls(moment, prefix, suffix, stops, early=_SPACE_SETTINGS["template_options"] not in settings)


def settings_of(options: Options, names: Iterable[str]) -> dict[str, Any]:
    """Options by their flags. A loaded model is only known to be one."""
    values = {flag_name(name): shown_name(getattr(options, name)) for name in names}
    return {flag: value if _is_plain(value) else "a loaded model" for flag, value in values.items()}


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value))
        if isinstance(value, tuple)
        else isinstance(value, str | int | float | None)
    )


def space_settings(space: Space) -> dict[str, Any]:
    values = space.model_dump(mode="json")
    if space.prior and space.server:
        values["prior"] = [space.server.plausibility, space.prior.weights, space.prior.dtype]
        values["reasoning"] = values["reasoning"] or values["server"]["reasoning"]
    return {label: values.get(name) for name, label in _SPACE_SETTINGS.items()}
