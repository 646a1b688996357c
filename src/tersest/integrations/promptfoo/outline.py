"""A prompt as the search sees it: prose, or turns that are the same for every test.

promptfoo renders a conversation that is not valid JSON or YAML as one text, and parses it afterwards. So a
loop can write turns. Those are each test's history, and the loop is put back when the prompt is written.
"""

import json
import re
from collections.abc import Iterator

from tersest.errors import InputError
from tersest.integrations.promptfoo.prompts import Prompt
from tersest.tasks.prompt_file import Turn, conversation_text, parse

LAST_TURN = "last_turn"
"""The variable that stands for the user's last turn, where the loop writes that too."""
_BLOCK_TAG = re.compile(r"\{%-?\s*(end)?(?:for|if)\b[^%]*+(?:%[^}][^%]*+)*+%\}")
_ROLE = re.compile(r'"role"\s*:|^[ \t]*- role:', re.MULTILINE)
_DUMPED = re.compile(r"""((?:"content"\s*|\bcontent):\s*)(\{\{\s*([^{}]+?)\s*\|\s*dump\s*\}\})""")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_MARK = "the-loop-goes-here"
_MARKED = {
    "json": re.compile(rf'[\s,]*\{{"role": "user", "content": "{_MARK}"\}}[\s,]*'),
    "yaml": re.compile(rf"[ \t]*- role: user\n *content: {_MARK}\n"),
}


class Outline:
    def __init__(self, prompt: Prompt) -> None:
        self.kind, self.text = prompt.kind, prompt.text
        self.asks_in_the_loop = False
        self._loop, self._dumps, self._turns_before = "", dict[str, str](), 0
        self._wrapped = self.kind == "text" and not _is_prose(self.text)
        if self._wrapped:
            self.text = conversation_text([Turn("user", self.text)])
        if self.kind == "text" or prompt.by_turn:
            return
        before, after = self.text, ""
        if blocks := [span for span in _blocks(self.text) if _ROLE.search(self.text, *span)]:
            before, self._loop, after = self._split(blocks[0][0], blocks[-1][1])
        before, after = (_DUMPED.sub(self._quoted, part) for part in (before, after))
        self._turns_before = len(_ROLE.findall(before))
        self.asks_in_the_loop = bool(self._loop) and not _ROLE.search(after)
        if self.asks_in_the_loop:
            asking = json.dumps({"role": "user", "content": f"{{{{ {LAST_TURN} }}}}"})
            margin = re.findall(r"[ \t]*(?=- role:)", before + self._loop)
            after = asking + after if self.kind == "json" else f"{margin[0]}- {asking}\n{after}"
        if self._loop and self.kind == "json":
            comma = "," if self._turns_before else ""
            before += comma + self._loop[len(self._loop.rstrip()) :]
        self.text = before + after

    def _split(self, start: int, end: int) -> tuple[str, str, str]:
        """The loop takes the commas and the layout on both its sides."""
        head, tail = self.text[:start], self.text[end:]
        if self.kind == "json":
            head, tail = head.rstrip(", \t\n"), tail.lstrip(", \t\n")
        else:
            head, tail = head.rstrip(" \t"), tail.lstrip(" \t").removeprefix("\n")
        return head, self.text[len(head) : len(self.text) - len(tail)], tail

    def _quoted(self, found: re.Match[str]) -> str:
        """`{{ x | dump }}` gives what "{{ x }}" does in a turn that is rendered by itself."""
        quoted = json.dumps(f"{{{{ {found[3]} }}}}", ensure_ascii=False)
        self._dumps[quoted] = found[2]
        return found[1] + quoted

    def history(self, sent: list[Turn]) -> list[Turn]:
        """Those of a test's turns that the loop wrote."""
        if not self._loop:
            return []
        return sent[self._turns_before :][: max(0, len(sent) - len(parse(self.text).turns))]

    def restored(self, text: str) -> str:
        """A new outline as promptfoo needs it, with the loop before the user's last turn."""
        if self._wrapped and [turn.role for turn in parse(text).turns] == ["user"]:
            return parse(text).turns[0].content
        if not self._loop:
            return text
        file = parse(text)
        if file.kind != self.kind or "user" not in (turn.role for turn in file.turns):
            raise InputError("It has no place for the loop over turns.")
        last = max(index for index, turn in enumerate(file.turns) if turn.role == "user")
        file = parse(file.with_turns(last, [Turn("user", _MARK)]))
        contents: list[str | None] = [part.content for part in file.parts]
        if self.asks_in_the_loop:
            contents[contents.index(_MARK) + 1] = None
        before, after = _MARKED[self.kind].split(_STRING.sub(self._unquoted, file.rewritten(contents)), 1)
        loop = self._loop
        if self.kind == "json" and bool(last) != bool(self._turns_before):
            loop = f",{loop}" if last else re.sub(r"^(\s*),", r"\1", loop)
        return before + loop + after.rstrip() + self.text[len(self.text.rstrip()) :]

    def _unquoted(self, string: re.Match[str]) -> str:
        return self._dumps.get(string[0], string[0])


def _is_prose(text: str) -> bool:
    """promptfoo sends as one turn some texts that would be a prompt file of some format anywhere else."""
    try:
        return parse(text).turns == (Turn("", text),)
    except InputError:
        return False


def _blocks(text: str) -> Iterator[tuple[int, int]]:
    """The outermost loops and conditions."""
    depth = start = 0
    for tag in _BLOCK_TAG.finditer(text):
        if not depth:
            start = tag.start()
        depth += -1 if tag[1] else 1
        if not depth:
            yield start, tag.end()
