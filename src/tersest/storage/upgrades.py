"""The facts of a run that an earlier release began are brought to today's form here, and nowhere else.

Every run now has the fact `edition`. One without it passes through the steps below when it is opened. That
happens in memory: the folder changes only with the first new work, once the command has been checked.

A step that finds that the stored work would now mean something else calls `_bar`. Such a run is never
continued, but its own command still shows its result again.
"""

import re
from typing import Any

from tersest.results.upgrades import EDITION

Facts = dict[str, Any]
_CONVERSATION = "--system or --messages"
_REASONING = "--reasoning or --max-reasoning"
_SHOWN_DIFFERENTLY = re.compile(r"\{\{|\}\}|\{%|\A\s*(\{|---)|^(messages|template|_type):", re.MULTILINE)
_TURNS = re.compile(r"\s*(\[\s*\{|-\s+(role|content):)")
_UNVOUCHED = (
    "This run began with a version of Tersest that kept no checksums, and recorded of the model only its "
    "weights, number format and frame. It cannot vouch that what was stored then is undamaged, nor that the "
    "model's config, own code, tokenizer and template, and the rest of the check, have stayed the same."
)


def upgrade(facts: Facts, had_checksums: bool) -> None:
    if not had_checksums:
        facts["doubts"] = list(dict.fromkeys([_UNVOUCHED, *facts.get("doubts", [])]))
    if "command" not in facts or "edition" in facts:
        return
    facts["edition"], facts["upgraded"] = EDITION, True
    facts["ending"] = "whole" if facts.get("limits") else "interrupted"
    command = facts["command"]["the command"]
    for step in (
        *_STEPS.get(command, ()),
        _fill_space,
        _bar_a_misread_trace,
        _bar_an_unknown_check,
        _bar_hooks,
    ):
        step(facts)


def _bar(facts: Facts, cause: str, show_again: bool = True) -> None:
    """`cause` says what the earlier version did, and ends the sentence "That version ..."."""
    facts.setdefault("barred", cause)
    if not show_again:
        facts["limits"] = None


def _spaces(facts: Facts) -> list[dict[str, Any]]:
    return [settings for name, settings in facts.items() if name.startswith("space ")]


def _is_of_first_release(facts: Facts) -> bool:
    return any("--template-option" not in space for space in _spaces(facts))


def _fill_space(facts: Facts) -> None:
    for space in _spaces(facts):
        space.setdefault("--template-option", None)
        space.setdefault("--forbid", None)


def _bar_a_misread_trace(facts: Facts) -> None:
    for space in _spaces(facts):
        reasoning, turns = space[_REASONING], space[_CONVERSATION]
        if reasoning and turns and turns[-1]["role"] == "assistant" and "model 0" not in facts:
            (opening, closing), begun = reasoning["markers"], turns[-1]["content"].strip()
            if begun and not begun.endswith(opening) and closing not in begun:
                _bar(facts, "read as output the reasoning that the last turn opens", show_again=False)


def _bar_an_unknown_check(facts: Facts) -> None:
    code = facts.pop("check", {}).get("the check's code (its hash)")
    if code and "check's identity" not in facts:
        _bar(facts, "recorded too little of the check's code to show that it is unchanged", show_again=False)


def _bar_hooks(facts: Facts) -> None:
    if any(model.get("hooks") for name, model in facts.items() if re.fullmatch(r"model \d+", name)):
        _bar(facts, "could refute a prompt without running the model's hooks", show_again=False)


def _upgrade_a_find(facts: Facts) -> None:
    if options := facts.get("options"):
        facts["target"].setdefault("the target's reads_prompt", None)
        if _is_of_first_release(facts) and (options["--fail-if-found"] or options["--require-lower"]):
            facts["limits"] = None  # its gate could pass on no work, so it is judged again


def _note_how_documents_were_cut(facts: Facts) -> None:
    """The first release's windows did not overlap. Only an audit that has documents is held to this."""
    key = "how documents are cut"
    for name in [name for name in facts if name.startswith("texts ")]:
        cut = "with overlap" if facts[name].pop(key, None) else "without overlap"
        facts[name.replace("texts", "windows")] = {key: cut}


def _note_an_audits_settings(facts: Facts) -> None:
    """Its result did not record them, and two audits are compared only if they share them."""
    if "options" not in facts or "space 0" not in facts:
        return
    own = {"--context-tokens": None} | facts["options"]
    own |= zip(("--budget", "--time"), facts.get("limits") or (), strict=False)
    own["--match"] = None if own["--match"] == "prefix" else own["--match"]
    # The frame's were kept with their defaults filled in, so they can only be held to their like.
    own |= {
        f"{flag}, as used,": facts["space 0"].get(flag) for flag in ("--rho", "--rho-temperature", "--given")
    }
    facts["audit settings"] = {flag: value for flag, value in own.items() if flag != "--seed"}


def _fill_task_options(facts: Facts) -> None:
    if (options := facts.get("options")) is None:
        return
    turns = facts["space 0"][_CONVERSATION] or []
    instructs = any(t["role"] in ("system", "developer") and "{prompt}" in t["content"] for t in turns)
    options.setdefault("--generated", False)
    # The first release put the query after the prompt, in whatever turn that stood.
    options.setdefault("--role", "user" if instructs else None)


def _bar_untested_cuts(facts: Facts) -> None:
    if options := facts.get("options"):
        options.setdefault("--cut", None)
        options.setdefault("--cut-untested", False)
        _bar(facts, "cut any rule that no row needed")


def _bar_changed_grades(facts: Facts) -> None:
    if (options := facts.get("options")) is None:
        return
    space = facts["space 0"]
    if any(_SHOWN_DIFFERENTLY.search(options.get(name) or "") for name in ("the prompt", "--hint")):
        _bar(facts, "showed the model this prompt file differently")
    if _TURNS.match(options["the prompt"] or "") and _is_of_first_release(facts):
        _bar(facts, "showed the model this conversation as one turn of prose")
    if _matched_part_of_a_reply(options, space) and not facts["target"]["the check"]:
        _bar(facts, "let a match end inside a word or number")
    if space[_REASONING] and _is_of_first_release(facts):
        _bar(facts, "scored the answer inside the reasoning")


def _matched_part_of_a_reply(options: dict[str, Any], space: dict[str, Any]) -> bool:
    if options["--within"] or options["--alpha"] is not None:
        return False
    if options["--choices"] or options["--generated"]:
        return bool(options["--generated"] or space.get("--prior"))  # a server of text always has a prior
    return (options["--match"] or ("exact" if space[_CONVERSATION] else "prefix")) != "exact"


_TASK_STEPS = [_fill_task_options, _bar_changed_grades]
_STEPS = {
    "find": [_upgrade_a_find],
    "audit": [_note_how_documents_were_cut, _note_an_audits_settings],
    "fit": _TASK_STEPS,
    "shrink": [*_TASK_STEPS, _bar_untested_cuts],
    "diagnose": _TASK_STEPS,
}
