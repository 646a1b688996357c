"""The HTML page."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from tersest.page.cards import card_of
from tersest.page.entries import Result, labels, panels_of
from tersest.page.payload import payload
from tersest.page.text import visible

_SCRIPTS = ("data.js", "elements.js", "charts.js", "detail.js", "table.js", "start.js")


def render_page(results: Sequence[Result]) -> str:
    """One self-contained page, to be saved as UTF-8."""
    panels = panels_of(results)
    style = _asset("page.css")
    script = '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["visible"] = visible
    return environment.from_string(_asset("page.html")).render(
        sources=list(dict.fromkeys(panel.source for panel in panels if panel.source is not None)),
        cards=list(map(card_of, panels, labels(panels))),
        data=payload(panels),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
    )


def _asset(name: str) -> str:
    return files("tersest.page").joinpath("assets").joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
